"""What the tests of the vendor-style tools share."""

import subprocess

from tests.support import NPU, reference

MIB = 1 << 20


def capture(name):
    return reference("npu-smi", "captures", f"{name}.txt").read_text()


def values(text):
    """The keys and values of a query's answer. Of a repeated key, the first."""
    pairs = (line.partition(" : ") for line in reversed(text.splitlines()))
    return {key.strip(): value for key, found, value in pairs if found}


def clone(npu, text, *options):
    path = npu.state.with_name("host.txt")
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return npu("init --yes --clock manual --from-smi", path, *options)


def under_exec(npu, *command, options=(), **settings):
    """Run a command under `npu exec`, which takes over the process that runs it."""
    line = [*NPU, *npu.options, "exec", *options, "--", *map(str, command)]
    return subprocess.run(line, capture_output=True, text=True, timeout=120, **settings)
