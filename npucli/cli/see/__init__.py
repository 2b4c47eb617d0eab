"""Commands that show the world."""
