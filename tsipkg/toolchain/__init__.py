"""Compilers and build tools: profiles, locks, installing, choosing and probing."""
