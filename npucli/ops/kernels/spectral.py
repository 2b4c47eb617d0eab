"""Fourier transforms and linear algebra, on the AI CPU. A complex number is a last axis of 2."""

import numpy as np

from npucli.ops.costs import ai_cpu
from npucli.ops.declaration import Call, operator, require
from npucli.ops.rules import axis_index
from npucli.ops.tensors import Array, TensorType, onnx_dtype

# Five operations for each of the ten or so levels of a fast transform.
_TRANSFORM = ai_cpu(50)


def _complex(x: Array) -> Array:
    require(x.shape[-1] in (1, 2), "The last axis must be of size 1 or 2", list(x.shape))
    return x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]


def _pairs(spectrum: Array, like: Array) -> Array:
    return np.stack([spectrum.real, spectrum.imag], -1).astype(like.dtype)


def _axis_and_length(
    shape: tuple[int, ...], length: Array | None, axis: Array | None, call: Call
) -> tuple[int, int]:
    default = call.attrs["axis"] if call.opset < 20 else -2
    along = axis_index(default if axis is None else int(axis.item()), len(shape))
    if length is not None:
        return along, int(length.item())
    from_half = call.attrs["inverse"] and call.attrs["onesided"]
    return along, 2 * (shape[along] - 1) if from_half else shape[along]


def _dft_shape(call: Call) -> TensorType:
    x, inverse, onesided = call[0], call.attrs["inverse"], call.attrs["onesided"]
    axis, length = _axis_and_length(x.shape, call.known(1), call.known(2), call)
    shape = [*x.shape[:-1], 1 if inverse and onesided else 2]
    shape[axis] = length // 2 + 1 if onesided and not inverse else length
    return TensorType(x.dtype, tuple(shape))


@operator("DFT", since=17, shape=_dft_shape, cost=_TRANSFORM)
def dft(
    x: Array,
    length_input: Array | None = None,
    axis_input: Array | None = None,
    *,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
    call: Call,
) -> Array:
    along, length = _axis_and_length(x.shape, length_input, axis_input, call)
    if inverse and onesided:
        return np.fft.irfft(_complex(x), length, along)[..., None].astype(x.dtype)
    spectrum = (np.fft.ifft if inverse else np.fft.fft)(_complex(x), length, along)
    return _pairs(spectrum.take(np.arange(length // 2 + 1), along) if onesided else spectrum, x)


def _stft_shape(call: Call) -> TensorType:
    x, step = call[0], int(call[1].known().item())
    length = int(call[3].known().item()) if call.optional(3) else call[2].size
    require(step > 0, "The frame step must be positive", step)
    bins = length // 2 + 1 if call.attrs["onesided"] else length
    return TensorType(x.dtype, (x.shape[0], (x.shape[1] - length) // step + 1, bins, 2))


@operator("STFT", since=17, shape=_stft_shape, cost=_TRANSFORM)
def stft(
    x: Array,
    step: Array,
    window: Array | None = None,
    length: Array | None = None,
    *,
    onesided: int = 1,
) -> Array:
    taper = window if window is not None else np.ones(0 if length is None else length.item())
    signal = _complex(x) if x.ndim == 3 else x
    frames = np.lib.stride_tricks.sliding_window_view(signal, taper.size, 1)[:, :: step.item()]
    spectrum = np.fft.fft(frames * taper)
    return _pairs(spectrum[..., : taper.size // 2 + 1] if onesided else spectrum, x)


def _determinant_shape(call: Call) -> TensorType:
    x = call[0]
    require(x.ndim >= 2 and x.shape[-1] == x.shape[-2], "The matrices must be square", x)
    return TensorType(x.dtype, x.shape[:-2])


@operator("Det", since=11, shape=_determinant_shape, cost=ai_cpu(10))
def determinant(x: Array) -> Array:
    return np.linalg.det(x)


def _mel_shape(call: Call) -> TensorType:
    bands, length = (int(call[index].known().item()) for index in (0, 1))
    return TensorType(onnx_dtype(call.attrs["output_datatype"]), (length // 2 + 1, bands))


@operator("MelWeightMatrix", since=17, shape=_mel_shape, cost=ai_cpu(4))
def mel_weights(
    bands: Array,
    length: Array,
    rate: Array,
    low_hz: Array,
    high_hz: Array,
    *,
    output_datatype: int = 1,
) -> Array:
    """Triangles over the spectrum's bins, whose corners are evenly spaced on the mel scale."""
    count, bins = int(bands.item()), np.arange(int(length.item()) // 2 + 1)[:, None]
    low, high = (np.log10(1 + hertz.item() / 700) for hertz in (low_hz, high_hz))
    corners_hz = 700 * (10 ** np.linspace(low, high, count + 2, endpoint=False) - 1)
    corners = (length.item() + 1) * corners_hz // rate.item()
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    slopes = np.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    return np.where(bins == peak, 1, np.maximum(slopes, 0)).astype(onnx_dtype(output_datatype))
