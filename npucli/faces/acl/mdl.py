"""`acl.mdl`: loading a model, its datasets, and running it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from npucli.compiler.offline.model import OfflineModel
from npucli.compiler.targets import compile_tuned
from npucli.errors import TaskFailed
from npucli.faces.acl import codes, rt
from npucli.faces.acl.base import DataBuffer, TensorDesc
from npucli.faces.acl.calls import call
from npucli.faces.acl.descriptions import model_of
from npucli.faces.acl.models import Model, parse_model, read_model
from npucli.faces.acl.session import Queue, Session
from npucli.ops.tensors import Array


@dataclass
class Dataset:
    # Handles, of data buffers and by their place of tensor descriptions.
    buffers: list[int] = field(default_factory=list)
    descs: dict[int, int] = field(default_factory=dict)


def _load(session: Session, offline: OfflineModel) -> int:
    if not session.is_initialized:
        raise codes.misuse(codes.GE_NOT_INITIALIZED, "acl is not initialised.", "Call acl.init.")
    model = Model(offline, session.device)
    session.objects[model_id := next(session.model_ids)] = model
    return model_id


@call("acl.mdl", 0)
def load_from_file(session: Session, model_path: str) -> int:
    return _load(session, read_model(model_path))


@call("acl.mdl", 0)
def load_from_mem(session: Session, model: int, model_size: int) -> int:
    contents = session.memory.view(model, model_size).tobytes()
    return _load(session, parse_model("The model in memory", contents))


@call("acl.mdl", 0, 0)
def query_size(session: Session, file_name: str) -> tuple[int, int]:
    """Its working memory, which is 0 where shapes are free, and its weights."""
    offline = read_model(file_name)
    memory = compile_tuned(graph := offline.graph(), offline.chip, offline.options).memory
    return memory.device_arena_bytes if graph.sized else 0, memory.weight_bytes


@call("acl.mdl")
def unload(session: Session, model_id: int) -> None:
    session.remove(model_id, Model, codes.MODEL_ID_INVALID).executor.close()


@call("acl.mdl", 0, coded=False)
def create_dataset(session: Session) -> int:
    return session.add(Dataset())


@call("acl.mdl")
def destroy_dataset(session: Session, dataset: int) -> None:
    for desc in session.remove(dataset, Dataset).descs.values():
        session.objects.pop(desc, None)


@call("acl.mdl", 0)
def add_dataset_buffer(session: Session, dataset: int, data_buffer: int) -> int:
    session.get(data_buffer, DataBuffer)
    session.get(dataset, Dataset).buffers.append(data_buffer)
    return dataset


@call("acl.mdl", 0, coded=False)
def get_dataset_num_buffers(session: Session, dataset: int) -> int:
    return len(session.get(dataset, Dataset).buffers)


@call("acl.mdl", 0, coded=False)
def get_dataset_buffer(session: Session, dataset: int, index: int) -> int:
    return codes.item(session.get(dataset, Dataset).buffers, index, "buffer")


def _describe(session: Session, dataset: Dataset, index: int, desc: TensorDesc) -> None:
    """The dataset keeps a description of its own."""
    session.objects.pop(dataset.descs.get(index, 0), None)
    dataset.descs[index] = session.add(desc)


@call("acl.mdl", 0)
def set_dataset_tensor_desc(session: Session, dataset: int, tensor_desc: int, index: int) -> int:
    get_dataset_buffer(session, dataset, index)
    _describe(session, session.get(dataset, Dataset), index, session.get(tensor_desc, TensorDesc))
    return dataset


@call("acl.mdl", 0, coded=False)
def get_dataset_tensor_desc(session: Session, dataset: int, index: int) -> int:
    return session.get(dataset, Dataset).descs.get(index, 0)


def _choose(
    session: Session, model_id: int, dataset: int, index: int, dynamism: str, sizes: Sequence[int]
) -> None:
    get_dataset_buffer(session, dataset, index)
    model_of(session, model_id).choose(dynamism, sizes)


@call("acl.mdl")
def set_dynamic_batch_size(
    session: Session, model_id: int, dataset: int, index: int, batch_size: int
) -> None:
    _choose(session, model_id, dataset, index, "batch", [batch_size])


@call("acl.mdl")
def set_dynamic_hw_size(
    session: Session, model_id: int, dataset: int, index: int, height: int, width: int
) -> None:
    _choose(session, model_id, dataset, index, "image", [height, width])


@call("acl.mdl")
def set_input_dynamic_dims(
    session: Session, model_id: int, dataset: int, index: int, dims: Mapping[str, Any]
) -> None:
    _choose(session, model_id, dataset, index, "dims", dims["dims"])


def _buffers(session: Session, dataset: Dataset, count: int, side: str) -> list[DataBuffer]:
    if len(dataset.buffers) != count:
        message = f"The model has {count} {side}s, and the dataset {len(dataset.buffers)} buffers."
        raise codes.misuse(codes.GE_PARAM_INVALID, message)
    return [session.get(handle, DataBuffer) for handle in dataset.buffers]


def _device_bytes(session: Session, buffer: DataBuffer) -> Array:
    if buffer.size_bytes and not (
        session.memory.is_on_device(buffer.address) or session.shares_memory
    ):
        message = f"The buffer at {buffer.address:#x} is not device memory."
        raise codes.misuse(codes.MODEL_EXECUTE, message, "Take it from acl.rt.malloc.")
    return session.memory.view(buffer.address, buffer.size_bytes)


def _execute(session: Session, model_id: int, input: int, output: int, queue: Queue | None) -> None:
    model = model_of(session, model_id)
    if model.device is not session.device:
        raise codes.misuse(codes.MODEL_CONTEXT, "The model is loaded on another device.")
    interface, count = model.interface, len(model.interface.inputs)
    given, wanted = session.get(input, Dataset), session.get(output, Dataset)
    sources = _buffers(session, given, count + bool(interface.gears), "input")[:count]
    targets = _buffers(session, wanted, len(interface.outputs), "output")
    descs = [session.objects.get(given.descs.get(index, 0)) for index in range(count)]
    dims = model.input_dims([desc and desc.dims for desc in descs])
    results, time_us = model.run(dims, [_device_bytes(session, buffer) for buffer in sources])
    (queue or model.device.default_stream).occupy("compute", time_us, wait=queue is None)
    for index, (target, result) in enumerate(zip(targets, results, strict=True)):
        if not target.address and result.nbytes:  # The runtime allocates it, and the caller frees.
            target.address, target.size_bytes = rt.malloc(session, result.nbytes, 0), result.nbytes
        if target.size_bytes < result.nbytes:
            message = f"Output {index} needs {result.nbytes} bytes, and has {target.size_bytes}."
            raise codes.misuse(codes.GE_FAILURE, message, "Give it a larger buffer.")
        _device_bytes(session, target)[: result.nbytes] = result.reshape(-1).view(np.uint8)
        layout = model.layout(interface.outputs[index])
        desc = TensorDesc(codes.dtype_code(result.dtype), result.shape, layout)
        _describe(session, wanted, index, desc)


@call("acl.mdl")
def execute(session: Session, model_id: int, input: int, output: int) -> None:
    _execute(session, model_id, input, output, None)


@call("acl.mdl")
def execute_async(session: Session, model_id: int, input: int, output: int, stream: int) -> None:
    queue = session.catch_up(session.queue(stream))
    try:
        _execute(session, model_id, input, output, queue)
    except TaskFailed:
        if not queue.device.failure:  # Of a fault, synchronising will tell.
            raise
