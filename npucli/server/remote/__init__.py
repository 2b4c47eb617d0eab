"""A server behind a daemon."""
