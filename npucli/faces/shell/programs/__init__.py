"""A node's system programs. Each is a function of a `Call`, and has its line in `table`."""
