"""Recipes: their schema, loading them, and writing a first one."""
