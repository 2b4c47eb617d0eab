"""Whether a training run fits, and how fast it goes."""

from collections.abc import Iterator
from dataclasses import replace

from msgspec import Struct, structs

from npucli.llm.evidence import notes
from npucli.llm.layout import Layout
from npucli.llm.training.memory import TrainingMemory, training_memory
from npucli.llm.training.run import Recipe, Run
from npucli.llm.training.step import StepTime, step_time
from npucli.profiler.datasheet import peak_tflops
from npucli.units import GIB


class Training(Struct, frozen=True, kw_only=True):
    model: str
    parameters: int
    trained_parameters: int
    chip: str
    device_count: int
    layout: Layout
    recipe: Recipe
    fits: bool
    # If it does not fit: the mildest options with which it would, on the same layout.
    fits_with: str | None
    # Simulated.
    step_ms: float
    tokens_per_s: float
    tokens_per_s_per_device: float
    # The arithmetic that the model needs, without recomputation, over the cubes' peak.
    mfu: float
    # An all-reduce of so much among all the devices takes as long as the step's exchanges.
    exchange_bytes: int
    memory: TrainingMemory
    time: StepTime
    notes: tuple[str, ...]


def _flops_per_token(run: Run) -> float:
    blocks, length = list(run.model.blocks()), run.recipe.sequence
    products = sum(m.inputs * m.outputs * m.used for block in blocks for m in block.matrices)
    pairs = sum(
        e.heads * e.pair_size * e.pairs(length) for block in blocks for e in block.lookbacks
    )
    # Two for a multiply-add, and two more for each gradient: frozen weights get none.
    return (4 if run.recipe.lora else 6) * products + 6 * pairs / length


def _exchange_bytes(run: Run, time: StepTime) -> int:
    gibibyte_us = run.hardware.collective_us("all_reduce", GIB, run.layout.devices)
    exchanges_us = (time.tensor_parallel_ms + time.data_parallel_ms) * 1e3
    return round(GIB * exchanges_us / gibibyte_us) if exchanges_us else 0


def _thriftier(recipe: Recipe) -> Iterator[tuple[str, Recipe]]:
    """Ever more sparing recipes, each with the options that lead to it."""
    changes: dict[str, int | str] = {}
    for name, value, helps in (
        ("micro_batch", 1, recipe.micro_batch > 1),
        ("zero", 1, recipe.zero < 1),
        ("recompute", "selective", recipe.recompute == "none"),
        ("recompute", "full", recipe.recompute != "full"),
        ("zero", 2, recipe.zero < 2),
        ("zero", 3, recipe.zero < 3),
    ):
        if helps:
            changes[name] = value
            options = " ".join(f"--{key.replace('_', '-')} {each}" for key, each in changes.items())
            yield options, structs.replace(recipe, **changes)


def _fits(run: Run) -> bool:
    return training_memory(run).needed_bytes <= run.hardware.free_bytes


def estimate_training(run: Run) -> Training:
    model, layout, recipe, chip = run.model, run.layout, run.recipe, run.hardware.chip
    time, fits = step_time(run), _fits(run)
    tokens_per_s = recipe.global_batch * recipe.sequence / time.total_ms * 1e3
    remedies = (how for how, tried in _thriftier(recipe) if _fits(replace(run, recipe=tried)))
    unmeasured = ["No measurement stands behind the time of LoRA."] if recipe.lora else []
    return Training(
        model=model.name,
        parameters=model.parameters,
        trained_parameters=sum(map(run.trained, model.blocks())),
        chip=chip.name,
        device_count=layout.devices,
        layout=layout,
        recipe=recipe,
        fits=fits,
        fits_with=None if fits else next(remedies, None),
        step_ms=time.total_ms,
        tokens_per_s=tokens_per_s,
        tokens_per_s_per_device=tokens_per_s / layout.devices,
        mfu=tokens_per_s / layout.devices * _flops_per_token(run) / peak_tflops(chip) / 1e12,
        exchange_bytes=_exchange_bytes(run, time),
        memory=training_memory(run),
        time=time,
        notes=(*notes(model, run.hardware, layout), *unmeasured),
    )
