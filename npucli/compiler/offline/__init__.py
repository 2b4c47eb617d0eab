"""Offline models: what our `atc` writes, and `acl` loads."""
