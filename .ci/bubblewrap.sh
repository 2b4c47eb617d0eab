# The sandbox of `npu shell`, `drill run` and `chaos`, and the programs that its tests run there.
source .ci/debian.sh
need bwrap bubblewrap
need ps procps
# Ubuntu 24.04 keeps a plain user from making the namespaces.
restriction=kernel.apparmor_restrict_unprivileged_userns
if [ "$(sysctl -n $restriction 2>/dev/null)" = 1 ]; then
    $as_root sysctl -qw $restriction=0
fi
