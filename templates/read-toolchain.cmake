# Prints what the site's toolchain file FILE chooses. Run with cmake -P.
include("${FILE}")
foreach(name C_COMPILER CXX_COMPILER SYSROOT)
  message(STATUS "tsipkg ${name}=${CMAKE_${name}}")
endforeach()
