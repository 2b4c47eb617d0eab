"""`npu drill` and `npu chaos`."""
