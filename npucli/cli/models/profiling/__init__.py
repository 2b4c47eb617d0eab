"""The commands that predict times, and fit them to measurements."""
