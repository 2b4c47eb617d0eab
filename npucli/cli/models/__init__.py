"""Commands that run, compile and size models."""
