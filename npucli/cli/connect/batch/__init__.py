"""`npu batch`: many commands in one process."""
