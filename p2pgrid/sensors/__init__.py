"""Sources of readings."""
