"""`npu llm serve`."""

import os
from typing import TYPE_CHECKING

import click
from msgspec import Struct

from npucli.cli.base import App, command
from npucli.cli.models.llm import options
from npucli.cli.models.llm.options import Site
from npucli.cli.options import Number
from npucli.host.extras import require_extra
from npucli.text import plain, ranges

if TYPE_CHECKING:
    from npucli.catalog.architectures import Architecture
    from npucli.llm.serving.deployment import Settings

_LOOPBACK = "127.0.0.1"


class Listening(Struct, frozen=True, kw_only=True):
    url: str
    metrics_url: str
    model: str
    devices: list[int]
    pid: int
    kv_cache_tokens: int | None


@command()
@options.model_options
@options.server_site_options
@options.count(
    "--port", "0 takes a free one.  [default: 8000]", kind=Number(0, 65535), default=8000
)
@click.option("--name", help="The model's name in the API.  [default: CONFIG as typed]")
@options.count("--output-tokens", "Of a chat answer with no limit.  [default: 256]", default=256)
@options.engine_options
def serve(
    app: App,
    model: "Architecture",
    site: Site,
    port: int,
    name: str | None,
    output_tokens: int,
    settings: "Settings",
) -> None:
    """Answer OpenAI's API and vLLM's /metrics on loopback, at the simulated pace.

    The text is a placeholder. The endpoint holds its devices, slows when one throttles, and dies
    as vLLM does when one breaks. Ctrl-C or SIGTERM ends it.

    Examples:
        npu llm serve Qwen/Qwen3-32B -i 0-3 --port 8000
    """
    import socket

    from npucli.host.listening import listen
    from npucli.llm.endpoint.workers import Workers
    from npucli.llm.serving.deployment import Deployment

    require_extra("serve", "The endpoint")
    from npucli.llm.endpoint import service

    [hardware] = site.hardware.values()
    name = name or click.get_current_context().params["config"]
    workers = Workers(app.server, site.devices, Deployment(model, hardware, site.layout, settings))
    with listen(socket.AF_INET, (_LOOPBACK, port)) as listener, workers:
        url = f"http://{_LOOPBACK}:{listener.getsockname()[1]}"
        ready = Listening(
            url=url,
            metrics_url=f"{url}/metrics",
            model=name,
            devices=site.devices,
            pid=os.getpid(),
            kv_cache_tokens=workers.memory.cache_tokens,
        )
        service.serve(
            workers, listener, name, output_tokens, lambda: app.show(ready, _say, streamed=True)
        )


def _say(ready: Listening) -> None:
    click.echo(f"Serving {plain(ready.model)} on device {ranges(ready.devices)} at {ready.url}/v1.")
    click.echo(f"The text is a placeholder. Metrics are at {ready.metrics_url}. Ctrl-C stops it.")
