"""The nouns that every layer shares: quantities, times, rows, nodes and settings."""
