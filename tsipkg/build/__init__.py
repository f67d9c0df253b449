"""From sources to programs, libraries and blobs."""
