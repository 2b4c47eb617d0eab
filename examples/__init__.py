"""Example runbooks, which `npu drill example` prints."""
