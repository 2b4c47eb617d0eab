"""Values: PyTorch's own samples against the CPU, and fused operators against their formulas."""

import math
import warnings

import pytest

pytestmark = pytest.mark.external


def agrees(torch, operator):
    from torch.utils._pytree import tree_map_only

    dtype = next(t for t in (torch.float32, torch.int64, *operator.dtypes) if t in operator.dtypes)
    samples = list(zip(range(4), operator.sample_inputs("cpu", dtype), strict=False))
    for _, sample in samples[::3]:
        given = sample.input, sample.args, sample.kwargs
        first, args, kwargs = tree_map_only(torch.Tensor, lambda t: t.npu(), given)
        kwargs |= {"device": "npu"} if "device" in kwargs else {}
        torch.manual_seed(0)
        expected = operator(sample.input, *sample.args, **sample.kwargs)
        torch.manual_seed(0)
        found = operator(first, *args, **kwargs)
        if "empty" not in operator.name:
            loose = {"equal_nan": True, "check_device": False, "check_dtype": False}
            torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4, **loose)


def test_opinfo_agrees_with_the_cpu(torch):
    pytest.importorskip("expecttest")
    with torch.backends.__allow_nonbracketed_mutation():
        from torch.testing._internal.common_methods_invocations import op_db

    operators, failed = [operator for operator in op_db if operator.dtypes], {}
    for operator in operators:
        try:
            with warnings.catch_warnings(action="ignore"):
                agrees(torch, operator)
        except Exception as error:
            failed[operator.full_name] = repr(error)[:200]
    print(f"{len(operators) - len(failed)} of {len(operators)} agree", *failed.items(), sep="\n")
    assert len(failed) <= 0.02 * len(operators)


def assert_same(torch, fused, formula, *shapes):
    """In values and in gradients."""
    results, inputs = [], [torch.randn(shape) for shape in shapes]
    for function, device in (fused, "npu"), (formula, "cpu"):
        leaves = [each.detach().to(device).requires_grad_() for each in inputs]
        result = function(*leaves)
        results.append([result, *torch.autograd.grad(result.square().sum(), leaves)])
    torch.testing.assert_close(*results, check_device=False, rtol=1e-4, atol=1e-4)


def test_the_fused_operators_of_a_llama(torch, torch_npu):
    functional = torch.nn.functional
    assert_same(
        torch,
        lambda x, gamma: torch_npu.npu_rms_norm(x, gamma, epsilon=1e-5)[0],
        lambda x, gamma: functional.rms_norm(x, [8], gamma, 1e-5),
        (2, 3, 8),
        (8,),
    )
    assert_same(torch, torch_npu.npu_swiglu, lambda x: functional.silu(x[:, :4]) * x[:, 4:], (3, 8))
    assert_same(
        torch,
        torch.ops.npu.npu_rotary_mul,
        lambda x, cos, sin: x * cos + torch.cat([-x[..., 4:], x[..., :4]], -1) * sin,
        (2, 2, 3, 8),
        *[(1, 1, 3, 8)] * 2,
    )


@pytest.mark.parametrize("mode", [0, 2, 3])
@pytest.mark.parametrize("layout", ["BNSD", "BSND", "BSH", "SBH", "TND"])
def test_causal_attention_with_grouped_heads(torch, torch_npu, layout, mode):
    arrange = {
        "BNSD": lambda t: t,
        "BSND": lambda t: t.transpose(1, 2),
        "BSH": lambda t: t.transpose(1, 2).flatten(2),
        "SBH": lambda t: t.permute(2, 0, 1, 3).flatten(2),
        "TND": lambda t: t.transpose(1, 2).flatten(0, 1),
    }[layout]
    side = 2048 if mode else 5
    options = {"atten_mask": torch.ones(side, side, dtype=torch.bool).triu(1).npu()}
    options |= {"actual_seq_qlen": [5, 10], "actual_seq_kvlen": [5, 10]} if layout == "TND" else {}
    sdpa = torch.nn.functional.scaled_dot_product_attention
    assert_same(
        torch,
        lambda *qkv: torch_npu.npu_fusion_attention(
            *map(arrange, qkv), 4, layout, scale=1 / math.sqrt(8), sparse_mode=mode, **options
        )[0],
        lambda *qkv: arrange(sdpa(*qkv, is_causal=True, enable_gqa=True)),
        (2, 4, 5, 8),
        *[(2, 2, 5, 8)] * 2,
    )


def test_experts_by_permuting_and_a_grouped_product(torch, torch_npu):
    chosen = torch.tensor([[0, 2], [1, 0], [2, 1], [0, 1]])

    def fused(x, weights, shares):
        tokens, places = torch_npu.npu_moe_token_permute(x, chosen.npu())
        options = {"group_list": chosen.flatten().bincount().npu(), "group_list_type": 1}
        [y] = torch_npu.npu_grouped_matmul([tokens], [weights], split_item=2, **options)
        return torch_npu.npu_moe_token_unpermute(y, places, probs=shares)

    def formula(x, weights, shares):
        return torch.einsum("th,tkho,tk->to", x, weights[chosen], shares)

    assert_same(torch, fused, formula, (4, 6), (3, 6, 5), (4, 2))


def test_inference_attention_sees_only_the_keys_that_each_sequence_has(torch, torch_npu):
    q, k, v = torch.randn(2, 4, 1, 8), torch.randn(2, 2, 6, 8), torch.randn(2, 2, 6, 8)
    options = {"num_heads": 4, "num_key_value_heads": 2, "input_layout": "BNSD", "scale": 0.3}
    found, _ = torch_npu.npu_fused_infer_attention_score(
        q.npu(), k.npu(), v.npu(), actual_seq_lengths_kv=[3, 6], **options
    )
    seen = torch.arange(6) < torch.tensor([3, 6]).view(2, 1, 1, 1)
    sdpa = torch.nn.functional.scaled_dot_product_attention
    torch.testing.assert_close(found.cpu(), sdpa(q, k, v, seen, scale=0.3, enable_gqa=True))


def test_a_product_in_int8_is_near_the_exact_one(torch, torch_npu):
    x, weight = torch.randn(4, 64), torch.randn(8, 64)
    (rows, row_scales), (columns, scales) = map(
        torch_npu.npu_dynamic_quant, (x.npu(), weight.npu())
    )
    found = torch_npu.npu_quant_matmul(
        rows, columns.T, scales, pertoken_scale=row_scales, output_dtype=torch.float16
    )
    assert (rows.dtype, rows.abs().amax(1).tolist()) == (torch.int8, [127] * 4)
    torch.testing.assert_close(found.cpu().float(), x @ weight.T, rtol=0, atol=0.3)
