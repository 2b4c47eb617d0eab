"""Choosing a device, and asking what it is."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

from npucli.catalog.pytorch import load_rules
from npucli.faces.torch import native, session
from npucli.faces.torch.device import Device
from npucli.faces.torch.operands import index_of
from npucli.units import MIB

Which: TypeAlias = int | str | torch.device | None


def _get_device_index(device: Which = None, optional: bool = True) -> int:
    if isinstance(device, int):
        return device
    chosen = torch.device("npu" if device is None else device)
    if chosen.type != "npu":
        raise ValueError(f"Expected a npu device, but got: {device}")
    return index_of(chosen)


def opened(device: Which = None) -> Device:
    return session.current().device(_get_device_index(device))


def device_count() -> int:
    return len(session.current().visible())


def is_available() -> bool:
    return device_count() > 0


def init() -> None:
    opened()


def _is_in_bad_fork() -> bool:
    return session.is_initialized() and session.current().is_forked


def is_initialized() -> bool:
    return session.is_initialized() and not _is_in_bad_fork()


def current_device() -> int:
    return native.current_device()


def set_device(device: Which) -> None:
    if (index := _get_device_index(device)) >= 0:
        native.set_device(opened(index).index)


class device:
    """Within this block, "npu" is that device."""

    def __init__(self, device: Which) -> None:
        self.idx, self.prev_idx = _get_device_index(device), -1

    def __enter__(self) -> None:
        self.prev_idx = current_device()
        set_device(self.idx)

    def __exit__(self, *exception: object) -> None:
        native.set_device(self.prev_idx)


class device_of(device):
    def __init__(self, obj: Any) -> None:
        super().__init__(obj.get_device())


def synchronize(device: Which = None) -> None:
    session.current().synchronize(opened(device))


@dataclass(frozen=True)
class _NPUDeviceProperties:
    name: str
    total_memory: int
    cube_core_num: int
    vector_core_num: int
    L2_cache_size: int

    @property
    def multi_processor_count(self) -> int:
        return self.vector_core_num

    def __repr__(self) -> str:
        return (
            f"_NPUDeviceProperties(name='{self.name}', total_memory={self.total_memory // MIB}MB, "
            f"cube_core_num={self.cube_core_num}, vector_core_num={self.vector_core_num}, "
            f"L2_cache_size={self.L2_cache_size // MIB}MB)"
        )


def _info(device: Which) -> Any:
    """Without opening the device."""
    now, index = session.current(), _get_device_index(device)
    if not 0 <= index < len(visible := now.visible()):
        raise AssertionError("Invalid device id")
    return now.server.devices.survey(), visible[index]


def get_device_properties(device: Which = None) -> _NPUDeviceProperties:
    survey, number = _info(device)
    chip, memory = survey.definition.chip, survey.info.devices[number].memory
    return _NPUDeviceProperties(
        f"Ascend{chip.name}",
        memory.total_bytes - memory.system_bytes,
        chip.cores.ai_cores,
        chip.cores.vector_cores,
        chip.buffers.l2_bytes,
    )


def get_device_name(device: Which = None) -> str:
    return get_device_properties(device).name


def get_soc_version() -> int:
    return load_rules().soc_versions.get(get_device_name().removeprefix("Ascend"), -1)


def is_support_inf_nan() -> bool:
    """Whether an overflow gives infinity. Here it does on any chip; older ones really saturate."""
    return True


def get_device_capability(device: Which = None) -> None:
    """torch_npu has none to give."""


def is_bf16_supported(including_emulation: bool = True) -> bool:
    survey, number = _info(None)
    return "bf16" in survey.info.devices[number].features


def utilization(device: Which = None) -> int:
    survey, number = _info(device)
    return survey.info.devices[number].aicore_percent or 0


def can_device_access_peer(device_id: Which, peer_device_id: Which) -> bool:
    pair = {_info(each)[1] for each in (device_id, peer_device_id)}
    links = session.current().server.devices.topology()
    return any({link.first, link.second} == pair and link.kind != "SYS" for link in links)
