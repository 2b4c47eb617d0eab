"""A training run: its memory and the time of its step."""
