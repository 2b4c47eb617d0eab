"""`acl`'s own functions: starting and ending, data buffers and tensor descriptions."""

import json
import math
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from npucli.errors import NpuError
from npucli.faces.acl import codes
from npucli.faces.acl.calls import call
from npucli.faces.acl.session import Session
from npucli.host.reading import read_text
from npucli.ops.tensors import Shape
from npucli.text import plain


@dataclass
class DataBuffer:
    address: int
    size_bytes: int


@dataclass
class TensorDesc:
    dtype: int
    dims: Shape
    layout: int


def read_settings(path: str | None) -> None:
    """An acl.json asks for dumps, profiles and the like."""
    if not path:
        return
    try:
        settings = json.loads(read_text(os.fspath(path)).strip() or "{}")
    except NpuError as error:
        raise codes.misuse(codes.INVALID_FILE, error.message, error.hint) from None
    except (ValueError, RecursionError) as error:
        raise codes.misuse(codes.PARSE_FILE, f"{path} is not JSON: {error}.") from None
    if settings:
        print(plain(f"npu (simulated): what {path} asks for is not simulated."), file=sys.stderr)


@call("acl")
def init(session: Session, config_path: str | None = None) -> None:
    if session.is_initialized:
        raise codes.misuse(codes.REPEAT_INITIALIZE, "acl.init has been called already.")
    read_settings(config_path)
    session.is_initialized = True


@call("acl")
def finalize(session: Session) -> None:
    if not session.is_initialized:
        raise codes.misuse(codes.REPEAT_FINALIZE, "acl is not initialised.")
    session.is_initialized = False
    session.close()


@call("acl", None, coded=False)
def get_soc_name(session: Session) -> str:
    return f"Ascend{session.server.devices.definition().chip.name}"


@call("acl", None, coded=False)
def get_recent_err_msg(session: Session) -> str | None:
    message, session.thread.error = session.thread.error, None
    return message


@call("acl", 0, coded=False)
def data_type_size(session: Session, data_type: int) -> int:
    return codes.DTYPES[data_type].itemsize if data_type in codes.DTYPES else 0


@call("acl", 0, coded=False)
def create_data_buffer(session: Session, data: int, size: int) -> int:
    return session.add(DataBuffer(int(data), int(size)))


@call("acl")
def update_data_buffer(session: Session, data_buffer: int, data: int, size: int) -> None:
    buffer = session.get(data_buffer, DataBuffer)
    buffer.address, buffer.size_bytes = int(data), int(size)


@call("acl")
def destroy_data_buffer(session: Session, data_buffer: int) -> None:
    session.remove(data_buffer, DataBuffer)


@call("acl", 0, coded=False)
def get_data_buffer_addr(session: Session, data_buffer: int) -> int:
    return session.get(data_buffer, DataBuffer).address


@call("acl", 0, coded=False, name="get_data_buffer_size_v2")
@call("acl", 0, coded=False)
def get_data_buffer_size(session: Session, data_buffer: int) -> int:
    return session.get(data_buffer, DataBuffer).size_bytes


@call("acl", 0, coded=False)
def create_tensor_desc(session: Session, data_type: int, dims: Sequence[int], format: int) -> int:
    return session.add(TensorDesc(data_type, tuple(map(int, dims)), format))


@call("acl", coded=False)
def destroy_tensor_desc(session: Session, desc: int) -> None:
    session.remove(desc, TensorDesc)


@call("acl", codes.UNDEFINED, coded=False)
def get_tensor_desc_type(session: Session, desc: int) -> int:
    return session.get(desc, TensorDesc).dtype


@call("acl", codes.UNDEFINED, coded=False)
def get_tensor_desc_format(session: Session, desc: int) -> int:
    return session.get(desc, TensorDesc).layout


@call("acl", 0, coded=False)
def get_tensor_desc_num_dims(session: Session, desc: int) -> int:
    return len(session.get(desc, TensorDesc).dims)


@call("acl", 0, coded=False)
def get_tensor_desc_element_count(session: Session, desc: int) -> int:
    return math.prod(session.get(desc, TensorDesc).dims)


@call("acl", 0, coded=False)
def get_tensor_desc_size(session: Session, desc: int) -> int:
    item_bytes = data_type_size(session, get_tensor_desc_type(session, desc))
    return get_tensor_desc_element_count(session, desc) * item_bytes


@call("acl", -1, coded=False, name="get_tensor_desc_dim")
@call("acl", -1)
def get_tensor_desc_dim_v2(session: Session, desc: int, index: int) -> int:
    return codes.item(session.get(desc, TensorDesc).dims, index, "dimension")
