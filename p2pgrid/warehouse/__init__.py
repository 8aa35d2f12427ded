"""The SQL store that gateways fill."""
