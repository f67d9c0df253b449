#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <stdexcept>

#include "tensorlite-backend.hpp"
#include "tensorlite-paths.hpp"

namespace fs = std::filesystem;

namespace {

std::unique_ptr<tensorlite::Backend> loaded;
std::vector<std::string> kernel_names;

const tensorlite::Backend &backend() {
    if (!loaded) throw std::runtime_error("no backend is loaded");
    return *loaded;
}

// No exception may cross the C API.
template <typename Action>
const char *failure_of(Action action) {
    static thread_local std::string reason;
    try {
        action();
        return nullptr;
    } catch (const std::exception &error) {
        reason = error.what();
        return reason.c_str();
    }
}

fs::path find_module(const std::string &file) {
    Dl_info library{};
    dladdr(&loaded, &library);
    const auto library_folder = fs::absolute(library.dli_fname).parent_path();
    for (const auto &folder : {tensorlite::program_folder(), library_folder}) {
        if (fs::exists(folder / file)) return folder / file;
    }
    throw std::runtime_error(file + " is neither beside the program nor in " +
                             library_folder.string());
}

}  // namespace

const char *tl_load_backend(const char *name, const char *kernel_folder) {
    return failure_of([&] {
        const auto path = find_module(std::string("libtensorlite-") + name + ".so");
        void *module = dlopen(path.c_str(), RTLD_NOW);
        void *entry = module ? dlsym(module, "tl_backend_open") : nullptr;
        if (!entry) throw std::runtime_error(dlerror());
        const auto open = reinterpret_cast<decltype(&tl_backend_open)>(entry);
        loaded.reset(open(kernel_folder, sizeof(tl_tensor)));
        kernel_names = loaded->kernels();
    });
}

const char *tl_kernel_name(size_t index) {
    return index < kernel_names.size() ? kernel_names[index].c_str() : nullptr;
}

const char *tl_check(const char *kernel) {
    return failure_of([&] { backend().check(kernel); });
}

const char *tl_run(const char *kernel, const tl_tensor *inputs, size_t input_count,
                   float parameter, tl_tensor *out) {
    return failure_of([&] {
        using Clock = std::chrono::steady_clock;
        const auto start = Clock::now();
        backend().run(kernel, {inputs, inputs + input_count}, parameter, *out);
        [[maybe_unused]] const int64_t ns = std::chrono::nanoseconds(Clock::now() - start).count();
#if defined(GGML_PERF_RELEASE) || defined(GGML_PERF) || defined(GGML_PERF_DETAIL)
        out->perf_runs += 1;
#endif
#if defined(GGML_PERF) || defined(GGML_PERF_DETAIL)
        out->perf_total_ns += ns;
#endif
#if defined(GGML_PERF_DETAIL)
        out->perf_slowest_ns = std::max(out->perf_slowest_ns, ns);
#endif
    });
}
