"""A torch.nn.Module goes into the compiler."""

import numpy as np
import pytest

import npucli

pytestmark = pytest.mark.external


def run(graph, inputs):
    with npucli.Context(chip="910B3") as context:
        return npucli.Executor(npucli.compile(graph, precision="fp32"), context).run(inputs)


def test_a_module_runs_as_in_evaluation_and_keeps_its_mode(torch, tmp_path):
    def network():
        nn = torch.nn
        return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.ReLU())

    trained, model, x = network(), network(), torch.randn(2, 3, 8, 8)
    trained(x)
    torch.save(trained.state_dict(), tmp_path / "weights.pt")
    model[1].eval()
    graph = npucli.load_graph(model, x, checkpoint=tmp_path / "weights.pt")
    assert [part.training for part in model] == [True, False, True, True]
    np.testing.assert_allclose(run(graph, x.numpy()), trained.eval()(x).detach(), atol=1e-5)


def test_a_transformer_layer_runs(torch):
    layer, x = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), torch.randn(2, 5, 8)
    ours = run(npucli.load_graph(layer, (x,)), x.numpy())
    np.testing.assert_allclose(ours, layer.eval()(x).detach(), atol=1e-5)


def test_inputs_and_outputs_keep_their_names(torch):
    class Masked(torch.nn.Module):
        def forward(self, ids, scale=1, mask=None):
            return {"sum": (ids * mask).sum(1) * scale, "cache": None, "pair": (ids + 1, ids * 2)}

    given = {"mask": np.float32([[1, 0]]), "ids": np.float32([[3, 4]])}
    results = run(npucli.load_graph(Masked(), example_inputs=given | {"scale": 2}), given)
    wanted = {"sum": [6], "pair.0": [[4, 5]], "pair.1": [[6, 8]]}
    assert {name: value.tolist() for name, value in results.items()} == wanted


def test_a_module_that_cannot_be_exported_says_why(torch):
    with pytest.raises(npucli.NpuError, match="needs example inputs"):
        npucli.load_graph(torch.nn.Linear(3, 2))
    with pytest.raises(npucli.NpuError, match="shapes cannot be multiplied"):
        npucli.load_graph(torch.nn.Linear(3, 2), (torch.ones(1, 4),))
