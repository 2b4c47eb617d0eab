"""A state that is named through a symbolic link."""

import os
from contextlib import suppress

_BESIDE = (".tokens", ".snapshots", ".drill", ".drill-last")


def real_state(named: str) -> str:
    """The file itself, so that its tokens, snapshots and drill are the same under every name."""
    real = os.path.realpath(named)
    if os.path.islink(named):
        for suffix in _BESIDE:
            _adopt(named + suffix, real + suffix)
    return real


def _adopt(beside_link: str, beside_state: str) -> None:
    """The first release kept these beside the link. Tokens that were lost would open a daemon."""
    if os.path.exists(beside_link):
        with suppress(OSError):
            os.symlink(os.path.realpath(beside_link), beside_state)
            # A drill ends when its link is removed, and must not be adopted again.
            if beside_link.endswith((".drill", ".drill-last")):
                os.remove(beside_link)
