"""Where the real models are, and inputs for them."""

import os
from pathlib import Path

import numpy as np

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
EXPORTS = Path(os.environ.get("NPU_TEST_MODELS") or _CACHE / "npucli-tests" / "models")
_ON_THE_HUB = {"minilm": "onnx/model.onnx", "minilm-int8": "onnx/model_quantized.onnx"}


class Unavailable(Exception):
    pass


def model_path(name):
    if name in _ON_THE_HUB:
        from huggingface_hub import hf_hub_download

        try:
            return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", _ON_THE_HUB[name]))
        except Exception as error:  # The client's errors for no network share no base.
            raise Unavailable(f"cannot download Xenova/all-MiniLM-L6-v2: {error}") from error
    if not (path := EXPORTS / f"{name}.onnx").exists():
        raise Unavailable(f"needs {path}, which `source .ci/steps/models.sh` exports")
    return path


SMOLLM2_CACHES = {
    f"past_key_values.{layer}.{kind}": (3, 64) for layer in range(30) for kind in ("key", "value")
}


def inputs_for(name):
    """Batch 1. A text has 128 tokens, of which the last 28 are padding."""
    random = np.random.default_rng(0)
    if name in ("resnet50", "vit-base"):
        return {"pixel_values": random.standard_normal((1, 3, 224, 224), dtype=np.float32)}
    text = {
        "input_ids": random.integers(1000, 20_000, (1, 128)),
        "attention_mask": np.array([[1] * 100 + [0] * 28]),
    }
    types = {"token_type_ids": np.zeros((1, 128), np.int64)}
    return text | types if name in _ON_THE_HUB else text
