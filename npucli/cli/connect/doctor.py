"""`npu doctor`."""

from npucli.cli.base import App, command
from npucli.cli.connect.checkup import Checkup, examine
from npucli.errors import Exit


@command()
def doctor(app: App) -> None:
    """Check the set-up from the bottom up, and say how to fix each part. Exits 1 if one fails.

    It checks the state; the driver, firmware and toolkit, and that they match; the devices that a
    run would see; whether a real npu-smi is installed; the C compiler; the sandbox; and the
    optional packages.

    Examples:
        npu doctor
    """
    checkup = examine(app.server)
    app.show(checkup, _draw)
    app.exit(Exit.OK if checkup.passed else Exit.NOT_PASSED)


def _draw(checkup: Checkup) -> None:
    from npucli.cli.render import draw, status, table

    rows = [
        (c.name, status(c.result), f"{c.detail.rstrip('.')}. {c.fix}" if c.fix else c.detail)
        for c in checkup.checks
    ]
    draw(table(["Check", "Result", "~Detail"], rows))
