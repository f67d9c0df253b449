# The kernel catalogue: every simulated blob comes from here. docs/simulator.md has the language.
#
# `op` is what a kernel must compute, and decides its check vectors; `program` is how it does so.
# Kernel NAME becomes txe_NAME.blob and, with `f16: true`, txe_NAME_16.blob as well.
# Where two kernels have the same op and type, tsirt schedules the first.
kernels:
  add: {op: ADD, f16: true, program: a b add}
  sub: {op: SUB, f16: true, program: a b sub}
  mult: {op: MUL, f16: true, program: a b mul}
  div: {op: DIV, f16: true, program: a b div}
  neg: {op: NEG, f16: true, program: a neg}
  abs: {op: ABS, f16: true, program: a abs}
  sqr: {op: SQR, f16: true, program: a a mul}
  sqrt: {op: SQRT, f16: true, program: a sqrt}
  inv: {op: INV, f16: true, program: 1 a div}
  sin: {op: SIN, f16: true, program: a sin}
  sigmoid: {op: SIGMOID, f16: true, program: 1 a neg exp 1 add div}
  silu: {op: SILU, f16: true, program: a a neg exp 1 add div}
  swiglu: {op: SWIGLU, f16: true, program: a a neg exp 1 add div b mul}
  rms_norm: {op: RMS_NORM, f16: true, program: a a a mul mean param add sqrt div}
  soft_max: {op: SOFT_MAX, program: a param mul dup max sub exp dup sum div}

  mul_mat_tile_f32_k32: {op: MUL_MAT, tile: 32, program: a b dot c add}
  mul_mat_tile_f32_k64: {op: MUL_MAT, tile: 64, program: a b dot c add}
  mul_mat_tile_f32_k128: {op: MUL_MAT, tile: 128, program: a b dot c add}

  triton_add: {op: ADD, file: txe_triton_add/txe_blob_0.blob, program: a b add}
