"""A small server that speaks Ollama's API, so that a service can be tested with nothing else."""
