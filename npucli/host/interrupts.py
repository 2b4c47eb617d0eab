"""A Ctrl-C that cannot get lost.

Python raises KeyboardInterrupt wherever the program happens to be. In a finaliser or a weak
reference's callback, which every import runs, it is printed and dropped, and the program goes on.
In a class body or an extension's import it turns into another exception.
"""

import signal
import sys
from collections.abc import Callable

_AGAIN_S = 0.1


def run_interruptibly(program: Callable[[], None]) -> None:
    """After a Ctrl-C, the program ends in KeyboardInterrupt, whatever became of the first one."""
    was_pressed = False

    def pressed(*_: object) -> None:
        nonlocal was_pressed
        was_pressed = True
        sys.unraisablehook = lambda _: None
        signal.signal(signal.SIGALRM, _insist)
        signal.setitimer(signal.ITIMER_REAL, _AGAIN_S, _AGAIN_S)
        raise KeyboardInterrupt

    # A shell starts a background job with the signal ignored.
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, pressed)
    try:
        program()
    finally:
        if was_pressed:
            for number in (signal.SIGALRM, signal.SIGINT):
                signal.signal(number, signal.SIG_IGN)
            raise KeyboardInterrupt


def _insist(*_: object) -> None:
    """Raise it again, unless the program is cleaning up after it."""
    error = sys.exception()
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    if error is None:
        raise KeyboardInterrupt
