"""The vendor's tools beside npu-smi."""
