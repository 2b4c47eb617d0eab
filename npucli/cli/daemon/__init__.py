"""Commands for the daemon, run on its host."""
