"""`npu serve`."""

from typing import TYPE_CHECKING

import click

from npucli.cli.base import App, command
from npucli.cli.options import Number
from npucli.errors import BadInput
from npucli.host.extras import require_extra
from npucli.server import LocalServer, open_file
from npucli.server.wire import DEFAULT_PORT
from npucli.text import plain

if TYPE_CHECKING:
    from npucli.daemon.service import Listening

_LOOPBACK = "127.0.0.1"


def own_state(app: App) -> LocalServer:
    """The state file, for a command of the daemon's own host. NPU_SERVER does not apply."""
    if app.url is not None:
        message = "This command works on the daemon's state file, and not through --server."
        raise BadInput("bad_usage", message, "Run it on the daemon's host.")
    return open_file(app.state)


@command()
@click.option("--host", default=_LOOPBACK, metavar="ADDRESS", help=f"[default: {_LOOPBACK}]")
@click.option(
    "--port",
    type=Number(0, 65535),
    default=DEFAULT_PORT,
    metavar="N",
    help=f"0 takes a free one.  [default: {DEFAULT_PORT}]",
)
@click.option("--open-metrics", is_flag=True, help="Let any host scrape without a token.")
@click.option("--tls-cert", type=click.Path(), metavar="FILE", help="Serve HTTPS: a PEM chain.")
@click.option("--tls-key", type=click.Path(), metavar="FILE", help="The certificate's key.")
@click.option("--alert-rules", is_flag=True, help="Print the Prometheus rules, and serve nothing.")
@click.option("--alerts", type=click.Path(), metavar="FILE", help="Your changes to those rules.")
def serve(
    app: App,
    host: str,
    port: int,
    open_metrics: bool,
    tls_cert: str | None,
    tls_key: str | None,
    alert_rules: bool,
    alerts: str | None,
) -> None:
    """Serve this state to `npu --server`, to Prometheus at /metrics, and as JSON routes under /v1.

    Commands on the file keep working beside it. It needs tokens on any address but loopback,
    and there too once `npu token add` has made one. Ctrl-C or SIGTERM ends it.

    Examples:
        npu serve
        npu serve --alert-rules > npu.rules.yml
        npu token add lead --role director && npu serve --host 0.0.0.0
    """
    if alert_rules:
        if (host, port) != (_LOOPBACK, DEFAULT_PORT) or open_metrics or tls_cert or tls_key:
            raise click.UsageError("--alert-rules serves nothing, so it takes no other option.")
        from npucli.catalog.alerts import load_rules
        from npucli.faces.metrics.rules import rule_file

        rules = rule_file(load_rules(alerts))
        app.show({"rules": rules}, lambda _: click.echo(rules, nl=False))
        return
    if alerts is not None:
        raise click.UsageError("--alerts needs --alert-rules: Prometheus evaluates the rules.")
    if (tls_cert is None) != (tls_key is None):
        raise click.UsageError("Give both --tls-cert and --tls-key.")
    require_extra("serve", "The daemon")
    from npucli.daemon import service

    tls = None if tls_cert is None or tls_key is None else (tls_cert, tls_key)
    settings = service.Settings(host=host, port=port, open_metrics=open_metrics, tls=tls)
    service.serve(own_state(app), settings, lambda ready: app.show(ready, _say, streamed=True))


def _say(ready: "Listening") -> None:
    access = "a token is needed" if ready.needs_token else "open to this host, with no token"
    click.echo(f"Serving {plain(ready.state)} at {ready.url} ({access}).")
    click.echo(f"Metrics are at {ready.metrics_url}. Ctrl-C stops it.")
