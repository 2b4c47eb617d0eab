"""Unmodified transformers on a small real model, against the same code on the CPU."""

import pytest

pytestmark = pytest.mark.external
MODEL = "distilbert/distilgpt2"


@pytest.fixture
def load(torch):
    transformers = pytest.importorskip("transformers")
    # It may have been asked before there was a torch_npu.
    transformers.utils.is_torch_npu_available.cache_clear()
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    except OSError as error:
        pytest.skip(f"cannot download {MODEL}: {error}")
    return lambda: (tokenizer, transformers.AutoModelForCausalLM.from_pretrained(MODEL))


@pytest.mark.parametrize("options", [{}, {"do_sample": True, "top_p": 0.9}, {"num_beams": 2}])
def test_generate_gives_the_tokens_of_the_cpu(torch, load, options):
    (tokenizer, model), tokens = load(), []
    for device in "cpu", "npu":
        torch.manual_seed(0)
        prompt = tokenizer("The chip is", return_tensors="pt").to(device)
        tokens.append(model.to(device).generate(**prompt, max_new_tokens=8, **options).tolist())
    assert tokens[0] == tokens[1]


def test_trainer_with_lora_gives_the_losses_of_the_cpu(torch, load, tmp_path):
    peft = pytest.importorskip("peft")
    from accelerate.state import AcceleratorState
    from transformers import Trainer, TrainingArguments

    def losses(device):
        AcceleratorState._reset_state(reset_partial_state=True)
        torch.manual_seed(0)
        tokenizer, model = load()
        rows = [tokenizer(f"Card {n} is too hot")["input_ids"] for n in range(6)]
        settings = {"per_device_train_batch_size": 2, "learning_rate": 0.01, "logging_steps": 1}
        trainer = Trainer(
            peft.get_peft_model(model, peft.LoraConfig("CAUSAL_LM", fan_in_fan_out=True)),
            TrainingArguments(tmp_path, max_steps=3, use_cpu=device == "cpu", **settings),
            train_dataset=[{"input_ids": row, "labels": row} for row in rows],
        )
        trainer.train()
        assert trainer.model.device.type == device
        return [entry["loss"] for entry in trainer.state.log_history[:3]]

    assert losses("npu") == pytest.approx(losses("cpu"), rel=1e-4)
