"""A pipeline that evaluates each transform as it is applied, in the test's own process.

It knows Beam's transforms and none of labelmill's. As on a runner, a step gets pickled copies of
its arguments, and elements are pickled wherever they could pass to another worker.
"""

import pickle
from collections import defaultdict
from functools import partial, singledispatch
from types import SimpleNamespace
from unittest import mock

import apache_beam as beam
from apache_beam import pvalue
from apache_beam.internal.cloudpickle import cloudpickle
from apache_beam.transforms.core import Windowing, _MultiParDo
from apache_beam.transforms.ptransform import _NamedPTransform
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue

from labelmill.beam.faults import marked_fault

_WINDOWING = Windowing(GlobalWindows())


def run_eagerly(build):
    """Run the graph that `build` applies to a pipeline."""
    try:
        with mock.patch.multiple(beam, **_QUICK_TRANSFORMS):
            build(EagerPipeline())
    except Exception as error:
        if fault := marked_fault(error):
            raise fault from None
        raise


class LocalRunner:
    """The graph tells a local run by this name."""


class EagerPipeline(beam.Pipeline):
    is_local = True

    def __init__(self):
        # Beam's constructor spends its time on options, which no transform here reads.
        self.runner = LocalRunner()

    def apply(self, transform, pvalueish=None, label=None):
        while isinstance(transform, _NamedPTransform):
            transform = transform.transform
        result = _evaluate(transform, pvalue.PBegin(self) if pvalueish is None else pvalueish)
        return Elements(self, result) if type(result) is list else result


class Elements(pvalue.PCollection):
    def __init__(self, pipeline, values):
        super().__init__(pipeline, windowing=_WINDOWING)
        self.values = values


class Outputs(SimpleNamespace):
    def __getitem__(self, tag):
        return getattr(self, str(tag))

    def __iter__(self):
        return iter(vars(self).values())


class Step(beam.PTransform):
    """This stands in for ParDo, whose constructor parses source code and infers types."""

    def __init__(self, fn, *args, **kwargs):
        super().__init__("Step")
        self.fn, self.args, self.kwargs = fn, args, kwargs
        self.tags, self.main = None, None

    def with_outputs(self, *tags, main=None):
        self.tags, self.main = tags, main
        return self

    def expand(self, elements):
        outputs = {tag: [] for tag in (None, *(self.tags or ()))}
        for result in self._results(elements.values):
            tag = None
            if isinstance(result, pvalue.TaggedOutput):
                tag, result = result.tag, result.value
            outputs[tag].append(result.value if isinstance(result, WindowedValue) else result)
        main = outputs.pop(None)
        if self.tags is None:
            return main
        outputs = {self.main: main, **outputs} if self.main else outputs
        return Outputs(**{tag: Elements(elements.pipeline, each) for tag, each in outputs.items()})

    def _results(self, values):
        args = [_argument(value) for value in self.args]
        kwargs = {name: _argument(value) for name, value in self.kwargs.items()}
        fn = _argument(self.fn)
        fn.setup()
        yield from fn.start_bundle() or ()
        for value in values:
            yield from fn.process(value, *args, **kwargs) or ()
        yield from fn.finish_bundle() or ()
        fn.teardown()


class _FlatMapFn(beam.DoFn):
    def __init__(self, function):
        self.process = function


def _flat_map(function, *args, **kwargs):
    return Step(_FlatMapFn(function), *args, **kwargs)


def _map(function, *args, **kwargs):
    return _flat_map(partial(_as_one, function), *args, **kwargs)


def _as_one(function, *args, **kwargs):
    return [function(*args, **kwargs)]


def _item(pair, index):
    return pair[index]


# Beam's own versions of these work too, but take milliseconds each to construct.
_QUICK_TRANSFORMS = {
    "ParDo": Step,
    "FlatMap": _flat_map,
    "Map": _map,
    "Keys": partial(_map, _item, 0),
    "Values": partial(_map, _item, 1),
}


def _copy(value):
    # A test may put a local function in place of a step's, and only cloudpickle can copy that.
    try:
        return pickle.loads(pickle.dumps(value))
    except (pickle.PicklingError, AttributeError):
        return pickle.loads(cloudpickle.dumps(value))


def _argument(value):
    if not isinstance(value, pvalue.AsSideInput):
        return _copy(value)
    return value._from_runtime_iterable(iter(_copy(value.pvalue.values)), value._view_options())


@singledispatch
def _evaluate(transform, inputs):
    """Return a list of the output's elements, or what a composite transform returns."""
    return transform.expand(inputs)


@_evaluate.register
def _create(transform: beam.Create, _):
    return _copy(list(transform.values))


@_evaluate.register
def _par_do(transform: beam.ParDo, elements):
    return _step_of(transform).expand(elements)


@_evaluate.register
def _tagged_par_do(transform: _MultiParDo, elements):
    step = _step_of(transform._do_transform)
    return step.with_outputs(*transform._tags, main=transform._main_tag).expand(elements)


def _step_of(par_do):
    args, kwargs = par_do.raw_side_inputs
    return Step(par_do.fn, *args, **kwargs)


@_evaluate.register(type(beam.Reshuffle()))
def _reshuffle(_, elements):
    """A shuffle keeps no order, so this one reverses it."""
    return _copy(elements.values[::-1])


@_evaluate.register
def _flatten(_: beam.Flatten, collections):
    return [value for elements in collections for value in elements.values]


@_evaluate.register
def _group_by_key(_: beam.GroupByKey, pairs):
    groups = defaultdict(list)
    for key, value in _copy(pairs.values):
        groups[key].append(value)
    # A shuffle keeps no order, so this one reverses it.
    return list(groups.items())[::-1]


@_evaluate.register
def _combine_globally(transform: beam.CombineGlobally, elements):
    """Each half of the elements gets an accumulator, so that accumulators are merged too."""
    if not elements.values and not transform.has_defaults:
        return []
    fn = beam.CombineFn.maybe_from_callable(transform.fn)
    values = _copy(elements.values)
    halves = [half for half in (values[::2], values[1::2]) if half] or [[]]
    parts = [fn.add_inputs(fn.create_accumulator(), half) for half in halves]
    return [fn.extract_output(fn.merge_accumulators(parts))]
