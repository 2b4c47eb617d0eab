# The real control plane and kubectl, from conda-forge, for tests/faces/kubernetes/.
# The version is pinned: from 1.36 on, `kubectl exec` reaches a kubelet in another way.
kubernetes="${XDG_CACHE_HOME:-$HOME/.cache}/npucli-tests/kubernetes"
if [ ! -x "$kubernetes/bin/kube-apiserver" ]; then
    micromamba create -q -y -p "$kubernetes" --override-channels -c conda-forge \
        kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd
fi
export NPU_TEST_KUBERNETES="$kubernetes/bin"
