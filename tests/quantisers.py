"""onnxruntime's own quantiser, in each of its forms."""

FORMS = ("quantize_dynamic", "quantize_static", "QOperator")


def quantise(form, source, target, feeds):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        batches = iter([feeds])

        def get_next(self):
            return next(self.batches, None)

    if form == "quantize_dynamic":
        quantization.quantize_dynamic(source, target)
    elif form == "quantize_static":
        quantization.quantize_static(source, target, Reader())
    else:
        kinds = quantization.QuantFormat.QOperator, quantization.QuantType.QUInt8
        quantization.quantize_static(
            source, target, Reader(), quant_format=kinds[0], activation_type=kinds[1]
        )
    return target
