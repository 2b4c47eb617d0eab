"""`acl.mdl`: what a model's description tells of its inputs and outputs."""

from dataclasses import dataclass, field
from typing import Any

from npucli.faces.acl import codes
from npucli.faces.acl.calls import FUNCTIONS, call
from npucli.faces.acl.models import Model
from npucli.faces.acl.session import Session
from npucli.ops.tensors import Shape

# A model with gears has this input after its own.
GEAR_INPUT = "ascend_mbatch_shape_data"


@dataclass(frozen=True)
class Entry:
    name: str
    dims: Shape
    size_bytes: int
    dtype: int
    layout: int


@dataclass
class ModelDesc:
    model: Model | None = None
    entries: dict[str, list[Entry]] = field(default_factory=lambda: {"input": [], "output": []})


def entries_of(model: Model) -> dict[str, list[Entry]]:
    """Sizes in bytes are the largest, or 0 if they have no limit."""
    interface, largest = model.interface, model.interface.largest
    inputs = [
        Entry(
            p.name, p.shown(p.dims), p.size_bytes(most), codes.dtype_code(p.dtype), model.layout(p)
        )
        for p, most in zip(interface.inputs, largest.inputs, strict=True)
    ]
    outputs = [
        Entry(
            name,
            most if interface.gears else port.dims,
            port.size_bytes(most),
            codes.dtype_code(port.dtype),
            model.layout(port),
        )
        for name, port, most in zip(
            model.output_names, interface.outputs, largest.outputs, strict=True
        )
    ]
    return {"input": inputs, "output": outputs}


def model_of(session: Session, model_id: int) -> Model:
    return session.get(model_id, Model, codes.MODEL_ID_INVALID)


def _described(session: Session, desc: int) -> Model:
    if (model := session.get(desc, ModelDesc).model) is None:
        raise codes.misuse(codes.INVALID_PARAM, "The description is empty.", "Call get_desc.")
    return model


def _dims(name: str, dims: Shape) -> dict[str, Any]:
    return {"name": name, "dimCount": len(dims), "dims": list(dims)}


@call("acl.mdl", 0, coded=False)
def create_desc(session: Session) -> int:
    return session.add(ModelDesc())


@call("acl.mdl")
def destroy_desc(session: Session, desc: int) -> None:
    session.remove(desc, ModelDesc)


@call("acl.mdl")
def get_desc(session: Session, desc: int, model_id: int) -> None:
    description, model = session.get(desc, ModelDesc), model_of(session, model_id)
    description.model, description.entries = model, entries_of(model)
    if gears := model.interface.gears:
        count = len(gears[0].sizes)
        int64 = Entry(GEAR_INPUT, (count,), 8 * count, 9, codes.LAYOUTS["ND"])
        description.entries["input"].append(int64)


def _offer(side: str) -> None:
    """The functions that inputs and outputs both have."""

    def entries(session: Session, desc: int) -> list[Entry]:
        return session.get(desc, ModelDesc).entries[side]

    def entry(session: Session, desc: int, index: int) -> Entry:
        return codes.item(entries(session, desc), index, side)

    def index_by_name(session: Session, desc: int, name: str) -> int:
        for index, known in enumerate(entries(session, desc)):
            if f":{known.name}".endswith(f":{name}"):
                return index
        raise codes.misuse(codes.INVALID_PARAM, f"The model has no {side} {name!r}.")

    def dims(session: Session, desc: int, index: int) -> dict[str, Any]:
        found = entry(session, desc, index)
        return _dims(found.name, found.dims)

    def offer(name: str, function: Any, failed: Any, **how: bool) -> None:
        call("acl.mdl", failed, name=name.format(side), **how)(function)

    offer("get_num_{}s", lambda *given: len(entries(*given)), 0, coded=False)
    offer("get_{}_name_by_index", lambda *given: entry(*given).name, "", coded=False)
    offer("get_{}_size_by_index", lambda *given: entry(*given).size_bytes, 0, coded=False)
    offer("get_{}_data_type", lambda *given: entry(*given).dtype, codes.UNDEFINED, coded=False)
    offer("get_{}_format", lambda *given: entry(*given).layout, codes.UNDEFINED, coded=False)
    offer("get_{}_index_by_name", index_by_name, 0, quiet=True)
    offer("get_{}_dims", dims, {})


_offer("input")
_offer("output")
FUNCTIONS["acl.mdl"]["get_input_dims_v2"] = FUNCTIONS["acl.mdl"]["get_input_dims"]


@call("acl.mdl", {})
def get_cur_output_dims(session: Session, desc: int, index: int) -> dict[str, Any]:
    """In the gear that is chosen."""
    entry = codes.item(session.get(desc, ModelDesc).entries["output"], index, "output")
    gear = _described(session, desc).gear
    return _dims(entry.name, gear.outputs[index] if gear else entry.dims)


def _gears(session: Session, desc: int, dynamism: str) -> list[Shape]:
    model = _described(session, desc)
    gears = model.interface.gears if model.interface.dynamism == dynamism else []
    return [model.sizes_of(gear) for gear in gears]


@call("acl.mdl", {})
def get_dynamic_batch(session: Session, desc: int) -> dict[str, Any]:
    gears = _gears(session, desc, "batch")
    return {"batchCount": len(gears), "batch": [batch for (batch,) in gears]}


@call("acl.mdl", {})
def get_dynamic_hw(session: Session, desc: int, index: int) -> dict[str, Any]:
    gears = _gears(session, desc, "image")
    return {"hwCount": len(gears), "hw": [list(gear) for gear in gears]}


@call("acl.mdl", 0)
def get_input_dynamic_gear_count(session: Session, desc: int, index: int) -> int:
    return len(_gears(session, desc, "dims"))


@call("acl.mdl", [])
def get_input_dynamic_dims(
    session: Session, desc: int, index: int, gear_count: int
) -> list[dict[str, Any]]:
    return [_dims("", gear) for gear in _gears(session, desc, "dims")[:gear_count]]
