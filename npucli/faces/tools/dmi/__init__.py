"""ascend-dmi: readings, compatibility, load tests and diagnosis. Its `-d` is a logic id."""

from collections.abc import Sequence

from npucli.faces.arguments import Arguments
from npucli.faces.console import Console, not_simulated
from npucli.faces.tools.dmi import diagnosis, readings, speeds
from npucli.faces.view import View
from npucli.server import Server
from npucli.text import plain

_OPTIONS = (
    "-v --version", "-c --compatible", "-i --info", "--brief --br", "--detail --dt",
    "--fmt --format=", "--bw --bandwidth", "-f --flops", "-t --type=", "-d --device=",
    "-s --size=", "-q --quiet", "--et --execute-times=", "--ds --device-src=", "--dd --device-dst=",
)  # fmt: skip
_DIAGNOSIS_OPTIONS = (
    "--dg --diagnosis", "-i --items=", "--se --scene=", "-d --device=", "-s --stress",
    "-q --quiet", "--fmt --format=",
)  # fmt: skip
_WARNING = (
    "This test will affect the business on this server. To ensure the correctness and accuracy of"
    " the test, perform the operation separately.Do you want to continue?"
)
# Long options that the real program also takes with one dash.
_ONE_DASH = ("-dg", "-bw", "-se", "-et", "-ds", "-dd", "-fmt")


def run(arguments: Sequence[str], server: Server, console: Console) -> int:
    words = [f"-{word}" if word in _ONE_DASH else word for word in arguments]
    is_diagnosis = bool({"--dg", "--diagnosis"} & {*words})
    given = Arguments(words, *(_DIAGNOSIS_OPTIONS if is_diagnosis else _OPTIONS))
    if "-v" in given:
        console.print(f"ascend-dmi version: {readings.TOOLBOX_VERSION}")
        return 0
    has_json = is_diagnosis or "-i" in given
    if (form := given.get("--fmt", "normal")) not in ("normal", *["json"] * has_json):
        raise not_simulated(f"The format {form}", "Only -i and --dg have json.")
    view = View(server)
    known = {str(chip.logic_id): chip for chip in view.chips}
    named = [*given.listed("-d"), *given.all("--ds"), *given.all("--dd")]
    if unknown := [name for name in named if name not in known]:
        console.print(f"Error: device {plain(unknown[0])} does not exist.")
        return 1
    chips = [known[name] for name in named]
    loads = "--bw" in given or "-f" in given or (is_diagnosis and diagnosis.is_heavy(given))
    if loads and "-q" not in given and not console.agrees(_WARNING):
        return 1
    if is_diagnosis:
        return diagnosis.run(given, chips, view, server, console)
    if loads:
        return speeds.run(given, chips, view, server, console)
    if "-c" in given:
        return readings.compatibility(view, console)
    if "-i" in given:
        return readings.information(given, view, console)
    raise not_simulated("Anything but -i, -c, --bw, -f and --dg")
