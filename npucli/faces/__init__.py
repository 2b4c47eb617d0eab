"""What real tools expect to meet: npu-smi, libdcmi, a shell, Prometheus, Kubernetes, PyTorch."""
