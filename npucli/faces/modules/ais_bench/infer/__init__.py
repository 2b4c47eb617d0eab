"""Inference with an offline model."""
