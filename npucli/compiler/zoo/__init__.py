"""The built-in models: true architectures with seeded weights, and chains of single kernels."""

from npucli.compiler.zoo.chains import build_chain, is_chain, kernel_names
from npucli.compiler.zoo.decoder import build_decoder
from npucli.compiler.zoo.models import build, names, signature, usual_shape

__all__ = [
    "build",
    "build_chain",
    "build_decoder",
    "is_chain",
    "kernel_names",
    "names",
    "signature",
    "usual_shape",
]
