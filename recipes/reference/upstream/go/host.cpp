#include "host.h"

#include "../include/tensorlite-paths.hpp"

const char *host_blobs_folder() {
    static const std::filesystem::path folder = tensorlite::find_folder("blobs");
    return folder.c_str();
}

const char *host_compiler() { return __VERSION__; }
