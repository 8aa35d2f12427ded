"""A node's own on-disk store."""
