"""`torch_npu`: a PyTorch device whose values come from the CPU, and all else from a server."""
