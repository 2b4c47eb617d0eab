#!/usr/bin/env bash
# An example runbook for Kubernetes: cordon the node, drain it, reset its unhealthy chips, and
# uncordon it. It is called on the node, once for each alert.
#
#     npu drill run NAME --kubernetes -- ./drain.sh
set -u
PAGER_URL=${PAGER_URL:-https://pager.example/page}
node=$(hostname)

page() {
    echo "needs a person: $*"
    curl -fsS -o /dev/null -d "$node: $*" "$PAGER_URL"
}

# The card and chip of each that is not OK.
unhealthy() {
    npu-smi info | awk -F '|' '
        $3 ~ /:.*\./ && health !~ /OK/ { split($2, id, " "); print card, id[1] }
        { split($2, id, " "); card = id[1]; health = $3 }'
}

chips=$(unhealthy)
if [ -z "$chips" ]; then
    echo "every chip of $node is OK"
    exit 0
fi

# Read what happened before a reset clears it.
while read -r card chip; do npu-smi info -t health -i "$card" -c "$chip"; done <<<"$chips"

kubectl cordon "$node"
if ! kubectl drain "$node" --ignore-daemonsets --delete-emptydir-data --timeout 20s; then
    page "the drain is blocked, perhaps by a disruption budget"
    exit 0
fi
while read -r card chip; do yes | npu-smi set -t reset -i "$card" -c "$chip"; done <<<"$chips"

if [ -n "$(unhealthy)" ]; then
    page "a reset did not help, so it stays cordoned"
    exit 0
fi
kubectl uncordon "$node"
kubectl get pods -o wide
