"""What atc's options do to a model, seen through ais_bench."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.faces.ascendcl.network import FIXED, FP32, expected
from tests.graphs import normal
from tests.support import reference

PIXELS = np.random.default_rng(0).integers(0, 256, 1000, np.uint8)


def agree(ours, x, atol=1e-4):
    for result, wanted in zip(ours, expected(x), strict=True):
        np.testing.assert_allclose(result, wanted, atol=atol, rtol=1e-4)


@pytest.mark.parametrize(
    ("mode", "options", "shapes"),
    [
        ("static", "--input_shape=x:2,3,8,6", [(2, 3, 8, 6)]),
        ("dymbatch", "--input_shape=x:-1,3,8,8 --dynamic_batch_size=1,3", [(3, 3, 8, 8)]),
        ("dymhw", "--input_shape=x:1,3,-1,-1 --dynamic_image_size=4,6;8,8", [(1, 3, 4, 6)]),
        ("dymdims", "--input_shape=x:-1,3,-1,8 --dynamic_dims=1,4;2,6", [(2, 3, 6, 8)]),
        ("dymshape", "--input_shape_range=x:[1~2,3,2~9,8]", [(1, 3, 5, 8), (2, 3, 9, 8)]),
    ],
)
def test_each_mode_gives_onnxruntimes_results(atc, session, command, mode, options, shapes):
    atc(*options.split(), FP32)
    model = session(2, str(next(Path().glob("net*.om"))))
    assert [desc.name for desc in model.get_outputs()] == ["flat:0:y", "relu:0:map"]
    for shape in shapes:
        agree(model.infer([x := normal(*shape)], mode), x)
    with pytest.raises(RuntimeError, match=r"\[145\d+\]"):
        model.infer([normal(5, 3, 10, 8)], mode)
    assert len(model.summary().exec_time_list) == len(shapes)
    assert {buffer["device"] for buffer in command.json("mem list")["buffers"]} == {2}
    model.free_resource()
    assert command.json("mem list")["buffers"] == []


def test_npu_run_takes_what_acl_takes(atc, command):
    atc("--input_shape=x:-1,3,8,8", "--dynamic_batch_size=2,4", "--soc_version=Ascend910B1")
    for options, batch in {"": 2, "--batch 4": 4}.items():
        assert command.json(f"run net.om {options}")["outputs"][0]["shape"][0] == batch
    for verb in ("run", "profile"):
        assert "gears are: 2; 4" in command.fails(2, f"{verb} net.om --batch 3")["hint"]
    assert "--soc_version" in command.fails(2, "run net.om --chip 310P3")["hint"]
    atc("--input_shape=x:1~2,3,8,8", "--host_env_cpu=arm")
    assert "1~2" in command.fails(2, "run net_linux_arm.om --batch 3")["hint"]


def test_types_and_outputs_can_be_chosen(atc, session):
    atc(FIXED, "--input_fp16_nodes=x", "--out_nodes=pool:0;map", "--output_type=pool:0:FP16")
    model, x = session(0, "net.om"), normal(1, 3, 8, 8)
    pooled, mapped = model.infer([x.astype(np.float16)])
    assert (pooled.dtype, pooled.shape, mapped.dtype) == (np.float16, (1, 4, 1, 1), np.float32)
    agree([pooled.reshape(1, 4), mapped], x, atol=0.02)
    with pytest.raises(RuntimeError, match="384 bytes of float16"):
        model.infer([x])


def test_aipp_crops_swaps_and_normalises(atc, session):
    Path("aipp.cfg").write_text(
        """aipp_op {
            aipp_mode: static  # 静态
            input_format : RGB888_U8
            src_image_size_w: 12 src_image_size_h: 10
            crop: true load_start_pos_h: 1 load_start_pos_w: 3
            rbuv_swap_switch: true resize: false
            mean_chn_0: 100 min_chn_2: 3.5 var_reci_chn_1: 0.5
        }""".replace("\n", "\r\n"),
        encoding="gbk",
    )
    atc("--input_shape=x:-1,3,8,8", "--dynamic_batch_size=1,2", "--insert_op_conf=aipp.cfg", FP32)
    model = session(0, "net.om")
    for batch in (1, 2):
        image = PIXELS[: batch * 360].reshape(batch, 10, 12, 3)
        x = (image[:, 1:9, 3:11, ::-1] - np.float32([100, 0, 3.5])) * np.float32([1, 0.5, 1])
        agree(model.infer([image], "dymbatch"), x.transpose(0, 3, 1, 2).copy(), atol=1e-3)


def test_aipp_converts_nv12(atc, session):
    matrix = np.array([[256, 0, 359], [256, -88, -183], [256, 454, 0]])
    keys = "".join(f"matrix_r{r}c{c}: {value}\n" for (r, c), value in np.ndenumerate(matrix))
    head = "aipp_mode: static input_format: YUV420SP_U8 csc_switch: true input_bias_0: 0"
    Path("aipp.cfg").write_text(f"aipp_op{{ {head} {keys} }}")
    atc(FIXED, "--insert_op_conf=aipp.cfg", FP32)
    colour = PIXELS[64:96].reshape(4, 4, 2).repeat(2, 0).repeat(2, 1).astype(int) - 128
    rgb = (np.dstack([PIXELS[:64].reshape(8, 8), colour]) @ matrix.T >> 8).clip(0, 255)
    x = np.float32(rgb).transpose(2, 0, 1)[None].copy()
    agree(session(0, "net.om").infer([PIXELS[:96]]), x, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("", "E10001: Input 'x' has the dynamic shape"),
        ("--input_shape=image:1,3,8,8", "E10016"),
        ("--input_shape=x:1,a", "E10002"),
        ("--input_shape=x:1,5,8,8", "Conv node 'conv'"),
        (f"{FIXED} --framework=0", "E10055"),
        (f"{FIXED} --soc_version=", "E10007"),
        (f"{FIXED} --soc_version=Ascend311", "no chip named"),
        (f"{FIXED} --dynamic_batch_size=1,2", "do not suit the gears"),
        (f"{FIXED} --out_nodes=con:0", "Did you mean 'conv:0'"),
        (f"{FIXED} --precision_mode=fast", "Value [fast]"),
        (f"{FIXED} --compression_optimize_conf=a", "is not simulated"),
        (f"{FIXED} --insert_op_conf=aipp.cfg", "Static AIPP"),
    ],
)
def test_a_bad_conversion_fails_and_writes_nothing(atc, options, said):
    Path("aipp.cfg").write_text("aipp_op { aipp_mode: dynamic }")
    assert said in atc(*options.split(), fails=True)
    assert not list(Path().glob("*.om"))


def test_what_atc_is_reported_to_refuse_is_warned_of(atc, npu):
    path = reference("reports", "matmul-integer.onnx")
    done = npu("compile --chip 310B1 --no-fallback --json", path)
    assert done.exit_code == 0
    assert "MatMulInteger with E19010" in done.json["warnings"][0]
    assert "MatMulInteger with E19010" in npu("compile --explain", path).stderr
    assert "MatMulInteger with E19010" in atc(f"--model={path}")
    assert npu.json("compile net.onnx 1x3x8x8")["warnings"] == []


def test_ais_bench_runs_a_folder_of_files_in_batches(atc, npu_server, monkeypatch, capsys):
    atc("--input_shape=x:2,3,8,8", FP32)
    Path("in").mkdir()
    for number, image in enumerate(x := normal(3, 3, 8, 8)):
        image.tofile(f"in/{number}.bin")
    words = "--model net.om --input in --output out --output_dirname run --outfmt NPY --loop 2"
    monkeypatch.setattr(sys, "argv", ["ais_bench", *words.split()])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_module("ais_bench", run_name="__main__")
    assert "NPU_compute_time (ms): min = " in capsys.readouterr().out
    agree([np.concatenate([np.load(f"out/run/{n}_{k}.npy") for n in range(3)]) for k in (0, 1)], x)
    assert len(list(Path("out/run").iterdir())) == 6
    assert json.loads(Path("out/run_summary.json").read_text())["throughput"] > 0
