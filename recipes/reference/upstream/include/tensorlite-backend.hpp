// What a backend module implements. It reports a failure by throwing.
#pragma once

#include <string>
#include <vector>

#include "tensorlite.h"

namespace tensorlite {

struct Backend {
    virtual ~Backend() = default;
    virtual std::vector<std::string> kernels() const = 0;
    virtual void check(const std::string &kernel) const = 0;
    virtual void run(const std::string &kernel, const std::vector<tl_tensor> &inputs,
                     float parameter, tl_tensor &out) const = 0;
};

}  // namespace tensorlite

// The module's entry point. It must refuse a `tensor_size` other than its own.
extern "C" TL_API tensorlite::Backend *tl_backend_open(const char *kernel_folder,
                                                       size_t tensor_size);
