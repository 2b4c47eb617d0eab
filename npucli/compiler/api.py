"""`npucli.load_graph` and `npucli.compile`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

from numpy.typing import ArrayLike, DTypeLike

from npucli.catalog.chips import Chip
from npucli.compiler.arguments import array_of, chip_of, choice, require_kind, whole_number
from npucli.compiler.codegen import Tiling
from npucli.compiler.ir import Graph, Tensor, invalid
from npucli.compiler.model import CompiledModel
from npucli.compiler.options import Options, Precision
from npucli.compiler.pipeline import OPTIONAL_PASSES
from npucli.compiler.signature import Declared, narrowed
from npucli.compiler.symbolic.opening import OpenGraph, Origin, unsized
from npucli.compiler.targets import Target, compile_tuned, open_target
from npucli.compiler.values import check_names, checked_shape, element_type
from npucli.host.outputs import tracking_files
from npucli.ops.registry import Preference
from npucli.ops.tensors import DType


def load_graph(
    model_path: str | os.PathLike[str] | Any,
    input_shapes: Mapping[str, Sequence[int] | int] | Any = None,
    input_types: Mapping[str, DTypeLike] | None = None,
    *,
    batch: int | None = None,
    sample_inputs: Mapping[str, ArrayLike] | None = None,
    fallback: bool = True,
    example_inputs: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Graph:
    """Read an ONNX file, or build a built-in model or a chain of kernels.

    `input_shapes` and `batch` fix sizes; the others follow each run's inputs. An input given
    another type than the model's is converted on the device. `sample_inputs` give the shapes to
    begin with, and the values from which to estimate the shapes that depend on data.

    A torch.nn.Module or a MindSpore cell is exported at the shapes of `example_inputs`, which may
    also stand second. `checkpoint` is loaded into it first.
    """
    parsed = None
    if not isinstance(model_path, str | os.PathLike):
        from npucli.compiler.frontend import frameworks

        if frameworks.is_network(model_path):
            if example_inputs is None:
                example_inputs = sample_inputs if input_shapes is None else input_shapes
                input_shapes = sample_inputs = None
            parsed = frameworks.exported(model_path, example_inputs, checkpoint)
            model_path = parsed.name
    elif example_inputs is not None or checkpoint is not None:
        message = "Only a PyTorch module or a MindSpore cell takes example_inputs or a checkpoint."
        raise invalid("bad_argument", message, "For a file, give input_shapes or sample_inputs.")
    for name, given in {"input_types": input_types, "sample_inputs": sample_inputs}.items():
        require_kind(name, given, Mapping | None, "Give a dict by the inputs' names.")
    target = replace(
        target_of(model_path, input_shapes, batch),
        inputs=[(name, array_of(name, value)) for name, value in (sample_inputs or {}).items()],
        fallback=fallback,
        may_stay_open=True,
        parsed=parsed,
    )
    with tracking_files() as files:
        source = open_target(target)
    if source.compiled is not None:
        message = f"{target.name} is compiled already."
        raise invalid("bad_model", message, "Open it with npucli.load_model.")
    types = {name: element_type(kind) for name, kind in (input_types or {}).items()}
    inputs = source.origin.inputs if source.origin else source.graph.inputs
    check_names(list(types), [entry.name for entry in inputs])
    graph = source.graph
    if source.origin and (origin := _left_open(source.origin, target, types)):
        graph = (
            OpenGraph(_retyped(graph, types), origin)
            if graph.sized
            else unsized(graph.name, origin)
        )
    else:
        _retyped(graph, types)
    graph.files = frozenset(files.inputs)
    return graph


def target_of(
    model_path: str | os.PathLike[str],
    input_shapes: Mapping[str, Sequence[int] | int] | None,
    batch: int | None,
) -> Target:
    require_kind("model_path", model_path, str | os.PathLike, "Give a path, or a model's name.")
    require_kind("input_shapes", input_shapes, Mapping | None, "Give a dict by the inputs' names.")
    if batch is not None and whole_number("batch", batch) < 1:
        raise invalid("bad_shape", f"The batch cannot be {batch}.", "Give 1 or more.")
    return Target(
        os.path.expanduser(model_path),
        shapes={name: checked_shape(shape) for name, shape in (input_shapes or {}).items()},
        batch=None if batch is None else int(batch),
    )


def _left_open(origin: Origin, target: Target, types: Mapping[str, DType]) -> Origin | None:
    """The model with what the user has fixed, unless that is everything."""
    inputs = narrowed(origin.inputs, target.shapes, target.batch)
    if not any(entry.is_open for entry in inputs):
        return None
    return Origin(
        [Declared(e.name, types.get(e.name, e.dtype), e.sizes) for e in inputs],
        lambda shapes, samples: _retyped(origin.build(shapes, samples), types),
    )


def _retyped(graph: Graph, types: Mapping[str, DType]) -> Graph:
    for place, tensor in enumerate(graph.inputs):
        if (dtype := types.get(tensor.name, tensor.dtype)) != tensor.dtype:
            from onnx.helper import np_dtype_to_tensor_dtype

            graph.inputs[place] = taken = Tensor(tensor.name, dtype, tensor.shape)
            code = np_dtype_to_tensor_dtype(tensor.dtype)
            cast = graph.append(f"{tensor.name}/cast", "Cast", [taken], tensor, to=code)
            graph.replace(tensor, cast)
            assert cast.producer is not None
            graph.history.insert(0, (cast.producer, [taken]))
            graph.sort()
    return graph


def compile(
    graph: Graph,
    optimization_level: int = 3,
    enable_fp16: bool = True,
    fusion_enabled: bool = True,
    tiling_strategy: str = "auto",
    tiling_params: Mapping[str, int] | None = None,
    *,
    precision: Precision | None = None,
    prefer: Preference = "speed",
    disabled_passes: Iterable[str] = (),
    chip: Chip | str | os.PathLike[str] | None = None,
) -> CompiledModel:
    """Compile a graph, which stays as it was. `precision` overrides `enable_fp16`.

    Without a chip it is compiled for the 910B3, and again by an Executor that has another.
    """
    require_kind("graph", graph, Graph, "Give what npucli.load_graph returns.")
    options = options_of(
        optimization_level,
        enable_fp16,
        fusion_enabled,
        tiling_strategy,
        tiling_params,
        precision=precision,
        prefer=prefer,
        disabled_passes=disabled_passes,
    )
    model = compile_tuned(graph, chip_of(chip), options)
    if options.tiling and graph.sized:
        model.schedule()  # A tiling that does not fit is refused now.
    return replace(model, source=graph, portable=not chip)


def options_of(
    optimization_level: int = 3,
    enable_fp16: bool = True,
    fusion_enabled: bool = True,
    tiling_strategy: str = "auto",
    tiling_params: Mapping[str, int] | None = None,
    *,
    precision: Precision | None = None,
    prefer: Preference = "speed",
    disabled_passes: Iterable[str] = (),
) -> Options:
    require_kind("tiling_params", tiling_params, Mapping | None, "Give tile_m, tile_n and tile_k.")
    strategy = choice("tiling strategy", tiling_strategy, ("auto", "manual", "custom"))
    if strategy != "auto" and not tiling_params:
        message = f"The tiling strategy {tiling_strategy!r} needs tiling_params."
        raise invalid("bad_option", message, "Give tile_m, tile_n and tile_k.")
    unfused = [name for name in OPTIONAL_PASSES if name.startswith("fuse-") and not fusion_enabled]
    left_out = [disabled_passes] if isinstance(disabled_passes, str) else disabled_passes
    tiles = {key: whole_number(key, size) for key, size in (tiling_params or {}).items()}
    precision = precision or ("fp16" if enable_fp16 else "fp32")
    return Options(
        level=whole_number("optimization_level", optimization_level),
        precision=choice("precision", precision, get_args(Precision)),
        prefer=choice("preference", prefer, get_args(Preference)),
        disabled=frozenset([*left_out, *unfused]),
        tiling=Tiling.from_params(tiles) if tiles else None,
    )
