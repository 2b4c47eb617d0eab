"""What public scripts do. Each recipe runs on the CPU and on a device, and must agree."""

import io

import pytest

pytestmark = [pytest.mark.external, pytest.mark.filterwarnings("ignore")]
RECIPES = []


def recipe(function):
    RECIPES.append(function)
    return function


def convolutions(nn):
    first = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(True), nn.Conv2d(8, 8, 3, groups=8)]
    return nn.Sequential(*first, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4))


@recipe
def each_optimizer(torch, device):
    for name in ("SGD", "Adam", "AdamW", "Adagrad"):
        for way in ("foreach", "fused"):
            model = torch.nn.Linear(4, 3).to(device)
            optimizer = getattr(torch.optim, name)(model.parameters(), 0.1, **{way: True})
            for _ in range(2):
                model(torch.randn(2, 4).to(device)).square().sum().backward()
                optimizer.step()
            yield model.weight


@recipe
def classes_as_int32(torch, device):
    """Only a device takes them, as Ascend's porting guide has scripts give them."""
    for shape in (6,), (2, 3, 3):
        x = torch.randn(shape[0], 4, *shape[1:]).to(device).requires_grad_()
        target = torch.randint(4, shape).to(device, torch.int64 if x.is_cpu else torch.int32)
        (loss := torch.nn.functional.cross_entropy(x, target, label_smoothing=0.1)).backward()
        yield from (loss, x.grad)


@recipe
def packed_sequences(torch, device):
    rnn = torch.nn.utils.rnn
    for kind in (torch.nn.LSTM, torch.nn.GRU, torch.nn.RNN):
        model = kind(4, 5, 2, bidirectional=True, dropout=0.1).to(device)
        x = torch.randn(6, 3, 4).to(device).requires_grad_()
        packed = rnn.pack_padded_sequence(x, [3, 6, 2], enforce_sorted=False)
        (y := rnn.pad_packed_sequence(model(packed)[0])[0]).sum().backward()
        yield y, x.grad


@recipe
def an_encoder_on_a_padded_batch(torch, device):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 2).to(device).eval()
    padding = (torch.arange(5) >= torch.tensor([[3], [5]])).to(device)
    with torch.inference_mode():
        yield model(torch.randn(2, 5, 8).to(device), src_key_padding_mask=padding)[~padding]


@recipe
def a_gradient_penalty(torch, device):
    model, x = convolutions(torch.nn).to(device), torch.randn(2, 3, 8, 8).to(device)
    [slope] = torch.autograd.grad(model(x.requires_grad_()).square().sum(), x, create_graph=True)
    (slope.norm() - 1).square().backward()
    yield model[0].weight.grad


@recipe
def a_traced_model_on_new_input(torch, device):
    model = convolutions(torch.nn).to(device).eval()
    first, second = torch.randn(2, 2, 3, 8, 8).to(device)
    torch.jit.save(torch.jit.trace(model, first), file := io.BytesIO())
    yield torch.jit.load(io.BytesIO(file.getvalue()), map_location=device)(second)


@recipe
def a_compiled_function_with_a_break(torch, device):
    def function(x):
        chosen = x[x > 0].cpu().to(device)
        return torch.nn.functional.scaled_dot_product_attention(x, x, x) * chosen.sum().item()

    backend = "inductor" if device == "npu" else "eager"
    yield torch.compile(function, backend=backend)(torch.randn(2, 3, 4).to(device))


@recipe
def checkpoints_with_map_location(torch, device):
    torch.save(torch.randn(3).to(device), file := io.BytesIO())
    for where in (None, device, torch.device(device), {f"{device}:0": "cpu"}):
        yield torch.load(io.BytesIO(file.getvalue()), map_location=where)


@recipe
def a_mixture_of_experts(torch, device):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "moe_intermediate_size": 16, "vocab_size": 99, "num_experts": 8}
    config = transformers.Qwen3MoeConfig(num_hidden_layers=1, num_attention_heads=4, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config).to(device)
    yield model.generate(torch.randint(99, (2, 6)).to(device), max_new_tokens=3)


@pytest.mark.parametrize("run", RECIPES, ids=lambda run: run.__name__)
def test_the_device_agrees_with_the_cpu(torch, run):
    results = []
    for device in "npu", "cpu":
        torch.manual_seed(0)
        results.append(list(run(torch, device)))
    torch.testing.assert_close(*results, check_device=False, rtol=1e-3, atol=1e-4)


def test_half_precision_works_where_the_cpu_has_no_kernel_for_it(torch):
    x = torch.randn(2, 3, 4).half()
    found = torch.cdist(x.npu(), x.npu())
    torch.testing.assert_close(found.cpu(), torch.cdist(x.float(), x.float()).half())


def test_only_indices_may_stay_on_the_cpu(torch):
    x, indices = torch.arange(4.0), torch.tensor([1, 2])
    assert x.npu()[indices].tolist() == [1, 2]
    with pytest.raises(RuntimeError, match="same device"):
        x[indices.npu()]
    with pytest.raises(RuntimeError, match="same device"):
        x.npu()[indices] = x[:2]


def test_what_is_not_simulated_says_so(torch, torch_npu):
    for attempt in (
        lambda: torch.eye(2).to_sparse().npu(),
        lambda: torch.eye(2).npu().to_sparse(),
        lambda: torch.npu.NPUGraph,
        lambda: torch_npu.utils.FlopsCounter,
    ):
        with pytest.raises((NotImplementedError, AttributeError), match="not simulated"):
            attempt()


@pytest.mark.npu_server("910b4")
def test_a_script_can_ask_for_its_chip(torch_npu):
    from torch_npu.npu.utils import get_soc_version

    assert get_soc_version() == torch_npu._C._npu_get_soc_version() == 224
