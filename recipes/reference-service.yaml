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
