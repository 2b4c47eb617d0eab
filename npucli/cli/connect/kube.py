"""`npu kube`."""

import shlex

import click

from npucli.cli.base import App, command, group
from npucli.cli.outputs import Output
from npucli.cli.progress import progress
from npucli.errors import BadInput
from npucli.faces.kubernetes import lifecycle
from npucli.faces.kubernetes.lifecycle import ClusterStatus
from npucli.faces.kubernetes.setup import Report
from npucli.host.outputs import Kind
from npucli.server import LocalServer
from npucli.text import counted, plain


@group()
def kube(app: App) -> None:
    """Run a real Kubernetes control plane over the nodes. We play each kubelet and device plugin.

    Examples:
        npu kube status
    """


def _local(app: App) -> LocalServer:
    if app.node:
        raise click.UsageError("Every node is in the cluster, so --node means nothing here.")
    if not isinstance(app.server, LocalServer):
        hint = "Run it on the daemon's machine, with --state."
        raise BadInput("bad_usage", "`npu kube` needs the state's file, and not a daemon.", hint)
    app.server.node = None
    return app.server


@command(kube)
@click.option(
    "--kubeconfig",
    type=Output(Kind.KUBECONFIG),
    metavar="FILE",
    help="Write the kubeconfig here.  [default: beside the state]",
)
@click.option(
    "--join",
    type=click.Path(exists=True, dir_okay=False),
    metavar="KUBECONFIG",
    help="Add the nodes to this test cluster, tainted, and start no control plane.",
)
@click.option("--prefix", metavar="TEXT", help="Before each node's name.  [default: with --join]")
@click.option(
    "--bin",
    "folder",
    type=click.Path(exists=True, file_okay=False),
    metavar="DIR",
    help="Where etcd and the Kubernetes programs are.  [default: NPU_KUBERNETES_BIN, else PATH]",
)
def up(
    app: App, kubeconfig: str | None, join: str | None, prefix: str | None, folder: str | None
) -> None:
    """Start the cluster, and return when its nodes are Ready. It runs until `npu kube down`.

    Run again, it starts whatever has died. Your own kubeconfig is neither read nor written.

    Examples:
        npu kube up --kubeconfig kubeconfig
        npu kube up --join test-cluster.yaml --prefix lab1-
    """
    if join and (kubeconfig or folder):
        raise click.UsageError("--kubeconfig and --bin are for a control plane of our own.")
    server, ready = _local(app), 0
    with progress("Starting Kubernetes: nodes Ready", server.nodes.count()) as advance:

        def on_report(report: Report) -> None:
            nonlocal ready
            advance(report.nodes_ready - ready)
            ready = report.nodes_ready

        found = lifecycle.up(
            server,
            kubeconfig=kubeconfig,
            join=join,
            prefix=prefix,
            programs_folder=folder,
            on_report=on_report,
        )
    app.show(found, _say)


@command(kube)
def status(app: App) -> None:
    """Show whether the cluster runs, once it has caught up with the nodes.

    Examples:
        npu kube status --json
    """
    app.show(lifecycle.status(_local(app)), _say)


@command(kube)
@click.option("--force", is_flag=True, help="Give up a joined cluster that does not answer.")
def down(app: App, force: bool) -> None:
    """End the cluster and its pods' jobs. From a joined cluster, remove only what we made.

    Examples:
        npu kube down
    """
    app.show(lifecycle.down(_local(app), force=force), lambda _: click.echo("Kubernetes is down."))


def _say(found: ClusterStatus) -> None:
    if not found.kubeconfig:
        click.echo("Kubernetes is down. `npu kube up` starts it.")
        return
    named = f", named {found.prefix}NODE" * bool(found.prefix)
    lines = [
        *[f"{found.nodes_ready} of {counted(found.nodes, 'node')} Ready{named}."]
        * bool(found.nodes),
        *(f"{name} has ended." for name, pid in found.processes.items() if not pid),
        *([f"Problem: {found.problem}"] if found.problem else []),
        *([f"No logs or exec: {found.unreachable}"] if found.unreachable else []),
        *(f"mindx-dl-fault-config: {text}." for text in found.ignored_rules),
        f"export KUBECONFIG={shlex.quote(found.kubeconfig)}",
    ]
    click.echo("\n".join(map(plain, lines)))
