"""The user's real machine: its files and its processes."""
