"""Small logs in each program's format, with figures of our own."""

TSAVORITE = """\
=== new-pebble ===
+ timeout 60 bin/llama-completion -p 'My cat' -m /models/pebble.gguf --device tSavorite
 TSI deploy yaml=my settings.yaml txe_count=2 multi_thread_enable=1
 My cat sleeps all day
llama_perf_context_print:        load time =     250.00 ms
llama_perf_context_print: prompt eval time =     200.00 ms /     8 tokens (   25.00 ms per token,    40.00 tokens per second)
llama_perf_context_print:        eval time =     300.00 ms /     3 runs   (  100.00 ms per token,    10.00 tokens per second)

=== GGML Perf Summary ===
  Op               Target      Runs  TSI_KERNEL-RUN          Total us            Avg us
  ADD              OPU           10              20              3000            300.00
  MUL_MAT          CPU            4               0               900            225.00
  VIEW             OPU           10               0               100             10.00

real\t1m2.500s
+ echo EXIT_CODE=0
EXIT_CODE=0
"""  # noqa: E501

CUDA = """\
ggml_cuda_init: found 1 CUDA devices:
  Device 0: Example GPU, compute capability 8.6, VMM: yes
0.00.003.440 I main: llama backend init
0.00.003.675 I common_params_fit_impl: getting device memory data for initial parameters:
0.00.014.314 I llama_model_loader: loaded meta data with 9 key-value pairs and 20 tensors from C:\\模型\\кот.gguf (version GGUF V3 (latest))
0.00.076.331 I load_tensors:        CUDA0 model buffer size =     0.00 MiB
0.00.076.786 I llama_kv_cache:      CUDA0 KV buffer size =     7.00 MiB
0.00.080.693 I sched_reserve: graph splits = 99
0.00.086.281 I common_fit_params: fitting params to free memory took 0.08 seconds
0.00.090.000 I llama_model_load_from_file_impl: using device CUDA0 (Example GPU) (0000:01:00.0) - 7000 MiB free
0.00.094.175 I llama_model_loader: loaded meta data with 9 key-value pairs and 20 tensors from C:\\模型\\кот.gguf (version GGUF V3 (latest))
0.00.094.190 I llama_model_loader: - kv   3: tokenizer.chat_template str = {{ raise("error: x = nan") }}
0.00.183.280 I load_tensors: offloaded 3/5 layers to GPU
0.00.183.285 I load_tensors:        CUDA0 model buffer size =   100.50 MiB
0.00.185.671 I common_init_result: added <eos> logit bias = -inf
0.00.187.168 I llama_kv_cache:      CUDA0 KV buffer size =     1.00 MiB
0.00.187.169 I llama_kv_cache:      CUDA0 KV buffer size =     4.00 MiB
0.00.598.998 I sched_reserve:      CUDA0 compute buffer size =     8.00 MiB
0.00.598.999 I sched_reserve:      CUDA0 compute buffer size =     9.00 MiB
0.00.599.067 I sched_reserve: graph splits = 12 (with bs=512), 2 (with bs=1)
0.00.599.070 W main: the context is small
0.01.535.106 I common_perf_print:        load time =     300.00 ms
0.01.535.107 I common_perf_print: prompt eval time =     100.00 ms /     5 tokens (   20.00 ms per token,    50.00 tokens per second)
0.01.535.115 I common_perf_print:        eval time =       0.00 ms /     1 runs   (    0.00 ms per token,      inf tokens per second)
"""  # noqa: E501


def journal(text):
    return "".join(f"Mar 03 10:00:00 board ollama[77]: {line}\n" for line in text.splitlines())


def ollama_load(name, splits):
    blob = f"/models/blobs/sha256-{'0' * 64}"
    opened = (
        f"llama_model_loader: loaded meta data with 2 key-value pairs and 3 tensors from {blob}"
    )
    return journal(f"""\
{opened} (version GGUF V3 (latest))
llama_model_load: vocab only - skipping tensors
time=T level=INFO source=server.go:1 msg="starting runner" cmd="ollama runner --model {blob} --port 1"
time=T level=INFO source=device.go:1 msg="model weights" device=CPU size="10.0 MiB"
{opened} (version GGUF V3 (latest))
print_info: general.name = {name}
load_tensors: CPU model buffer size = 10.01 MiB
llama_context: graph splits = {splits}
[GIN] 2026/03/03 - 10:00:01 | 200 | 1m1.5s | 127.0.0.1 | POST "/api/generate"
""")  # noqa: E501
