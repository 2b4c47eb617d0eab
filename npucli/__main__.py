"""Where `npu` and `python -m npucli` start."""

import gc


def main() -> None:
    # More objects than a quick command makes, so that it never stops to collect.
    gc.set_threshold(50_000)
    # Importing is most of a quick command's life, so that is where a Ctrl-C often falls.
    try:
        from npucli.host.interrupts import run_interruptibly

        run_interruptibly(_command_line)
    except KeyboardInterrupt:
        raise SystemExit(130) from None


def _command_line() -> None:
    from npucli.cli import main as command_line

    command_line.main()


if __name__ == "__main__":
    main()
