"""Tasks that build and package."""
