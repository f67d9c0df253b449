# The reference stack as a flat bundle: the whole pipeline, with no SDK and no board.
extends: reference-stack
name: tsi-ggml
