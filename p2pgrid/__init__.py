"""A peer-to-peer agent daemon for city air-quality sensing."""

__version__ = "0.1.0.dev0"
