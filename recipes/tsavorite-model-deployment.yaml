# Settings of the Tsavorite backend. Write one plain, unquoted "key: value" a line.

# Engines in use, 1 or more. ggml.sh sets this from /etc/taos/taos.json.
txe_count: 1

# When false, only the first engine works.
multi_thread_enable: true

# Device memory. Gemma 4 12B needs 30 on tsisim with 20 engines.
user_dram_size_gb: 16

# Also offload single-token and batched matrix products.
advanced_matmul_shape_offload: false

# Also offload broadcast matrix products.
advanced_matmul_broadcast_offload: false

# Swap the operands of a product when one side is very small.
triton_matmul_small_n_transpose_opt: false
