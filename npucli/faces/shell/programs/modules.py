"""`lsmod`, `modprobe` and `rmmod`. The driver's modules come and go together."""

import zlib

from npucli.errors import NotReady
from npucli.faces.arguments import Arguments
from npucli.faces.console import not_simulated
from npucli.faces.shell.call import Call

# As `lspci -k` lists them for a 910B.
MODULES = (
    "drv_vascend", "dbl_runenv_config", "drv_devmm_host", "drv_devmm_host_agent",
    "ascend_event_sched_host", "drv_devmng_host", "drv_pcie_hdc_host", "ascend_trs_sec_eh_agent",
    "ascend_trs_sub_stars", "ascend_queue", "drv_davinci_intf_host", "ts_agent",
    "ascend_trs_pm_adapt", "dbl_dev_identity", "dbl_algorithm", "drv_soft_fault",
    "ascend_soc_platform", "drv_dvpp_cmdlist", "drv_pcie_host", "drv_pcie_vnic_host",
    "ascend_trs_shrid", "drv_dp_proc_mng_host", "ascend_xsmem", "drv_virtmng_host",
)  # fmt: skip
_OTHERS = ("overlay", "br_netfilter", "hns3", "ipmi_si", "ext4")


def lsmod(call: Call) -> int:
    users = dict.fromkeys(_OTHERS, 1)
    if call.server.system.status().driver_loaded:
        users = dict.fromkeys(MODULES, len(call.server.jobs.processes())) | users
    # The sizes are ours.
    sizes = {name: 4096 * (4 + zlib.crc32(name.encode()) % 200) for name in users}
    rows = (f"{name:19} {sizes[name]:8}  {count}" for name, count in users.items())
    call.print("Module                  Size  Used by", *rows)
    return 0


def _switch(call: Call, names: list[str], loaded: bool) -> int:
    if not names or not {*names} <= {*MODULES}:
        raise not_simulated("A module that is not the Ascend driver's")
    try:
        call.server.system.load_driver(loaded)
    except NotReady as error:
        said = f"ERROR: Module {names[0]} is in use"
        if error.code == "no_driver":
            folder = f"/lib/modules/{call.server.system.status().kernel}"
            said = f"FATAL: Module {names[0]} not found in directory {folder}"
        call.complain(f"{call.name}: {said}")
        return 1
    return 0


def modprobe(call: Call) -> int:
    given = Arguments(call.arguments, "-r --remove", "-a --all", "-q --quiet", "-v --verbose")
    return _switch(call, given.operands, "-r" not in given)


def rmmod(call: Call) -> int:
    return _switch(call, Arguments(call.arguments, "-v --verbose").operands, False)
