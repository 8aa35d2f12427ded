"""Users' files: tables and TOML."""
