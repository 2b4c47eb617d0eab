"""A mark on the processes of a runbook under test, which lasts when one clears its environment.

It is the last bits of the limit on a file's size, as every child inherits that. `ulimit` counts
in blocks, so nobody sets an odd limit by chance.
"""

import resource
from collections.abc import Iterator
from contextlib import contextmanager

_MARK, _MODULUS = 0x4E5, 1 << 12
_NO_FILE_REACHES_BYTES = 1 << 62


def is_marked() -> bool:
    limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    return limit % _MODULUS == _MARK


@contextmanager
def marking_children() -> Iterator[None]:
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    limit = _NO_FILE_REACHES_BYTES if soft == resource.RLIM_INFINITY else soft
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit - (limit - _MARK) % _MODULUS, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))
