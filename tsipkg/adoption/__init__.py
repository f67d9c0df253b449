"""`init`: from a checkout to its first recipe."""
