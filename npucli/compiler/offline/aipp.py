"""Static AIPP: the image preprocessing that ATC puts before a model's input."""

import re
from typing import Literal

import msgspec
import numpy as np
from msgspec import Struct
from onnx import TensorProto

from npucli.compiler.builder import Builder
from npucli.compiler.ir import Tensor, invalid
from npucli.errors import BadInput
from npucli.host.reading import read_text
from npucli.ops.tensors import Shape

# The vendor's defaults.
_MATRIX = (298, 516, 0, 298, -100, -208, 298, 0, 409)
_BIAS = (16, 128, 128)
_LISTS = {
    "matrix": {f"matrix_r{n // 3}c{n % 3}": value for n, value in enumerate(_MATRIX)},
    **{
        name: {f"{name}_{n}": value for n, value in enumerate(values)}
        for name, values in (
            ("input_bias", _BIAS),
            ("output_bias", _BIAS),
            ("mean_chn", (0,) * 4),
            ("min_chn", (0,) * 4),
            ("var_reci_chn", (1,) * 4),
        )
    },
}
_SUPPORTED = "Static AIPP for RGB888_U8, YUV420SP_U8 and YUV400_U8 is simulated, without resizing."


class Aipp(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One `aipp_op`, under its own keys. Those that end in a number are gathered in lists."""

    aipp_mode: Literal["static"]
    input_format: Literal["RGB888_U8", "YUV420SP_U8", "YUV400_U8"]
    related_input_rank: int = 0
    src_image_size_h: int = 0
    src_image_size_w: int = 0
    crop: bool = False
    load_start_pos_h: int = 0
    load_start_pos_w: int = 0
    crop_size_h: int = 0
    crop_size_w: int = 0
    rbuv_swap_switch: bool = False
    csc_switch: bool = False
    matrix: tuple[float, ...]
    input_bias: tuple[float, ...]
    output_bias: tuple[float, ...]
    mean_chn: tuple[float, ...]
    min_chn: tuple[float, ...]
    var_reci_chn: tuple[float, ...]
    padding: bool = False
    top_padding_size: int = 0
    bottom_padding_size: int = 0
    left_padding_size: int = 0
    right_padding_size: int = 0
    padding_value: float = 0

    @property
    def channels(self) -> int:
        return 1 if self.input_format == "YUV400_U8" else 3

    def image_dims(self, dims: Shape) -> Shape:
        """NHWC, of the images for an input whose own are NCHW."""
        if len(dims) != 4 or dims[1] != self.channels:
            raise _bad(f"AIPP cannot make an input of {list(dims)} from {self.input_format}.")
        height, width = self.src_image_size_h or dims[2], self.src_image_size_w or dims[3]
        if self.input_format == "YUV420SP_U8" and (height % 2 or width % 2):
            raise _bad("An image in YUV420SP_U8 needs a fixed and even height and width.")
        return dims[0], height, width, self.channels

    def stored_dims(self, dims: Shape) -> Shape:
        """The same as they lie in memory: YUV420SP has half as many rows of colour as of light."""
        batch, height, width, _ = image = self.image_dims(dims)
        return (batch, height * 3 // 2, width) if self.input_format == "YUV420SP_U8" else image

    def add_to(self, builder: Builder, image: Tensor, wanted: Shape) -> Tensor:
        """The float32 input that the model gets. With a batch of -1, `wanted` fits any."""

        def op(name: str, x: Tensor, *constants: object, **attrs: object) -> Tensor:
            operands = [builder.constant(np.asarray(value), "aipp") for value in constants]
            return builder.op(name, x, *operands, name=f"aipp/{name}", **attrs)

        def each(values: object) -> object:
            return np.float32(values)[: self.channels].reshape(-1, 1, 1)  # type: ignore[arg-type, index]

        x, is_yuv = op("Cast", image, to=TensorProto.FLOAT), self.input_format == "YUV420SP_U8"
        if is_yuv:
            rows, width = image.shape[1] * 2 // 3, image.shape[2]
            light = op("Unsqueeze", op("Slice", x, [0], [rows], [1]), [1])
            colour = op("Slice", x, [rows], [rows * 2], [1])
            colour = op("Reshape", colour, [0, rows // 2, width // 2, 2])
            colour = op("Transpose", colour, perm=[0, 3, 1, 2])
            colour = op("Gather", colour, np.arange(rows) // 2, axis=2)
            colour = op("Gather", colour, np.arange(width) // 2, axis=3)
            x = builder.op("Concat", light, colour, name="aipp/Concat", axis=1)
        else:
            x = op("Transpose", x, perm=[0, 3, 1, 2])
        if self.crop:
            starts = np.array([self.load_start_pos_h, self.load_start_pos_w])
            sizes = self.crop_size_h or wanted[2], self.crop_size_w or wanted[3]
            x = op("Slice", x, starts, starts + sizes, [2, 3])
        if self.rbuv_swap_switch and self.channels == 3:
            x = op("Gather", x, [0, 2, 1] if is_yuv else [2, 1, 0], axis=1)
        if self.csc_switch and self.channels == 3:
            x = op("Sub", x, each(self.input_bias)) if is_yuv else x
            # The matrix is in 256ths, and the hardware shifts their sum down to a whole number.
            columns = enumerate(np.reshape(self.matrix, (3, 3)).T / 256)
            terms = [op("Mul", op("Slice", x, [n], [n + 1], [1]), each(c)) for n, c in columns]
            x = op("Floor", builder.op("Sum", *terms, name="aipp/Sum"))
            x = x if is_yuv else op("Add", x, each(self.output_bias))
            x = op("Clip", x, np.float32(0), np.float32(255))
        x = op("Sub", x, each(np.add(self.mean_chn, self.min_chn)))
        x = op("Mul", x, each(self.var_reci_chn))
        if self.padding:
            before = [0, 0, self.top_padding_size, self.left_padding_size]
            after = [0, 0, self.bottom_padding_size, self.right_padding_size]
            x = op("Pad", x, before + after, np.float32(self.padding_value))
        if any(size not in (-1, made) for size, made in zip(wanted, x.shape, strict=True)):
            raise _bad(f"AIPP gives {list(x.shape)}, and the model's input is {list(wanted)}.")
        return x


def _bad(message: str, hint: str = "Correct the file of --insert_op_conf.") -> BadInput:
    return invalid("bad_aipp", message, hint)


def read_aipp(path: str) -> list[Aipp]:
    """The file is in Protobuf's text form."""
    text = re.sub("#.*", "", read_text(path))
    bodies = re.findall(r"aipp_op\s*:?\s*\{([^}]*)\}", text)
    if not bodies:
        raise _bad(f"{path} has no aipp_op {{ ... }}.")
    return [_parsed(path, body) for body in bodies]


def _parsed(path: str, body: str) -> Aipp:
    pair = r"""(\w+)\s*:\s*["']?([\w.+-]*)["']?[,;]?"""
    if stray := re.sub(pair, "", body).split():
        raise _bad(f"{path} has {stray[0]!r} where a key and its value belong.")
    given = dict(re.findall(pair, body))
    lists = {name: [given.pop(*item) for item in keys.items()] for name, keys in _LISTS.items()}
    # What is switched off needs no simulating.
    used = {key: value for key, value in given.items() if value not in ("false", "0", "0.0", "")}
    try:
        return msgspec.convert(used | lists, Aipp, strict=False)
    except msgspec.ValidationError as error:
        raise _bad(f"{path}: {error}.", _SUPPORTED) from None
