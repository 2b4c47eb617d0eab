"""The files of a node that follow from its state, at their real paths."""

import stat

from msgspec import Struct

from npucli.faces.view import View
from npucli.server.operations.devices import DeviceInfo


class File(Struct, frozen=True):
    text: str = ""
    mode: int = stat.S_IFREG | 0o644


def device_file(device: DeviceInfo) -> str:
    return f"/dev/davinci{device.physical_id}"


def node_files(view: View) -> dict[str, File]:
    shared = [f"/dev/{name}" for name in ("davinci_manager", "devmm_svm", "hisi_hdc")]
    paths = [*(device_file(chip.device) for chip in view.chips), *shared]
    return dict.fromkeys(paths, File(mode=stat.S_IFCHR | 0o660))
