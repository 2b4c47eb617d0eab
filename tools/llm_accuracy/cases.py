"""The rows of serving.csv and training.csv, each as a question that `npu llm` answers."""

import csv
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from npucli.catalog.architectures import Architecture, describe
from npucli.catalog.chips import load_chip
from npucli.catalog.frameworks import ServingOverheads
from npucli.llm.hardware import Hardware
from npucli.llm.layout import Layout
from npucli.llm.serving.deployment import Deployment, Settings
from npucli.llm.serving.engine import Request
from npucli.llm.serving.load import Load, burst_us, simulate
from npucli.llm.serving.memory import account
from npucli.llm.serving.steps import StepCost
from npucli.llm.training.run import Recipe, Recompute, Run
from npucli.llm.training.step import step_time

Row = dict[str, str]
# Where a source names only the generation or the server.
_CHIPS = {
    **dict.fromkeys(("910B", "A2", "Atlas 800T A2"), "910B3"),
    **dict.fromkeys(("Atlas 900 A2 PODc", "Atlas 900 A2 PoDc"), "910B2"),
    "A3": "910_9392",
}
_COLUMNS = {
    "layers": "num_hidden_layers",
    "hidden": "hidden_size",
    "heads": "num_attention_heads",
    "kv_heads": "num_key_value_heads",
    "head_dim": "head_dim",
    "ffn": "intermediate_size",
    "vocab": "vocab_size",
    "experts": "num_experts",
    "experts_per_token": "num_experts_per_tok",
    "expert_ffn": "moe_intermediate_size",
}
# What models.csv leaves blank, by the start of a model's name, from the model's own config.
_KNOWN: dict[str, dict[str, Any]] = {
    "": {"vocab_size": 32000},
    "Aquila": {"vocab_size": 100008},
    "Baichuan-": {"vocab_size": 64000},
    "Bloom": {"model_type": "bloom", "vocab_size": 250880},
    "GPT3": {"model_type": "gpt2", "vocab_size": 50257, "n_positions": 2048},
    "Gemma": {"vocab_size": 256000},
    "InternLM": {"vocab_size": 103168},
    "Qwen-": {"vocab_size": 151936},
    "Mistral": {"model_type": "mistral", "sliding_window": 4096},
    "Mixtral": {"model_type": "mixtral"},
    "Kimi-K2": {"first_k_dense_replace": 1, "expert_dtype": "int4"},
}
_SATURATED = "throughput when saturated"
_RECOMPUTE: dict[str, Recompute] = {"no": "none", "selective": "selective", "yes": "full"}
# The MindFormers rows give no global batch. This is so many micro-batches for each stage.
_MICRO_BATCHES_PER_STAGE = 16


@dataclass(frozen=True)
class Case:
    # The kind of figure, the model that is left out with it, and where it was published.
    kind: str
    model: str
    source: str
    measured: float
    # Takes the overheads to try.
    predict: Callable[[Any], float]

    @property
    def is_fitted(self) -> bool:
        """A saturated engine's throughput hangs on settings that the sources do not give."""
        return self.kind != _SATURATED


def _rows(path: Path) -> list[Row]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@cache
def _model(folder: Path, name: str, quantization: str = "") -> Architecture:
    [row] = (row for row in _rows(folder / "models.csv") if row["model"] == name)
    fields: dict[str, Any] = {"model_type": "llama", "tie_word_embeddings": row["tied"] == "yes"}
    for start, known in _KNOWN.items():
        fields |= known if name.startswith(start) else {}
    fields |= {key: int(row[column]) for column, key in _COLUMNS.items() if row[column]}
    fields |= {"model_type": row["model_type"]} if row["model_type"] else {}
    return describe(fields, name, name, quantization.lower() or None)


@cache
def _hardware(name: str) -> Hardware:
    return Hardware.of_chip(load_chip(_CHIPS.get(name, name)))


class _Question(NamedTuple):
    """What a row of serving.csv asks. Many rows ask the same."""

    model: str
    quantisation: str
    chip: str
    chips: str
    mode: str
    memory_utilisation: str
    load: str
    input_tokens: str
    output_tokens: str
    concurrency: str
    request_rate: str
    requests: str


@lru_cache(1024)
def _answer(folder: Path, asked: _Question, overheads: ServingOverheads) -> dict[str, float]:
    """By the columns of serving.csv."""
    # A step that was timed alone ran as a graph.
    is_graph = asked.mode == "graph" or asked.load.endswith("_step")
    settings = Settings(
        engine_mode="graph" if is_graph else "eager",
        memory_utilization=float(asked.memory_utilisation or 0.9),
    )
    model, layout = _model(folder, asked.model, asked.quantisation), Layout(int(asked.chips))
    deployment = Deployment(model, _hardware(asked.chip), layout, settings, overheads)
    memory = account(deployment)
    if not asked.load:
        return {"kv_cache_tokens": memory.cache_tokens or 0}
    cost, clients = StepCost(deployment), int(asked.concurrency or 0)
    request = Request(int(asked.input_tokens), int(asked.output_tokens))
    if asked.load in ("static_batch", "prefill_step"):
        return {"batch_latency_ms": burst_us(cost, memory, [request] * clients) / 1e3}
    if asked.load == "decode_step":
        attention_us = clients * cost.generating_us(request.prompt_tokens)
        return {"tpot_ms": cost.step_us(clients, clients, attention_us) / 1e3}
    # Clients who wait for each answer repeat the same round, so a few rounds say it all.
    requests = [request] * (3 * clients or int(asked.requests))
    rate = None if clients else float(asked.request_rate)
    outcome = simulate(cost, memory, Load(requests, rate, clients or None))
    assert outcome.tpot_ms
    return {
        "ttft_ms": outcome.ttft_ms.mean,
        "tpot_ms": outcome.tpot_ms.mean,
        "output_tokens_per_s": outcome.output_tokens_per_s,
    }


def _serving_figure(folder: Path, asked: _Question, column: str, overheads: Any) -> float:
    return _answer(folder, asked, overheads)[column]


def _figures(row: Row) -> Iterator[tuple[str, str]]:
    """The kinds of figure that a row is scored on, and their columns."""
    several, load = row["chips"] != "1", row["load"]
    if load == "static_batch":
        yield f"static batch, {row['mode']} mode", "batch_latency_ms"
    elif load == "prefill_step":
        yield "prompts on several chips", "batch_latency_ms"
    elif load == "burst" or row["kind"] == "ci_baseline":
        yield _SATURATED, "output_tokens_per_s"
    elif row["tpot_ms"]:
        one_chip = "under a rate" if load == "open_loop" else "at a concurrency"
        yield f"time per token {'on several chips' if several else one_chip}", "tpot_ms"
        if row["ttft_ms"]:
            yield "time to the first token", "ttft_ms"


def serving_cases(folder: Path) -> Iterator[Case]:
    """Other engines, speculative decoding and sparse weights are not simulated, so not scored."""
    for row in _rows(folder / "serving.csv"):
        is_vllm = row["engine"].startswith("vllm") or not row["engine"]
        if not is_vllm or row["speculative"] or not row["chip"] or row["quantisation"] == "W8A8SC":
            continue
        asked = _Question(*(row[column] for column in _Question._fields))
        for kind, column in _figures(row):
            predict = partial(_serving_figure, folder, asked, column)
            yield Case(kind, row["model"], row["source"], float(row[column]), predict)


def memory_cases(folder: Path) -> Iterator[Case]:
    """All are of one model from one source, so the workload stands in for both."""
    for row in (row for row in _rows(folder / "serving.csv") if row["kv_cache_tokens"]):
        asked = _Question(*(row[column] for column in _Question._fields))._replace(load="")
        predict = partial(_serving_figure, folder, asked, "kv_cache_tokens")
        workload = row["load"] or row["kind"]
        yield Case("cache tokens", workload, workload, float(row["kv_cache_tokens"]), predict)


def _training_figure(run: Run, overheads: Any) -> float:
    tokens = run.recipe.global_batch * run.recipe.sequence / run.layout.devices
    return tokens / step_time(replace(run, overheads=overheads)).total_ms * 1e3


def training_cases(folder: Path) -> Iterator[Case]:
    """Rows that give no layout are left out."""
    for row in (row for row in _rows(folder / "training.csv") if row["tp"]):
        chips, tp, pp, micro = (int(row[key]) for key in ("chips", "tp", "pp", "micro_batch"))
        # A script for more chips than were measured must have had fewer stages.
        pp = min(pp, chips // tp)
        layout = Layout(tp, pp, chips // tp // pp)
        usual = micro * layout.dp * (_MICRO_BATCHES_PER_STAGE * pp if pp > 1 else 1)
        recipe = Recipe(
            sequence=int(row["sequence"]),
            micro_batch=micro,
            global_batch=int(row["global_batch"] or usual),
            recompute=_RECOMPUTE[row["recompute"]],
        )
        model = _model(folder, row["model"])
        predict = partial(_training_figure, Run(model, _hardware(row["server"]), layout, recipe))
        # Both sources have some of the same models, under other spellings.
        name = re.sub(r"mindformers/|[-_]", "", row["model"].lower())
        measured = float(row["tokens_per_s_per_chip"])
        yield Case("training throughput", name, row["source"], measured, predict)
