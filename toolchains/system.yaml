description: The compiler on PATH, or the one that CC and CXX name
compiler: {}
