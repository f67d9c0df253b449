"""Build, package, smoke-test and release accelerator forks of C++ and Go projects."""
