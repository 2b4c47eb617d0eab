"""`npu-smi set`, `clear` and `upgrade`: the commands that change the server."""

from collections.abc import Callable

from npucli.errors import NpuError, StateError
from npucli.faces.console import Console, not_simulated
from npucli.faces.smi import usage
from npucli.faces.smi.grammar import INTERNAL, NOT_ROOT, Flags, Options, Refusal, number
from npucli.faces.smi.queries import pairs
from npucli.faces.view import View
from npucli.server import Server

Action = Callable[[Server, Options, Console], list[str]]
_ABORTED = -8016
_PARTS = ("mcu", "bootloader", "vrd")
# As in the example of the vendor's manual, like the first question and the lines of success.
_RESET_WARNING = (
    "Resetting the standard PCIe card or NPU chip may cause a system hang or abnormal reset"
    " during service running."
)
_STEPS = ("-t", "-q", "-a", "-b")


def run(command: str, arguments: list[str], server: Server, view: View, console: Console) -> None:
    settable = (
        "reset",
        "clear-ecc-info",
        "create-vnpu",
        "destroy-vnpu",
        *usage.info_types(view.release),
    )
    any_value = dict.fromkeys(("-c", "-d", "-s", "-f", "-v"))
    commands: dict[str, tuple[str, Flags, Action]] = {
        "set": (usage.SET, {"-t": settable, "-m": ("1",), **any_value}, _set),
        "clear": (usage.CLEAR, {"-t": ("ecc-info", "tls-cert-period"), "-c": None}, _clear),
        "upgrade": (usage.UPGRADE, {**dict.fromkeys(_STEPS, _PARTS), "-f": None}, _upgrade),
    }
    help_text, flags, act = commands[command]
    options = Options(arguments, {**flags, "-i": None, "-h": ()}, view, help_text)
    if "-h" in options.values:
        options.allow_only("-h")
        console.print(help_text)
        return
    if not set(_STEPS) & set(options.values):
        raise options.missing("type")
    if options.values.get("-t") == "vnpu-mode":
        if options.values.get("-d") != "0":
            raise not_simulated("Any vNPU mode but 0, for containers,")
        console.print(*_done("The vnpu-mode is docker."))
        return
    options.require_card()
    if not options.chips:
        raise options.invalid_chip()
    try:
        console.print(*act(server, options, console))
    except StateError as error:
        if error.code != "forbidden":
            raise
        raise Refusal(NOT_ROOT, "This command can be executed only by the root user.") from None
    except NpuError as error:
        raise _failure(INTERNAL, f"{error.message} {error.hint}") from None


def _done(message: str) -> list[str]:
    return pairs({"Status": "OK", "Message": message})


def _failure(code: int, message: str) -> Refusal:
    return Refusal(code, *pairs({"Status": "Fail", "Message": message}))


def _devices(options: Options) -> list[int]:
    return [chip.device.id for chip in options.chips]


def _set(server: Server, options: Options, console: Console) -> list[str]:
    kind = options.values["-t"]
    if kind == "reset":
        options.allow_only("-t", "-i", "-c", "-m")
        return _reset(server, options, console)
    if kind == "clear-ecc-info":
        options.allow_only("-t", "-i", "-c")
        return _clear_ecc(server, options)
    if kind == "ecc-enable":
        options.allow_only("-t", "-i", "-c", "-d")
        if options.values.get("-d") not in ("0", "1"):
            raise options.error("-d")
        server.settings.ecc(_devices(options), options.values["-d"] == "1")
        return _done("The ECC mode is set.")
    if kind in ("create-vnpu", "destroy-vnpu"):
        return _change_vnpu(server, options, creates=kind == "create-vnpu")
    console.lacks_simulation()
    return [f"This device does not support setting {kind}."]


def _change_vnpu(server: Server, options: Options, *, creates: bool) -> list[str]:
    options.allow_only("-t", "-i", "-c", "-v", *["-f"] * creates)
    if options.chip_id is None:
        raise options.missing("chip id")
    device, vnpu = _devices(options)[0], number(options.values.get("-v", ""))
    if vnpu is None and ("-v" in options.values or not creates):
        raise options.error("-v")
    if creates:
        server.slices.create(device, options.values.get("-f", ""), id=vnpu)
        return _done("Create vnpu success")
    server.slices.destroy(device, vnpu or 0)
    return _done(f"Destroy vnpu {vnpu} success")


def _reset(server: Server, options: Options, console: Console) -> list[str]:
    """As on a real host, the questions are all that guards running work."""
    devices = _devices(options)
    scope = server.maintenance.reset_scope(devices, force=True).devices
    cards = list(dict.fromkeys(str(device.card) for device in scope))
    console.print(_RESET_WARNING)
    if len(cards) > 1:
        console.print(f"NPU {', '.join(cards)} share an HCCS group, and all of them are reset.")
    questions = ["Are you sure you want to continue resetting?"]
    if options.view.definition.chip.board.chips_per_card == 2:
        questions.append("The devices beside this one reboot too. Do you want to continue?")
    if not all(console.agrees(question) for question in questions):
        raise _failure(_ABORTED, "The reset was aborted.")
    server.maintenance.reset(devices, force=True)
    return [*pairs({"Message": "resetting ..."}), *_done("Reset card successfully.")]


def _clear(server: Server, options: Options, console: Console) -> list[str]:
    if options.values["-t"] != "ecc-info":
        console.lacks_simulation()
        return [f"This device does not support clearing {options.values['-t']}."]
    return _clear_ecc(server, options)


def _clear_ecc(server: Server, options: Options) -> list[str]:
    server.errors.clear(_devices(options), ecc_counts=True, log=False)
    return _done("The ECC counts were cleared.")


def _upgrade(server: Server, options: Options, console: Console) -> list[str]:
    """A simulated card has one firmware, which stands for the MCU's."""
    step = next(flag for flag in options.values if flag in _STEPS)
    options.allow_only(step, "-i", *["-f"] * (step == "-t"))
    if options.values[step] != "mcu":
        console.lacks_simulation()
        return [f"This device does not support upgrading {options.values[step]}."]
    first = options.chips[0]
    if step == "-b":
        return pairs({"Version": first.device.firmware_version})
    if step == "-t":
        if "-f" not in options.values:
            raise options.missing("file")
        version = server.firmware.stage(_devices(options), _image(options.values["-f"], console))
        return _done(f"Firmware {version} was transferred. Activate it with -a.")
    if step == "-q":
        staged = first.access.staged_version
        state = f"Firmware {staged} awaits activation." if staged else "No upgrade is under way."
        return pairs({"Status": "OK", "Progress(%)": 100 if staged else 0, "Message": state})
    report = server.firmware.activate(_devices(options))
    for result in report.devices:
        if result.error:
            raise result.error.rebuild()
    return _done(f"Firmware {report.devices[0].version} is running.")


def _image(name: str, console: Console) -> bytes:
    """A file of the caller's, or else one that ships, by its name or version."""
    from npucli.catalog.images import read_shipped_image

    try:
        return console.read_file(name)
    except OSError as error:
        if "/" not in name:
            return read_shipped_image(name)
        raise _failure(INTERNAL, f"Cannot read {name}: {error.strerror}.") from None
