cmake_minimum_required(VERSION 3.16)
project(tensorlite VERSION 1.2.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
add_compile_options(-Wall -Wextra -Wpedantic)

# GCC 8 needs -lstdc++fs, and this project leaves that to whoever builds it, as many do.
# With these options the lack shows at link time, and no library lends its copy to a program.
add_link_options(LINKER:--no-undefined LINKER:--exclude-libs,ALL)

add_library(tensorlite SHARED src/backend.cpp src/tensor.cpp)
target_include_directories(tensorlite PUBLIC include)
target_compile_definitions(tensorlite PRIVATE TL_VERSION="${PROJECT_VERSION}")
target_link_libraries(tensorlite PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(tensorlite PROPERTIES
    VERSION ${PROJECT_VERSION}
    SOVERSION ${PROJECT_VERSION_MAJOR})

find_package(OpenMP)
if(OpenMP_CXX_FOUND)
    target_link_libraries(tensorlite PRIVATE OpenMP::OpenMP_CXX)
endif()
