# As root, the sandbox's guards are also tested as a plain user, who may be unable to read our Python.
# That user gets Debian's, with the project installed in a folder that all can read.
if [ "$(id -u)" = 0 ]; then
    source .ci/debian.sh
    need /usr/bin/python3 python3
    plain=$(mktemp -d)
    /usr/bin/python3 -m venv --without-pip "$plain"
    .venv/bin/python -m pip --python "$plain/bin/python" install -q --no-compile .
    chmod -R a+rX "$plain"
    export NPU_TEST_PLAIN_PYTHON="$plain/bin/python"
fi
