"""The files that the driver's, the firmware's and the toolkit's installers leave on a node."""

import os
import stat
from collections import Counter
from functools import cache

from npucli.catalog.chips import Chip
from npucli.catalog.images import default_images
from npucli.catalog.shipped import shipped
from npucli.catalog.versions import release_of
from npucli.errors import FirmwareError
from npucli.faces.environment import ATC_MODULE, launcher
from npucli.faces.shell.files import File, lines, link
from npucli.faces.shell.programs.table import ASCEND, TOOLBOX, TOOLKIT
from npucli.faces.tools.hccn import configuration
from npucli.faces.view import View

# The inner versions and their lists are those of one capture each. They do not follow the release.
_DRIVER_PARTS = {
    "ascendhal": "7.35.19", "aicpu": "1.0", "tdt": "1.0", "log": "1.0", "prof": "2.0",
    "dvppkernels": "1.1", "tsfw": "1.0",
}  # fmt: skip
_TOOLKIT_PARTS = ("runtime", "compiler", "hccl", "opp", "toolkit", "aoe", "ncs")
_TOOLKIT_BUILD = "7.6.0.1.220"
_PACKAGES = "/opt/packages"
_FOLDER = File(mode=stat.S_IFDIR | 0o755)


def software_files(view: View, library: str | None) -> dict[str, File]:
    """`library` is the path of our libdcmi.so, if it could be built."""
    files = _driver(view) | _toolkit(view.summary.toolkit_version)
    files |= _firmware_package(view.definition.chip, view.driver_version)
    if view.definition.chip.links.network_port:
        files[configuration.PATH] = File(configuration.text_of(view))
    for folder in ("/usr/local/dcmi", f"{ASCEND}/driver/lib64/driver") if library else ():
        files[f"{folder}/libdcmi.so"] = link(str(library))
    return files


def _driver(view: View) -> dict[str, File]:
    driver = view.driver_version
    running = Counter(filter(None, (device.firmware_version for device in view.mounted)))
    files = {
        "/etc/ascend_install.info": lines(
            "UserName=HwHiAiUser",
            "UserGroup=HwHiAiUser",
            "Firmware_Install_Type=full",
            f"Firmware_Install_Path_Param={ASCEND}",
            "Driver_Install_Type=full",
            f"Driver_Install_Path_Param={ASCEND}",
            "Driver_Install_For_All=yes",
        ),
        f"{ASCEND}/driver/version.info": lines(
            f"Version={driver}",
            *(f"{part}_version={version}" for part, version in _DRIVER_PARTS.items()),
            "Innerversion=V100R001C15SPC012B220",
            "compatible_version=[V100R001C29],[V100R001C30],[V100R001C13],[V100R001C15]",
            "compatible_version_fw=[1.0.0,7.99.99]",
            f"package_version={driver}",
        ),
        f"{ASCEND}/driver/lib64/common": _FOLDER,
    }
    # The package that was installed, which is what most of the chips run.
    for firmware, _ in running.most_common(1):
        files[f"{ASCEND}/firmware/version.info"] = lines(
            f"Version={firmware}",
            "firmware_version=1.0",
            f"package_version={driver}",
            f"compatible_version_drv=[{driver},{driver}.]",
        )
    return files


@cache
def _toolkit(version: str) -> dict[str, File]:
    home, arch = os.path.dirname(TOOLKIT), os.uname().machine
    libraries = ":".join(f"{ASCEND}/driver/lib64{part}" for part in ("", "/common", "/driver"))
    stages = ("running", "upgrade", "installed")
    parts = (f"{part}_{stage}_version" for stage in stages for part in _TOOLKIT_PARTS)
    files = {
        f"{TOOLKIT}/version.cfg": lines(
            "# version: 1.0", *(f"{part}=[{_TOOLKIT_BUILD}:{version}]" for part in parts)
        ),
        f"{home}/set_env.sh": lines(
            f"export ASCEND_TOOLKIT_HOME={TOOLKIT}",
            f"export ASCEND_HOME_PATH={TOOLKIT}",
            f"export ASCEND_AICPU_PATH={TOOLKIT}",
            f"export ASCEND_OPP_PATH={TOOLKIT}/opp",
            f"export TOOLCHAIN_HOME={TOOLKIT}/toolkit",
            f"export PATH={TOOLKIT}/bin:$PATH",
            f"export PYTHONPATH={TOOLKIT}/python/site-packages:${{PYTHONPATH:-}}",
            f"export LD_LIBRARY_PATH={TOOLKIT}/lib64:{libraries}:${{LD_LIBRARY_PATH:-}}",
        ),
        f"{TOOLKIT}/bin/atc": File(launcher(ATC_MODULE), stat.S_IFREG | 0o755),
        f"{TOOLKIT}/atc/bin/atc": link("../../bin/atc"),
        f"{TOOLKIT}/set_env.sh": link("../set_env.sh"),
        f"{home}/{version}": link("latest"),
        f"{ASCEND}/toolbox/set_env.sh": lines(f"export PATH={TOOLBOX}/Ascend-DMI/bin:$PATH"),
        f"{ASCEND}/toolbox/latest": link(os.path.basename(TOOLBOX)),
    }
    files |= dict.fromkeys((f"{TOOLKIT}/{n}" for n in ("lib64", "opp", "toolkit")), _FOLDER)
    # Most real nodes are aarch64, and scripts name that folder outright.
    for machine in dict.fromkeys((arch, "aarch64")):
        files[f"{TOOLKIT}/{machine}-linux/ascend_toolkit_install.info"] = lines(
            "package_name=Ascend-cann-toolkit",
            f"version={version}",
            "innerversion=V100R001C25SPC001B212",
            "compatible_version=[V100R001C15],[V100R001C18],[V100R001C19],[V100R001C20]",
            f"arch={machine}",
            "os=linux",
            f"path={home}/{version}/{machine}-linux",
        )
    if release_of(version) >= (8, 5):
        files[f"{ASCEND}/cann"] = link("ascend-toolkit/latest")
    return files


@cache
def _firmware_package(chip: Chip, driver: str) -> dict[str, File]:
    """The firmware that goes with the driver, where a site would keep it, and its installer."""
    try:
        version = default_images(chip, driver)[0].version
    except FirmwareError:
        return {}
    stem = f"{_PACKAGES}/Ascend-hdk-npu-firmware_{version}"
    installer = lines(
        "#!/bin/sh",
        'case "$1" in --full | --upgrade) ;; *) echo "Give --upgrade." >&2; exit 1 ;; esac',
        f"exec {ASCEND}/driver/tools/upgrade-tool --device_index -1 --path {stem}.img",
    )
    return {
        f"{stem}.img": link(shipped("firmware", f"main-{version}.img")),
        f"{stem}.run": File(installer.text, stat.S_IFREG | 0o755),
    }
