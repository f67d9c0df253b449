// Where an installed program finds the files that came with it.
#pragma once

#include <filesystem>

namespace tensorlite {

inline std::filesystem::path program_folder() {
    std::error_code no_proc;
    return std::filesystem::read_symlink("/proc/self/exe", no_proc).parent_path();
}

// The folder `name` beside the program or, for a program in bin/, one level up. Empty if absent.
inline std::filesystem::path find_folder(const char *name) {
    const auto beside = program_folder();
    for (const auto &parent : {beside, beside.parent_path()}) {
        std::error_code unreadable;
        if (std::filesystem::is_directory(parent / name, unreadable)) return parent / name;
    }
    return {};
}

}  // namespace tensorlite
