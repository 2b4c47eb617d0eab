"""What a reader should know before trusting a language model's sizes and simulated times."""

from collections.abc import Iterator

from npucli.catalog.architectures import Architecture
from npucli.llm.hardware import Hardware
from npucli.llm.layout import Layout

# The families of chips on which whole language models were measured.
_MEASURED_FAMILIES = ("A2", "A3")


def notes(
    model: Architecture, hardware: Hardware, layout: Layout, *, is_timed: bool = True
) -> Iterator[str]:
    chip, blocks = hardware.chip, set(model.blocks())
    yield from filter(None, (chip.note, *model.notes))
    if not is_timed:
        return
    if chip.family not in _MEASURED_FAMILIES:
        yield f"No language model was measured on a {chip.name}, so its times are rough."
    storages = {m.storage for block in blocks for m in block.matrices if m.storage}
    if floats := sorted({each.name for each in storages if "f" in each.name}):
        yield (
            f"A {chip.name} cannot multiply {' or '.join(floats)}. The weights are taken to be "
            "unpacked as they are read; a real engine may want them converted to w8a8 or w4a8."
        )
    unmeasured = {
        "recurrent layers": any(block.state_size for block in blocks),
        "sparse attention": any(each.picks for block in blocks for each in block.lookbacks),
        "experts across replicas": layout.expert_replicas > 1,
    }
    if found := [name for name, is_used in unmeasured.items() if is_used]:
        yield f"No measurement stands behind the time of {' or '.join(found)}."


def serving_notes(model: Architecture, *, is_loaded: bool) -> Iterator[str]:
    """Where measurements disagree with us by far. tests/llm/test_accuracy.py holds these true."""
    if model.experts:
        yield "With experts, measured first tokens took about 2 to 3 times as long as ours."
    if is_loaded:
        yield (
            "Capacity depends on the engine's release. Ours was within 15% of a recent vllm-ascend "
            "in graph mode, and up to 3 times that of 0.9.1 in eager mode. Measure before you buy."
        )
