"""Build, package, smoke-test and release accelerator forks of C++ and Go projects."""

__version__ = "0.1.0"
