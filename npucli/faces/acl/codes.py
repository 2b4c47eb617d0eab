"""AscendCL's return codes and types. The numbers are the vendor's.

Which code a misuse gets is our choice from among them. A fault brings its own.
"""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from npucli.errors import BadInput
from npucli.ops.tensors import HALVES, DType

T = TypeVar("T")

SUCCESS = 0
INVALID_PARAM = 100000
REPEAT_INITIALIZE = 100002
INVALID_FILE = 100003
PARSE_FILE = 100006
PARSE_MODEL = 100013
MODEL_NOT_DYNAMIC = 100019
REPEAT_FINALIZE = 100037
RT_PARAM_INVALID = 107000
CONTEXT_NULL = 107002
STREAM_CONTEXT = 107003
MODEL_CONTEXT = 107004
EVENT_TIMESTAMP_INVALID = 107006
STREAM_SUBSCRIBE = 107011
STREAM_NO_CALLBACK_THREAD = 107015
GE_PARAM_INVALID = 145000
GE_NOT_INITIALIZED = 145001
MODEL_PATH_INVALID = 145002
MODEL_ID_INVALID = 145003
BATCH_SIZE_INVALID = 145013
SHAPE_INVALID = 145021
INTERNAL_ERROR = 500000
GE_FAILURE = 500002
MODEL_EXECUTE = 507011
REPORT_TIMEOUT = 507012
STREAM_SYNC_TIMEOUT = 507046

UNDEFINED = -1
# aclDataType
DTYPES: dict[int, DType] = {
    code: np.dtype(name)
    for code, name in {
        0: "float32", 1: "float16", 2: "int8", 3: "int32", 4: "uint8", 6: "int16", 7: "uint16",
        8: "uint32", 9: "int64", 10: "uint64", 11: "float64", 12: "bool", 16: "complex64",
        17: "complex128",
    }.items()
} | {27: HALVES[1]}  # fmt: skip
# aclFormat
LAYOUTS = {"NCHW": 0, "NHWC": 1, "ND": 2, "NCDHW": 30}


def dtype_code(dtype: DType) -> int:
    return next((code for code, known in DTYPES.items() if known == dtype), UNDEFINED)


def misuse(acl_code: int, message: str, hint: str = "") -> BadInput:
    return BadInput("acl_misuse", message, hint, layer="runtime", acl_code=acl_code)


def item(items: Sequence[T], index: int, noun: str) -> T:
    if not 0 <= index < len(items):
        raise misuse(INVALID_PARAM, f"There is no {noun} {index}: there are {len(items)}.")
    return items[index]
