# This repository releases its own reference stack.
extends: reference
