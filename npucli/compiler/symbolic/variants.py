"""The compiled model for whichever shapes arrive, with as little compiling as they allow."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from itertools import chain

from npucli.compiler import tunings
from npucli.compiler.ir import invalid
from npucli.compiler.model import CompiledModel
from npucli.compiler.pipeline import compile_graph
from npucli.compiler.signature import Declared, fix_shapes
from npucli.compiler.symbolic.examples import examples
from npucli.compiler.symbolic.opening import OpenGraph, at_example, origin_of
from npucli.compiler.symbolic.template import Template
from npucli.ops.tensors import Array, DependsOnData, Shape

_MAX_TEMPLATES = 4
_KEPT_SHAPES = 8


class Variants:
    """For one user at a time: a model that `fit` gave may change at the next call."""

    def __init__(self, model: CompiledModel) -> None:
        self._model = model
        source = model.source
        self._origin = origin_of(source)
        self._templates: list[Template] = []
        self._tried: set[Hashable] = set()
        self._depends_on_data = False
        self._fixed: dict[Hashable, CompiledModel] = {}
        # How often the passes have run for this model.
        self.compilations = 1
        if not (self._origin or model.graph.sized):
            message = f"{model.graph.name} was rewritten, so its sizes can no longer change."
            raise invalid("missing_input", message, "Give load_graph input_shapes.")
        if model.graph.sized:
            self._fixed[tuple(tensor.shape for tensor in model.graph.inputs)] = model
        elif isinstance(source, OpenGraph) and source.program:
            self._templates.append(Template(model, source.program))
            self._tried.add(tuple(tensor.shape for tensor in model.graph.inputs))
        else:
            self.compilations = 0

    @property
    def inputs(self) -> list[Declared]:
        if self._origin:
            return list(self._origin.inputs)
        return [Declared.of(tensor) for tensor in self._model.graph.inputs]

    def fit(self, values: Mapping[str, Array]) -> CompiledModel:
        """The values serve as samples where shapes depend on data."""
        shapes = {tensor.name: values[tensor.name].shape for tensor in self._model.graph.inputs}
        key = tuple(shapes.values())
        unseen = () if key in self._fixed else self._new_templates(shapes)
        for template in chain(self._templates[:], unseen):
            if model := template.fit(shapes):
                break
        else:
            model = self._fixed.pop(key, None) or self._compile(shapes, values)
            self._fixed[key] = model
            if len(self._fixed) > _KEPT_SHAPES and self._origin:
                del self._fixed[next(iter(self._fixed))]
        return model if model is self._model else replace(model, tilings=tunings.kept_for(model))

    def _compile(self, shapes: Mapping[str, Shape], values: Mapping[str, Array]) -> CompiledModel:
        assert self._origin is not None
        graph = self._origin.build(fix_shapes(self.inputs, shapes), values)
        self.compilations += 1
        return compile_graph(graph, self._model.chip, self._model.options)

    def _new_templates(self, shapes: Mapping[str, Shape]) -> Iterator[Template]:
        """One for all sizes, if there is none yet, and then one for shapes like these."""
        if self._origin is None:
            return
        guessed = not self._model.graph.sized  # Loading the graph has tried that.
        for like in [shapes] if guessed else [None, shapes]:
            for first, second in examples(self.inputs, like):
                key = tuple(first.values())
                if self._depends_on_data or len(self._templates) == _MAX_TEMPLATES:
                    return
                if key in self._tried:
                    break
                self._tried.add(key)
                if template := self._template(first, second):
                    self._templates.append(template)
                    yield template
                    break

    def _template(self, first: dict[str, Shape], second: dict[str, Shape]) -> Template | None:
        assert self._origin is not None
        try:
            graph = at_example(self._origin, first, second)
        except DependsOnData:
            self._depends_on_data = True
            return None
        if graph is None or graph.program is None:
            return None
        self.compilations += 1
        return Template(compile_graph(graph, self._model.chip, self._model.options), graph.program)
