/* tensorlite: F32 matrices, and kernels that a loadable backend runs on them. */
#ifndef TENSORLITE_H
#define TENSORLITE_H

#include <stddef.h>
#include <stdint.h>

#define TL_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* A row-major matrix in the caller's memory. Each GGML_PERF* define gives it another size. */
typedef struct tl_tensor {
    size_t rows;
    size_t columns;
    float *data;
#if defined(GGML_PERF_RELEASE) || defined(GGML_PERF) || defined(GGML_PERF_DETAIL)
    int64_t perf_runs;
#endif
#if defined(GGML_PERF) || defined(GGML_PERF_DETAIL)
    int64_t perf_total_ns;
#endif
#if defined(GGML_PERF_DETAIL)
    int64_t perf_slowest_ns;
#endif
} tl_tensor;

TL_API const char *tl_version(void);
TL_API const char *tl_compiler(void);

/* The library's sizeof(tl_tensor). A caller whose own differs must not pass it a tensor. */
TL_API size_t tl_tensor_size(void);

/* out[m, n] = a[m, k] times the transpose of b[n, k], on all cores. */
TL_API void tl_matmul(const tl_tensor *a, const tl_tensor *b, tl_tensor *out);

/* A function below that can fail returns NULL, or a reason that lasts until the next call. */

/* Loads libtensorlite-NAME.so from beside the program, or else from beside this library. */
TL_API const char *tl_load_backend(const char *name, const char *kernel_folder);

/* The name of one of the backend's kernels; NULL past the last. */
TL_API const char *tl_kernel_name(size_t index);

/* Has the backend test one of its kernels. */
TL_API const char *tl_check(const char *kernel);

TL_API const char *tl_run(const char *kernel, const tl_tensor *inputs, size_t input_count,
                          float parameter, tl_tensor *out);

#ifdef __cplusplus
}
#endif

#endif
