"""The help texts, and the query types that each release lists."""

TOP = """\
Usage: npu-smi <Command|-h|-v> [Options...]

npu-smi Command:
\t-h            This command's help information
\t--help        This command's help information
\t-v            Show npu-smi version information
\tinfo          Show hardware details
\tset           Modify device configuration properties
\tclear         Clear device information
\tupgrade       Upgrade MCU firmware"""

_INFO = """\
Usage: npu-smi info <watch|proc|-h|-m|-l|-t type> [Options...]

Commands:
       watch          Show all device's status in scrolling format
       proc           Show device's matrix process status in scrolling format
       -h, --help     Show this help text and exit
       -m             Show all device's mapping information
       -l             Show all device's topology information
       -t type        Show information for type
                      type: {types}.

Options:
       -i %d          Card ID
       -c %d          Chip ID
       -p %d          Chip Physical ID"""

# No capture shows the next four, so their wording is ours.
WATCH = """\
Usage: npu-smi info watch [Options...]

Options:
       -i %d          Card ID
       -c %d          Chip ID
       -d %d          Seconds between samples, 1 to 100
       -s %s          Columns: p power, t temperature, a AI Core, i AI Cpu, c Ctrl Cpu,
                      m memory, b memory bandwidth, n NPU utilization"""

SET = """\
Usage: npu-smi set <-h|-t type> [Options...]

Commands:
       -h, --help     Show this help text and exit
       -t type        Set the property of type
                      type: reset, ecc-enable, clear-ecc-info, create-vnpu, destroy-vnpu.

Options:
       -i %d          Card ID
       -c %d          Chip ID
       -d %d          Value
       -f %s          vNPU template
       -v %d          vNPU ID
       -m %d          Reset mode: 1 is in band"""

CLEAR = """\
Usage: npu-smi clear <-h|-t type> [Options...]

Commands:
       -h, --help     Show this help text and exit
       -t type        Clear the information of type
                      type: ecc-info, tls-cert-period.

Options:
       -i %d          Card ID
       -c %d          Chip ID"""

UPGRADE = """\
Usage: npu-smi upgrade <-h|-t part|-q part|-a part|-b part> [Options...]

Commands:
       -h, --help     Show this help text and exit
       -t part        Transfer a firmware file
       -q part        Show the progress of the transfer
       -a part        Activate the transferred firmware
       -b part        Show the running version
                      part: mcu, bootloader, vrd.

Options:
       -i %d          Card ID
       -f %s          Firmware file"""


def _type_lines(release: tuple[int, ...]) -> list[str]:
    lines = [
        "board flash memory usages sensors temp power volt mac-addr",
        "common health product ecc ip sys-time i2c_check work-mode",
        "ecc-enable p2p-enable ssh-enable license customized-info",
        "device-share nve-level aicpu-config pcie-err mcu-monitor",
        "err-count boot-area vnpu-mode info-vnpu vnpu-svm cpu-num-cfg",
        "first-power-on-date proc-mem phyid-remap vnpu-cfg-recover key-manage",
        "template-info pkcs-enable p2p-mem-cfg pwm-mode pwm-duty-ratio",
        "boot-select topo",
    ]
    if release >= (24,):
        lines[-1] += " hccs sio-info spod-info tls-csr-get tls-cert"
        lines.append("tls-cert-period rootkey hccs-bw")
    if release >= (26,):
        lines[2] += " device-share"
        lines[3] = lines[3].replace("device-share", "device-share-cfg-recover")
        lines[-1] += " cpu-freq-up sys-log-info hccs-credit"
        lines += [
            "custom-op-secverify-enable custom-op-secverify-mode op-timeout",
            "custom-op-secverify-cert multi-die-policy multi-die-policy-cfg-recover",
            "bf16-saturation-mode int-saturation-mode",
        ]
    return lines


def info_types(release: tuple[int, ...]) -> list[str]:
    return " ".join(_type_lines(release)).split()


def info(release: tuple[int, ...]) -> str:
    lines = (line.replace(" ", ", ") for line in _type_lines(release))
    return _INFO.format(types=(",\n" + " " * 28).join(lines))
