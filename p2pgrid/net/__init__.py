"""Sockets: encrypted links between nodes, and a node's local control socket."""
