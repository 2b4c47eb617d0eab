"""The kubelet's own endpoint, which the API server calls for logs and exec."""
