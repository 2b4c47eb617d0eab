"""One simulated machine: its devices, its processes, its power and its repairs."""
