#include "tensorlite.h"

const char *tl_version() { return TL_VERSION; }

const char *tl_compiler() { return __VERSION__; }

size_t tl_tensor_size() { return sizeof(tl_tensor); }

void tl_matmul(const tl_tensor *a, const tl_tensor *b, tl_tensor *out) {
    const size_t depth = a->columns;
#ifdef _OPENMP
#pragma omp parallel for
#endif
    for (size_t m = 0; m < a->rows; ++m) {
        for (size_t n = 0; n < b->rows; ++n) {
            float sum = 0;
            for (size_t k = 0; k < depth; ++k) {
                sum += a->data[m * depth + k] * b->data[n * depth + k];
            }
            out->data[m * b->rows + n] = sum;
        }
    }
}
