# The reference stack with its Go program, as a service bundle.
extends: reference-stack
name: reference-service

steps:
  go:
    kind: go
    folder: go
    program: txe-info

bundle:
  layout: service
  service:
    # It starts in its data folder, and serves each GGUF file that is put in models/ there.
    command: tsirt serve --models models
    port: 11434
    environment:
      OLLAMA_HOST: 127.0.0.1:${port}

smoke:
  checks:
    cgo:
      run: txe-info
      expect: "txe_add: [11 22 33 44]"
  service:
    arguments: [--model, "smoke=${model}"]
    api: ollama
