"""The daemon: its folder, its config and its trio tasks."""
