"""Commands that put the world in reach of other programs."""
