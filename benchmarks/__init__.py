"""`./inv bench`: the release loop and the runtime, each timed beside its peer in one run."""
