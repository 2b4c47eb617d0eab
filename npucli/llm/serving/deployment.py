"""A model on some devices, under an engine's settings."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from msgspec import Struct

from npucli.catalog.architectures import Architecture
from npucli.catalog.frameworks import ServingOverheads, load_frameworks
from npucli.errors import BadInput
from npucli.llm.hardware import Hardware
from npucli.llm.layout import Layout, Stage

Precision = Literal["fp16", "bf16", "fp32"]
Mode = Literal["graph", "eager"]


class Settings(Struct, frozen=True, kw_only=True):
    """The defaults are those of `vllm serve` on Ascend."""

    # None is bf16 where the checkpoint and the chip have it, and otherwise fp16.
    precision: Precision | None = None
    # int8 or fp8, where the cache is quantised.
    cache_quantization: str | None = None
    # The share of each device's memory that the engine takes.
    memory_utilization: float = 0.9
    engine_mode: Mode = "graph"
    page_tokens: int = 128
    # The longest request allowed. None is the model's own limit.
    max_tokens: int | None = None
    # The most tokens and the most requests in one step.
    step_tokens: int = 2048
    max_requests: int = 256
    prefix_caching: bool = True


@dataclass(frozen=True)
class Deployment:
    model: Architecture
    hardware: Hardware
    layout: Layout = field(default_factory=Layout)
    settings: Settings = field(default_factory=Settings)
    overheads: ServingOverheads = field(default_factory=lambda: load_frameworks().serving)

    def __post_init__(self) -> None:
        self.layout.check(self.model)
        chip = self.hardware.chip
        if self.settings.precision == "bf16" and "bf16" not in chip.cores.features:
            message = f"A {chip.name} cannot compute in bf16."
            raise BadInput("unsupported_precision", message, "Use --precision fp16.")

    @cached_property
    def stages(self) -> list[Stage]:
        return self.layout.stages(self.model)

    @property
    def max_tokens(self) -> int:
        return self.settings.max_tokens or self.model.max_tokens

    @property
    def precision(self) -> Precision:
        is_bf16 = self.model.is_bf16 and "bf16" in self.hardware.chip.cores.features
        return self.settings.precision or ("bf16" if is_bf16 else "fp16")

    @property
    def item_bytes(self) -> int:
        return 4 if self.settings.precision == "fp32" else 2

    @property
    def cache_item_bytes(self) -> int:
        is_quantised = self.settings.cache_quantization or self.model.cache_quantization
        return 1 if is_quantised else self.item_bytes

    @property
    def state_item_bytes(self) -> int:
        return 4 if self.model.has_wide_state else self.item_bytes

    def require_length(self, tokens: int) -> None:
        if tokens > self.max_tokens:
            message = (
                f"The prompt and the output make {tokens} tokens, of {self.max_tokens} allowed."
            )
            raise BadInput("context_too_long", message, "Shorten them, or raise --max-tokens.")

    def engine_flags(self) -> str:
        """What `vllm serve MODEL` takes to run like this."""
        layout, settings, model = self.layout, self.settings, self.model
        precisions = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32"}
        flags = {
            "tensor-parallel-size": layout.tp,
            "pipeline-parallel-size": layout.pp > 1 and layout.pp,
            "data-parallel-size": layout.dp > 1 and layout.dp,
            "enable-expert-parallel": layout.ep > 1,
            "dtype": precisions[self.precision],
            "quantization": model.quantization and not model.names_quantizer and "ascend",
            "kv-cache-dtype": settings.cache_quantization,
            "gpu-memory-utilization": settings.memory_utilization,
            "max-model-len": self.max_tokens,
            "max-num-seqs": settings.max_requests,
            "max-num-batched-tokens": settings.step_tokens,
            "block-size": settings.page_tokens,
            "no-enable-prefix-caching": not settings.prefix_caching,
            "enforce-eager": settings.engine_mode == "eager",
        }
        return " ".join(f"--{k}" if v is True else f"--{k} {v}" for k, v in flags.items() if v)
