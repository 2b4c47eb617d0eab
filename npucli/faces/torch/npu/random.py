"""Seeds, and the state of each device's generator."""

from collections.abc import Iterable

import torch

from npucli.faces.torch import generators
from npucli.faces.torch.npu.devices import Which, _get_device_index, device_count


def get_rng_state(device: Which = "npu") -> torch.Tensor:
    return generators.of_device(_get_device_index(device)).get_state()


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state(new_state: torch.Tensor, device: Which = "npu") -> None:
    generators.set_state(_get_device_index(device), new_state)


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


def _seeded(seed: int) -> torch.Tensor:
    return torch.Generator().manual_seed(int(seed)).get_state()


def manual_seed(seed: int) -> None:
    set_rng_state(_seeded(seed))


def manual_seed_all(seed: int) -> None:
    set_rng_state_all([_seeded(seed)] * device_count())


def seed() -> None:
    manual_seed(torch.Generator().seed())


def seed_all() -> None:
    manual_seed_all(torch.Generator().seed())


def initial_seed() -> int:
    return generators.of_device(_get_device_index()).initial_seed()
