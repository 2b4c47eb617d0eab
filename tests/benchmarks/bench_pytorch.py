"""The simulated torch_npu, over the same code on plain CPU PyTorch."""

import copy
import subprocess
import sys
from importlib.util import find_spec

from npucli.faces.environment import MODULES_FOLDER
from tests.benchmarks.harness import NPU, Figure, medians, peak_megabytes
from tests.faces.pytorch.conftest import SCRIPTS


def compare(name, model, work, target, rounds):
    """`work` is given the model on one device, and gives what is to be timed."""
    cpu, npu = medians(work(model, "cpu"), work(copy.deepcopy(model).npu(), "npu"), rounds=rounds)
    return Figure(name, npu / cpu, target, f"{npu * 1e3:.3g} ms / CPU {cpu * 1e3:.3g} ms")


def training(torch, **inputs):
    def work(model, device):
        optimizer = torch.optim.AdamW(model.train().parameters())

        def step():
            loss = model(**{name: each.to(device) for name, each in inputs.items()}).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            loss.item()

        return step

    return work


def measure(folder):
    if not find_spec("transformers"):
        print("No figures for PyTorch. Run `source .ci/steps/pytorch.sh`.")
        return
    subprocess.run([NPU, "init", "--yes"], check=True, capture_output=True)
    sys.path.insert(0, MODULES_FOLDER)
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    gpt2 = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    tokens = torch.randint(1000, (2, 64))

    def generating(model, device):
        prompt, lengths = tokens[:1, :8].to(device), {"min_new_tokens": 32, "max_new_tokens": 32}
        return lambda: model.generate(prompt, **lengths).tolist()

    yield compare("generate: distilgpt2, 32 tokens", gpt2, generating, 2, 5)
    work = training(torch, input_ids=tokens, labels=tokens)
    yield compare("a training step: distilgpt2, 2 x 64 tokens", gpt2, work, 1.3, 5)
    resnet = transformers.ResNetForImageClassification(transformers.ResNetConfig())
    work = training(torch, pixel_values=torch.rand(4, 3, 224, 224), labels=torch.arange(4) % 2)
    yield compare("a training step: ResNet-50, 4 images", resnet, work, 1.3, 5)

    # Here the arithmetic is next to nothing, and the cost of each operator's bookkeeping shows.
    config = transformers.GPT2Config(n_layer=4, n_embd=128, n_head=4, vocab_size=1000)
    tiny = transformers.GPT2LMHeadModel(config).eval()
    yield compare("generate: a GPT of 1 M parameters", tiny, generating, 2, 5)
    work = training(torch, input_ids=tokens, labels=tokens)
    yield compare("a training step: the same", tiny, work, 1.3, 5)
    sizing = [NPU, "profile", "--no-values", "--no-history", SCRIPTS / "llama_step.py"]
    yield Figure("a step of a 7 B Llama without values", peak_megabytes(sizing), 1000, "MB")
