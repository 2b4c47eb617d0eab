"""A real Kubernetes control plane over the world's nodes. We play each kubelet and device plugin.

`plane/` starts the real programs. `node/` works out what one node does and shows. `kubelet/`
answers `kubectl logs` and `exec`. `agent` joins these to the API server, `running` starts it
all, and `lifecycle` is `npu kube`, which leaves `background` running.
"""
