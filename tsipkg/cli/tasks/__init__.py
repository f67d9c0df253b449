"""Thin tasks: they convert arguments, and import a stage only when it runs."""
