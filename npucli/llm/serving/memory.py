"""The one account of a device's memory, kept as vLLM keeps it.

The engine takes a share of the device. The weights, one step's activations and the runtime's own
needs come out of that, and all the rest is the cache.
"""

import math
from bisect import bisect_left
from collections import defaultdict

from msgspec import Struct

from npucli.llm.forward import inner_features, last_features
from npucli.llm.hardware import usable_bytes
from npucli.llm.layout import Stage
from npucli.llm.serving.deployment import Deployment
from npucli.units import MIB

# HCCL keeps two buffers of HCCL_BUFFSIZE, 200 MB by default, for each group of ranks.
GROUP_BUFFER_BYTES = 400 * MIB
# The residual stream, its normalised copy, and a block's result.
_STREAM_COPIES = 3


class CacheShape(Struct, frozen=True):
    """What one request keeps on one device."""

    page_tokens: int
    # For each token, in the layers that keep all of them.
    growing_bytes: float
    # For each length of window, the bytes a token in the layers that keep only so many.
    windows: tuple[tuple[int, float], ...]
    state_bytes: int

    @property
    def token_bytes(self) -> int:
        return round(self.growing_bytes + sum(size for _, size in self.windows))

    def request_bytes(self, tokens: int) -> int:
        page = self.page_tokens
        tokens += -tokens % page
        size = self.state_bytes + tokens * self.growing_bytes
        for window, token_bytes in self.windows:
            # A window straddles one page more than it fills.
            size += min(tokens, window + -window % page + page) * token_bytes
        return round(size)


class Account(Struct, frozen=True, kw_only=True):
    """Of the fullest device."""

    # The engine's share of the device, and what is free there.
    budget_bytes: int
    free_bytes: int
    weight_bytes: int
    activation_bytes: int
    reserved_bytes: int
    shape: CacheShape

    @property
    def available_bytes(self) -> int:
        return min(self.budget_bytes, self.free_bytes)

    @property
    def fixed_bytes(self) -> int:
        return self.weight_bytes + self.activation_bytes + self.reserved_bytes

    @property
    def cache_bytes(self) -> int:
        return max(self.available_bytes - self.fixed_bytes, 0)

    @property
    def cache_tokens(self) -> int | None:
        """In whole pages, as the engine logs it. None where no layer keeps tokens."""
        page, token_bytes = self.shape.page_tokens, self.shape.token_bytes
        return self.cache_bytes // (token_bytes * page) * page if token_bytes else None

    def most_requests(self, tokens: int) -> int:
        return self.cache_bytes // max(self.shape.request_bytes(tokens), 1)

    def longest_request(self, at_most: int) -> int:
        """The most tokens of which the cache holds one request."""
        lengths = range(1, at_most + 1)
        return bisect_left(lengths, True, key=lambda tokens: not self.most_requests(tokens))


def _cache_shape(deployment: Deployment, stage: Stage) -> CacheShape:
    sizes: dict[int, float] = defaultdict(float)
    for block, count in stage.items():
        for each in (each for each in block.lookbacks if each.keeps):
            features = count * each.kv_heads * each.entry_size / each.stride
            sizes[each.window or 0] += features * deployment.cache_item_bytes
    state = sum(block.state_size * count for block, count in stage.items())
    return CacheShape(
        page_tokens=deployment.settings.page_tokens,
        growing_bytes=sizes.pop(0, 0),
        windows=tuple(sizes.items()),
        state_bytes=state * deployment.state_item_bytes,
    )


def weight_bytes(stage: Stage, item_bytes: int) -> int:
    return math.ceil(sum(block.weight_bytes(item_bytes) * n for block, n in stage.items()))


def _activation_bytes(deployment: Deployment) -> int:
    """The peak of a full step: in its widest block, or in sampling from fp32 logits."""
    model, settings = deployment.model, deployment.settings
    blocks = (block for stage in deployment.stages for block in stage if block.kind != "head")
    widest = max(inner_features(block) + last_features(block) for block in blocks)
    features = widest + _STREAM_COPIES * model.width
    logits = min(settings.max_requests, settings.step_tokens) * model.vocabulary
    item_bytes = deployment.item_bytes
    return round(max(settings.step_tokens * features * item_bytes, logits * (item_bytes + 4)))


def account(deployment: Deployment) -> Account:
    layout, hardware, stages = deployment.layout, deployment.hardware, deployment.stages
    groups = sum(size > 1 for size in (layout.tp, layout.pp, layout.expert_replicas))
    shapes = (_cache_shape(deployment, stage) for stage in stages)
    return Account(
        budget_bytes=int(usable_bytes(hardware.chip) * deployment.settings.memory_utilization),
        free_bytes=hardware.free_bytes,
        weight_bytes=max(weight_bytes(stage, deployment.item_bytes) for stage in stages),
        activation_bytes=_activation_bytes(deployment),
        reserved_bytes=round(deployment.overheads.reserved_bytes) + groups * GROUP_BUFFER_BYTES,
        shape=max(shapes, key=lambda shape: shape.request_bytes(deployment.max_tokens)),
    )
