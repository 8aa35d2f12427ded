"""The grid's rules, as state machines with no sockets, disk, clock or global randomness.

`node.Node` takes the time and an event, and returns actions. Whoever drives it, the daemon or a
simulated network, carries them out, so any failure replays from a seed.
"""
