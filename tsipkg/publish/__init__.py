"""Shipping the bytes that passed: to a folder, to GitHub Releases, or onto a board."""
