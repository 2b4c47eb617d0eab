"""How a model is laid over devices."""

from collections import Counter

from msgspec import Struct

from npucli.catalog.architectures import Architecture, Block
from npucli.errors import BadInput

MAX_DEVICES = 1 << 17
# One device's part of each block of a pipeline stage, and how many such blocks the stage has.
Stage = Counter[Block]


def _bad_layout(message: str, hint: str) -> BadInput:
    return BadInput("bad_layout", message, hint)


class Layout(Struct, frozen=True):
    # Tensor parallelism: so many neighbouring devices share each layer.
    tp: int = 1
    # Pipeline parallelism: the layers are cut into so many stages.
    pp: int = 1
    # Data parallelism: so many replicas, each with its own requests or samples.
    dp: int = 1
    # Expert parallelism: whole experts are dealt to so many of a stage's devices.
    ep: int = 1

    @classmethod
    def filling(
        cls, devices: int | None, tp: int | None, pp: int | None, dp: int | None, ep: int | None
    ) -> "Layout":
        """The devices that are left go to `tp` or, where that is given, to `dp`."""
        given = (tp or 1) * (pp or 1) * (dp or 1)
        rest, odd = divmod(devices or given, given)
        if odd or (tp and dp and rest > 1):
            message = f"{devices} devices do not suit tp {tp or 1} x pp {pp or 1} x dp {dp or 1}."
            raise _bad_layout(message, "The product of --tp, --pp and --dp is the devices.")
        if given * rest > MAX_DEVICES:
            raise _bad_layout(f"That is more than {MAX_DEVICES:,} devices.", "Use fewer.")
        return cls(tp or rest, pp or 1, dp or (rest if tp else 1), ep or 1)

    def __str__(self) -> str:
        sizes = {"tp": self.tp, "pp": self.pp, "dp": self.dp, "ep": self.ep}
        return ", ".join(f"{name} {size}" for name, size in sizes.items() if size > 1) or "tp 1"

    @property
    def devices(self) -> int:
        return self.tp * self.pp * self.dp

    @property
    def expert_replicas(self) -> int:
        """How many replicas share one set of experts, and so send each other their tokens."""
        return max(self.ep // self.tp, 1)

    def check(self, model: Architecture) -> None:
        model.require_split(self.tp)
        if self.pp > len(model.layers):
            message = f"{len(model.layers)} layers cannot fill {self.pp} stages."
            raise _bad_layout(message, "Lower --pp.")
        if self.ep > max(model.experts, 1):
            message = f"{model.name} has {model.experts or 'no'} experts to deal to {self.ep}."
            raise _bad_layout(message, "Lower --ep, or leave it out.")
        if self.tp * self.dp % self.ep or (self.ep % self.tp and self.tp % self.ep):
            message = f"ep {self.ep} does not suit tp {self.tp} x dp {self.dp}."
            raise _bad_layout(message, "It must divide tp, or be tp times a divisor of dp.")

    def stages(self, model: Architecture) -> list[Stage]:
        layers = len(model.layers)
        cuts = [-(-layers * stage // self.pp) for stage in range(self.pp + 1)]
        wholes = [
            Counter(block for layer in model.layers[cuts[n] : cuts[n + 1]] for block in layer)
            for n in range(self.pp)
        ]
        wholes[0][model.embedding] = 1
        # The last stage cannot reach the first one's table.
        wholes[-1][model.head.untied() if self.pp > 1 else model.head] = 1
        stages = [Stage() for _ in wholes]
        for stage, whole in zip(stages, wholes, strict=True):
            for block, count in whole.items():
                stage[block.shard(self.tp, self.ep)] += count
        return stages
