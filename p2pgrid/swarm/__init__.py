"""A whole grid as real processes on one machine."""
