"""Commands that make, break and keep the world."""
