"""Compiling once for inputs of any size.

The passes work on plain integers. A model is therefore compiled at an example in which each open
dimension has a size that no fixed one has, so that a size tells which dimension it is. What the
passes concluded holds wherever sizes that are equal in the example are equal again. `program`
works out the sizes for other inputs and checks that; `template` puts them into the compiled graph;
and `variants` compiles afresh for a model or a shape that fails the check.
"""
