"""Rewrites of the graph. Each returns how many changes it made; `PASSES` gives their order."""

from collections.abc import Callable

from msgspec import Struct

from npucli.catalog.chips import Chip
from npucli.compiler.ir import Graph
from npucli.compiler.options import Options
from npucli.compiler.passes.attention import fuse_attention
from npucli.compiler.passes.batch_norm import fuse_batch_norms
from npucli.compiler.passes.branches import order_branches
from npucli.compiler.passes.cleanup import merge_subexpressions, remove_dead_code, simplify
from npucli.compiler.passes.concat import join_in_place
from npucli.compiler.passes.cube import fuse_cube
from npucli.compiler.passes.elementwise import fuse_elementwise
from npucli.compiler.passes.fold import fold_batch_norms, fold_constants
from npucli.compiler.passes.layout import assign_layouts
from npucli.compiler.passes.pieces import fuse_activations, fuse_layer_norms
from npucli.compiler.passes.precision import assign_precision
from npucli.compiler.passes.quantized import fuse_quantized
from npucli.compiler.passes.regions import fuse_regions
from npucli.compiler.passes.requantized import fuse_requantized
from npucli.compiler.passes.rotary import fuse_rotary
from npucli.compiler.passes.softmax import fuse_softmaxes


class Pass(Struct, frozen=True):
    name: str
    # The lowest -O level that runs it. The device cannot do without one of level 0.
    level: int
    summary: str
    run: Callable[[Graph, Chip, Options], int]


def _plain(rewrite: Callable[[Graph], int]) -> Callable[[Graph, Chip, Options], int]:
    return lambda graph, chip, options: rewrite(graph)


PASSES = (
    Pass("dead-code", 1, "Remove what no output needs", _plain(remove_dead_code)),
    # Before folding, which would turn quantised weights into floats.
    Pass(
        "fuse-quantized",
        2,
        "Run QDQ products in int8",
        _plain(lambda graph: fuse_requantized(graph) + fuse_quantized(graph)),
    ),
    Pass("fold-constants", 1, "Compute what no input changes", _plain(fold_constants)),
    Pass("simplify", 1, "Drop x - 0, double transposes and the like", _plain(simplify)),
    Pass("merge-subexpressions", 1, "Compute repeats once", _plain(merge_subexpressions)),
    Pass("fold-batch-norm", 1, "Fold batch norms into convolutions", _plain(fold_batch_norms)),
    Pass("fuse-batch-norm", 2, "Fuse other batch norms with their tail", _plain(fuse_batch_norms)),
    Pass("fuse-layer-norm", 2, "Fuse layer and RMS norms", _plain(fuse_layer_norms)),
    Pass("fuse-softmax", 2, "Fuse softmax and log-softmax", _plain(fuse_softmaxes)),
    Pass("fuse-gelu", 2, "Fuse GELU, swish and hard swish", _plain(fuse_activations)),
    Pass("fuse-rotary", 2, "Fuse rotary position embedding", _plain(fuse_rotary)),
    Pass("fuse-attention", 3, "Fuse attention and its transposes", _plain(fuse_attention)),
    Pass("fuse-cube", 2, "Fuse products with bias, residual, activation", _plain(fuse_cube)),
    Pass(
        "precision",
        0,
        "Lower to half precision, with casts",
        lambda graph, chip, options: assign_precision(graph, options.precision),
    ),
    Pass("fuse-regions", 2, "Fuse quantisation into its neighbours", _plain(fuse_regions)),
    # After the casts are in, so that chains absorb them.
    Pass("fuse-elementwise", 2, "Fuse element-wise chains", _plain(fuse_elementwise)),
    Pass(
        "layouts",
        0,
        "Assign the cube's layouts",
        lambda graph, chip, options: assign_layouts(graph, chip),
    ),
    Pass("concat-in-place", 2, "Write Concat's operands side by side", _plain(join_in_place)),
    Pass(
        "order-branches", 3, "Start the AI CPU's and the host's work early", _plain(order_branches)
    ),
)
