"""What torch_npu offers beyond the device itself."""
