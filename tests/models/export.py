"""Export real models to ONNX: `python export.py FOLDER [NAME...]`, with torch and transformers."""

import sys
from pathlib import Path

import torch
import transformers

IMAGE = {"pixel_values": torch.zeros(1, 3, 224, 224)}
TEXT = {
    "input_ids": torch.ones(1, 128, dtype=torch.int64),
    "attention_mask": torch.tensor([[1] * 100 + [0] * 28]),
}
MODELS = {
    "resnet50": ("microsoft/resnet-50", "AutoModelForImageClassification", IMAGE),
    "bert-base": ("google-bert/bert-base-uncased", "AutoModel", TEXT),
    "gpt2": ("openai-community/gpt2", "AutoModel", TEXT),
    "vit-base": ("google/vit-base-patch16-224", "AutoModelForImageClassification", IMAGE),
    "t5-encoder": ("google-t5/t5-small", "T5EncoderModel", TEXT),
    "distilbert": ("distilbert/distilbert-base-uncased", "AutoModel", TEXT),
}
# PyTorch's two exporters write different graphs. This model goes through the newer one.
BY_DYNAMO = "distilbert"
# One step of generation, with the inputs and outputs that Optimum's exports have.
DECODERS = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct"}


class FirstOutput(torch.nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


class WithPast(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, position_ids, *past):
        cache = transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
        result = self.model(input_ids, attention_mask, position_ids, cache, use_cache=True)
        return result.logits, *(t for layer in cache.layers for t in (layer.keys, layer.values))


def export_encoder(name, path):
    source, kind, inputs = MODELS[name]
    model = getattr(transformers, kind).from_pretrained(source)
    model.config.use_cache = False
    axes = {0: "batch", 1: "sequence"} if inputs is TEXT else {0: "batch"}
    exporter = {"dynamo": False, "opset_version": 17, "dynamic_axes": dict.fromkeys(inputs, axes)}
    if name == BY_DYNAMO:
        lengths = tuple({1: torch.export.Dim.AUTO} for _ in inputs)
        exporter = {"dynamo": True, "external_data": False, "dynamic_shapes": (lengths,)}
    torch.onnx.export(
        FirstOutput(model, list(inputs)).eval(),
        tuple(inputs.values()),
        str(path),
        input_names=list(inputs),
        output_names=["output"],
        **exporter,
    )


def export_decoder(model, path, **exporter):
    config, new, old = model.config, 3, 5
    caches = [f"{n}.{kind}" for n in range(config.num_hidden_layers) for kind in ("key", "value")]
    lengths = dict.fromkeys(("input_ids", "attention_mask", "position_ids"), "sequence_length")
    lengths["attention_mask"] = "past_sequence_length + sequence_length"
    axes = {name: {0: "batch_size", 1: length} for name, length in lengths.items()}
    axes |= {f"past_key_values.{c}": {0: "batch_size", 2: "past_sequence_length"} for c in caches}
    example = (
        torch.ones(2, new, dtype=torch.int64),
        torch.ones(2, old + new, dtype=torch.int64),
        torch.arange(old, old + new).repeat(2, 1),
        *(torch.zeros(2, config.num_key_value_heads, old, config.head_dim) for _ in caches),
    )
    torch.onnx.export(
        WithPast(model).eval(),
        example,
        str(path),
        input_names=list(axes),
        output_names=["logits", *(f"present.{cache}" for cache in caches)],
        dynamic_axes=axes,
        **{"dynamo": False, "opset_version": 17, **exporter},
    )


def export(name, path):
    partial = path.with_suffix(".partial")
    if name in DECODERS:
        kind = transformers.AutoModelForCausalLM
        export_decoder(kind.from_pretrained(DECODERS[name], dtype=torch.float32), partial)
    else:
        export_encoder(name, partial)
    partial.rename(path)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:] or [*MODELS, *DECODERS]:
        if not (folder / f"{name}.onnx").exists():
            export(name, folder / f"{name}.onnx")
