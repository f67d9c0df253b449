"""Checkouts, patches and the upstream sync."""
