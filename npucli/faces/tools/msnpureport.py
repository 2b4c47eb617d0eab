"""msnpureport: it exports the chips' own logs into a new folder."""

from collections.abc import Sequence

from npucli.faces.console import Console, not_simulated
from npucli.faces.logs.lines import Line, all_lines
from npucli.server import Server
from npucli.units import stamped

_STAMP = "%Y-%m-%d-%H:%M:%S.%F3"


def _filed(line: Line, start: str) -> tuple[str, str] | None:
    """The file that a line goes in, and its form there."""
    time, device = stamped(_STAMP, line.time_us), line.device
    slog, crash = f"slog/dev-os-{device}", stamped("%Y%m%d%H%M%S-%f000", line.time_us)
    precise = stamped("[%Y-%m-%d-%H:%M:%S.%f]", line.time_us)
    match line.log:
        case "kernel" if line.text.startswith("[ascend]"):
            return "slog/host/host_kernel.log", f"{precise} {line.text}"
        case "event":
            text = f"[EVENT] DMP(3601,dmp_daemon):{time} [dms_event.c:217] {line.text}"
            return f"{slog}/run/event/event_{start}.log", text
        case "device-os":
            text = f"[EVENT] KERNEL(3555,sklogd):{time} [klogd.c:248]{line.uptime} {line.text}"
            return f"{slog}/run/device-os/device-os_{start}.log", text
        case "link":
            text = f"[EVENT] IMP(-2,IMP): {time} 70 (device_id:{device} die_id:0) [IMP] {line.text}"
            return f"{slog}/debug/device-{device}/device-{device}_{start}.log", text
        case "history":
            text = f"{precise} system exception code {line.text}, TimeStamp [{crash}]."
            return f"hisi_logs/device-{device}/history.log", text
        case "kbox":
            text = f"{line.uptime.replace(' ', '')} {line.text}"
            return f"hisi_logs/device-{device}/{crash}/bbox/kbox.txt", text
    return None


def run(arguments: Sequence[str], server: Server, console: Console) -> int:
    if list(arguments) not in ([], ["-f"], ["--force"], ["-a"], ["--all"]):
        raise not_simulated("Anything but exporting, with no option or with -f,")
    lines, records, view = all_lines(server)
    server.system.note_read("device-log")
    start = stamped("%Y%m%d%H%M%S000", records.first_boot_us)
    present = {chip.device.physical_id: chip.device for chip in view.chips}
    files = {"hisi_logs/device_info.txt": [f"device-{n} {d.bus_id}" for n, d in present.items()]}
    files |= {f"slog/dev-os-{n}/run/event/event_{start}.log": [] for n in present}
    for line in lines:
        if (line.log == "kernel" or line.device in present) and (filed := _filed(line, start)):
            files.setdefault(filed[0], []).append(filed[1])
    folder = f"{console.folder()}/{stamped('%Y-%m-%d-%H-%M-%S', records.now_us)}"
    # Collectors take the path from the second line.
    console.print("Start to export logs.", f"Start exporting logs and files to path: {folder}")
    try:
        for name, texts in files.items():
            console.write_file(f"{folder}/{name}", "".join(f"{text}\n" for text in texts).encode())
    except OSError as error:
        console.complain(f"Export failed: {error.strerror}.")
        return 1
    lost = [device.physical_id for device in view.mounted if device.physical_id not in present]
    console.print(*(f"Export of device-{n} failed: it does not answer." for n in lost))
    console.print("Export finished.")
    return 0
