"""The node's own disk, memory, kernel and Python stacks. The sizes are ours."""

import os

from npucli.faces.arguments import Arguments
from npucli.faces.console import not_simulated
from npucli.faces.shell.call import Call
from npucli.faces.shell.files import memory_kib
from npucli.server.operations.system import Doing

_DISK = "/dev/mapper/openeuler-root"
_DISK_KIB, _INODES = 880 << 20, 56 << 20
# The shares of the space and of the inodes that are in use, by what the disk has run out of.
_DISK_USE = {None: (0.31, 0.04), "space": (1.0, 0.05), "inodes": (0.8, 1.0)}
_STACKS: dict[Doing, tuple[str, ...]] = {
    "stepping": ("backward (torch/autograd/__init__.py:353)", "train_step (train.py:212)"),
    "collective": (
        "all_reduce (torch/distributed/distributed_c10d.py:2815)",
        "train_step (train.py:219)",
    ),
    "data": (
        "wait (threading.py:324)",
        "get (queue.py:180)",
        "_try_get_data (torch/utils/data/dataloader.py:1284)",
        "train_step (train.py:204)",
    ),
    "storage": ("_open_file_like (torch/serialization.py:759)", "checkpoint (train.py:131)"),
}


def _short(count: int, units: str = "KMGT") -> str:
    """A count of the first unit, as `-h` prints it."""
    power = min(len(units) - 1, max(0, count.bit_length() - 1) // 10)
    value = count / 1024**power
    return f"{value:.{int(value < 10)}f}{units[power]}".strip() if count else "0"


def df(call: Call) -> int:
    """Every path is on the node's one disk."""
    flags = "-h -H --human-readable", "-i --inodes", "-k", "-m", "-P --portability", "-l --local"
    given = Arguments(call.arguments, *flags, "-T --print-type", "-x --exclude-type=", "--output=")
    space, inodes = _DISK_USE[call.server.system.status().disk_lacks]

    def amounts(total: int, share: float, units: str) -> list[str]:
        counts = total, int(total * share), total - int(total * share)
        shift = 10 * ("-m" in given and units[0] == "K")
        shown = [_short(n, units) if "-h" in given else str(n >> shift) for n in counts]
        return [*shown, f"{share:.0%}"]

    blocks = "1M-blocks" if "-m" in given else "1024-blocks" if "-P" in given else "1K-blocks"
    size, free = ("Size", "Avail") if "-h" in given else (blocks, "Available")
    used = "Capacity" if "-P" in given and "-h" not in given else "Use%"
    of_space = {"size": size, "used": "Used", "avail": free, "pcent": used}
    of_inodes = {"itotal": "Inodes", "iused": "IUsed", "iavail": "IFree", "ipcent": "IUse%"}
    headings = {"source": "Filesystem", "fstype": "Type", "target": "Mounted on"}
    headings |= of_space | of_inodes
    figures = [*amounts(_DISK_KIB, space, "KMGT"), *amounts(_INODES, inodes, " KMG")]
    values = dict(zip(headings, [_DISK, "ext4", "/", *figures], strict=True))
    columns = {name: (heading, values[name]) for name, heading in headings.items()}
    usual = ["source", *["fstype"] * ("-T" in given), *(of_inodes if "-i" in given else of_space)]
    if not {*(wanted := given.listed("--output") or [*usual, "target"])} <= {*columns}:
        raise not_simulated("This use of --output")

    def row(line: int) -> str:
        cells = (
            (str.ljust if name in ("source", "fstype", "target") else str.rjust)(
                columns[name][line], max(map(len, columns[name]))
            )
            for name in wanted
        )
        return " ".join(cells).rstrip()

    call.print(row(0), *[row(1)] * max(1, len(given.operands)))
    return 0


def free(call: Call) -> int:
    given = Arguments(
        call.arguments, "-h --human", "-b --bytes", "-k --kibi", "-m --mebi", "-g --gibi"
    )
    kib = memory_kib(call.server.system.status())
    total, left = kib["MemTotal"], kib["MemAvailable"]
    shift = next(
        (bits for flag, bits in {"-b": 0, "-m": 20, "-g": 30}.items() if flag in given), 10
    )

    def row(title: str, *cells: int | str) -> str:
        def shown(kib: int) -> str:
            return _short(kib) + ("i" if kib else "B") if "-h" in given else str(kib << 10 >> shift)

        return f"{title:8}" + "".join(f"{c if isinstance(c, str) else shown(c):>12}" for c in cells)

    call.print(
        row("", "total", "used", "free", "shared", "buff/cache", "available"),
        row("Mem:", total, total - left, kib["MemFree"], 0, kib["Cached"], left),
        row("Swap:", 0, 0, 0),
    )
    return 0


def uname(call: Call) -> int:
    """The processor is the host's, whose programs run here."""
    flags = "-s --kernel-name", "-n --nodename", "-r --kernel-release", "-v --kernel-version"
    others = "-m --machine", "-p --processor", "-i --hardware-platform", "-o --operating-system"
    given = Arguments(call.arguments, *flags, *others, "-a --all")
    with call.server.watching():
        node, kernel = call.server.nodes.select()[0], call.server.system.status().kernel
    values = ("Linux", node, kernel, "#1 SMP", *[os.uname().machine] * 3, "GNU/Linux")
    pairs = zip((*flags, *others), values, strict=True)
    call.print(" ".join(v for flag, v in pairs if flag[:2] in given or "-a" in given) or "Linux")
    return 0


def py_spy(call: Call) -> int:
    given = Arguments(call.arguments, "-p --pid=", "-n --native", "--nonblocking")
    if given.operands != ["dump"]:
        raise not_simulated("", "`py-spy dump --pid PID` is.")
    jobs = call.server.system.records(after=1 << 62).jobs
    if not (job := next((job for job in jobs if str(job.pid) == given.get("-p")), None)):
        call.complain(
            "Error: Failed to get process executable name. Check that the process is running."
        )
        return 1
    call.server.system.note_read("job-logs")
    state = "active" if job.doing == "stepping" else "idle"
    frames = (f"    {frame}" for frame in (*_STACKS[job.doing], "<module> (train.py:340)"))
    call.print(
        f"Process {job.pid}: python3 train.py",
        "",
        f'Thread {job.pid} ({state}): "MainThread"',
        *frames,
    )
    return 0
