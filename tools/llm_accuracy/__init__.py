"""Fitting `state/frameworks.toml` to published measurements, and scoring it on left-out models."""
