"""Where `npu` and `python -m npucli` start."""

import atexit
import gc
import os
import sys


def main() -> None:
    # More objects than a quick command makes, so that it never stops to collect.
    gc.set_threshold(50_000)
    codes: list[int] = []
    # The first to be registered is the last to run.
    atexit.register(_leave, codes)
    # Importing is most of a quick command's life, so that is where a Ctrl-C often falls.
    try:
        from npucli.host.interrupts import run_interruptibly

        run_interruptibly(lambda: codes.append(_command_line()))
        sys.exit(*codes)
    except KeyboardInterrupt:
        codes.clear()
        raise SystemExit(130) from None


def _command_line() -> int:
    from npucli.cli import main as command_line

    return command_line.main()


def _leave(codes: list[int]) -> None:
    """Spare the interpreter freeing each object. The command has closed and flushed its files."""
    for code in codes:
        os._exit(code)


if __name__ == "__main__":
    main()
