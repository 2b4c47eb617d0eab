"""What the hardware gives a launch to run on."""

from collections.abc import Sequence

from msgspec import Struct


class Effect(Struct, frozen=True):
    """What the hardware does to results. Callers apply it to every result and never look inside."""

    _bad_cores: tuple[int, ...] = ()
    _bad_cells: int = 0
    # In a drill, the fields above would tell the hidden cause. The server keeps them, and applies
    # them itself in `contexts.pass_through`.
    is_sealed: bool = False

    @property
    def may_change_results(self) -> bool:
        return bool(self.is_sealed or self._bad_cores or self._bad_cells)

    def apply(self, result: memoryview, item_bytes: int, cores: Sequence[int]) -> None:
        """Pass a result through the hardware, in place.

        `result` holds little-endian floats as bytes; `cores` computed equal, consecutive shares.
        """
        assert not self.is_sealed, "only the server can apply a sealed effect"
        if not self.may_change_results:
            return
        items = len(result) // item_bytes
        wrong = [items * n // (self._bad_cells + 1) for n in range(1, self._bad_cells + 1)]
        for place, core in enumerate(cores):
            if core in self._bad_cores:
                first, end = (-(-items * n // len(cores)) for n in (place, place + 1))
                wrong += range(first, end, 16)  # one lane of the cube's sixteen
        for item in set(wrong) if items else ():
            # The sign: a wrong value stays finite, so nothing but a comparison shows it.
            result[(item + 1) * item_bytes - 1] ^= 0x80


class Launch(Struct, frozen=True, kw_only=True):
    """The conditions under which kernels run now."""

    clock_mhz: int
    # The AI cores that are not masked.
    cores: tuple[int, ...]
    # The share of their rated bandwidth that this device's links deliver.
    link_rate: float = 1.0
    effect: Effect = Effect()
    # The hardware detected an error in the work since the last launch, and is fit to redo it.
    soft_error: bool = False
