"""What a DataArray or a Dataset holds while a call is traced, and how a result gets its variables and labels."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from jitfuse.adapters.xarray import attributes, forms, samples, variables
from jitfuse.adapters.xarray.attributes import Attributes, Term
from jitfuse.adapters.xarray.calls import Call
from jitfuse.adapters.xarray.forms import OWN, Form
from jitfuse.adapters.xarray.samples import Labelled, Origin, Place, Plain, Tags
from jitfuse.adapters.xarray.variables import Carried, Dims, Selection, Variable
from jitfuse.wrappers import Unsupported, Wrapper, ask, call, read, types_of

# Computes one variable of a result. It gets that variable's dimensions and dtype, and a `Piece` for each operand.
Kernel = Callable[..., Any]

_NAME, _OWN_VARIABLE, _COORDS, _VARIABLES = map(operator.attrgetter, ("_name", "_variable", "_coords", "_variables"))


class Piece(NamedTuple):
    """The array of an operand. One without labels has None for its dimensions."""

    array: Any
    dims: Dims | None

    def along(self, dims: Dims) -> Any:
        """Return the array as it is broadcast against one with these dimensions."""
        return self.array if self.dims is None else variables.arranged(self.array, self.dims, dims)


class Contents(NamedTuple):
    """A DataArray has a name, and a Dataset has attributes and an encoding."""

    form: Form
    parts: tuple[Wrapper, ...]  # its variables, in the order of the form's names
    name: Any = None
    attrs: Wrapper | None = None
    encoding: Term = ()
    is_label: bool = False  # whether its data are those of a coordinate, which the plan takes to be constant

    def variable(self, name: Hashable = OWN) -> Wrapper:
        return self.parts[self.form.names.index(name)]

    def piece(self, name: Hashable = OWN, may_be_lazy: bool = False) -> Piece:
        name = OWN if self.form.kind is xr.DataArray else name
        if name not in self.form.data_names:
            raise Unsupported("with variables that differ")
        return Piece(variables.array_of(self.variable(name), may_be_lazy), self.form.dims_of(name))

    def size(self, dim: Hashable) -> Any:
        names = [name for name in (*self.form.data_names, *self.form.names) if dim in self.form.dims_of(name)]
        return variables.size_of(self.variable(names[0]), dim)


def _is_unnamed(real: xr.DataArray) -> bool:
    return real._name is None


def given_contents(wrapper: Wrapper) -> Contents:
    form = forms.form_of(ask(forms.structure, wrapper))
    if form.kind is xr.Dataset:
        parts = [read(operator.getitem, read(_VARIABLES, wrapper), name) for name in form.names]
        return Contents(form, tuple(parts), None, read(variables.ATTRS, wrapper), read(variables.ENCODING, wrapper))
    parts = [read(operator.getitem, read(_COORDS, wrapper), name) for name in form.names[1:]]
    name = None if ask(_is_unnamed, wrapper) else read(_NAME, wrapper)
    return Contents(form, (read(_OWN_VARIABLE, wrapper), *parts), name)


def unlabelled(array: Any, dims: Dims) -> Contents:
    """Return the contents of a DataArray that has only data."""
    form = forms.form_of((xr.DataArray, ((OWN, dims, xr.Variable),), (), (), (), dims))
    return Contents(form, (Variable(dims, array),))


def check_aligned(operands: Sequence[Contents]) -> None:
    """Refuse operands that xarray would have to align."""
    for dim in dict.fromkeys(dim for operand in operands for dim in operand.form.indexed):
        first, *others = [operand.variable(dim) for operand in operands if dim in operand.form.indexed]
        if not all(variables.are_equal(first, other) for other in others):
            raise Unsupported("with labels that differ")
    for dim in dict.fromkeys(dim for operand in operands for dim in operand.form.dims):
        holder, *rest = [operand for operand in operands if dim in operand.form.dims]
        if not all(holder.size(dim) == other.size(dim) for other in rest):
            raise Unsupported("with sizes that differ")


def _are_named_alike(a: Any, b: Any) -> bool:
    if a is b or not (isinstance(a, Wrapper) or isinstance(b, Wrapper)):
        return a is b or a == b
    return bool(ask(operator.eq, a, b))


class _Derivation:
    """Describes operands for their samples, and then makes the parts of the result from theirs."""

    def __init__(self, operands: Sequence[Any], computes: bool, compares: bool) -> None:
        self._operands, self._computes, self._compares = operands, computes, compares
        self.labelled = [operand for operand in operands if isinstance(operand, Contents)]
        self.names: list[Any] = []
        self._coords: list[tuple[Hashable, bool, Wrapper] | None] = []  # one of each set of equal variables

    def _number_of_name(self, name: Any) -> int | None:
        if name is None:
            return None
        found = next((at for at, other in enumerate(self.names) if _are_named_alike(other, name)), len(self.names))
        self.names[found:] = self.names[found:] or [name]
        return found

    def _fill(self, operand: Contents, name: Hashable) -> int | np.dtype:
        """Return the dtype of a variable that is computed with, or else a number that equal variables share."""
        variable, is_index = operand.variable(name), name in operand.form.indexed
        if name not in operand.form.coords:
            if name != OWN and any(name in other.form.coords for other in self.labelled):
                raise Unsupported("with a variable that is also a coordinate")
            if self._computes:
                return variables.array_of(variable, may_be_lazy=True).dtype
            self._coords.append(None)
            return len(self._coords) - 1
        matters = is_index or (self._compares and not any(name in other.form.indexed for other in self.labelled))
        for number, known in enumerate(self._coords if matters else ()):
            if known and known[:2] == (name, is_index) and (is_index or variables.are_equal(known[2], variable)):
                return number
        self._coords.append((name, is_index, variable))
        return len(self._coords) - 1

    def described(self, operand: Any) -> Sequence[Labelled | Plain]:
        """Return the description of an operand, or one for each type if the data decide that of a number."""
        if isinstance(operand, Contents):
            fills = tuple(self._fill(operand, name) for name in operand.form.names)
            return [Labelled(operand.form, self._number_of_name(operand.name), fills)]
        if not variables.is_plain(operand):
            raise Unsupported("with an operand that is not numeric")
        if operand.__class__ is np.ndarray:
            return [Plain(np.ndarray, operand.dtype, operand.ndim)]
        return [Plain(kind, None, 0) for kind in types_of(operand)]

    def _attrs_at(self, place: Place) -> Wrapper:
        operand = self._operands[place[0]]
        is_own = place[1] == OWN and operand.form.kind is xr.Dataset
        return operand.attrs if is_own else variables.attrs_of(operand.variable(place[1]))

    def _encoding_at(self, place: Place) -> Term:
        operand = self._operands[place[0]]
        is_own = place[1] == OWN and operand.form.kind is xr.Dataset
        return operand.encoding if is_own else variables.encoding_of(operand.variable(place[1]))

    @staticmethod
    def _term(tags: Tags, terms: list[Term]) -> Term:
        term = attributes.merged(*terms) if len(terms) == 2 else terms[0] if terms else ()
        return attributes.copied(term) if tags.is_deep else term

    def attrs(self, tags: Tags) -> Wrapper:
        found = [self._attrs_at(place) for place in tags.places]
        return found[0] if tags.is_shared else Attributes(self._term(tags, [*map(attributes.term_of, found)]))

    def encoding(self, tags: Tags) -> Term:
        return self._term(tags, [*map(self._encoding_at, tags.places)])

    def computed(self, name: Hashable, dims: Dims, origin: Origin, kernel: Kernel) -> Wrapper:
        if not variables.is_numeric(origin.dtype):
            raise Unsupported("with a result that is not numeric")
        lazily = getattr(kernel, "takes_lazy_arrays", False)
        pieces = [x.piece(name, lazily) if isinstance(x, Contents) else Piece(x, None) for x in self._operands]
        array = kernel(dims, origin.dtype, *pieces)
        array = array if array.__class__ is np.ndarray or isinstance(array, Wrapper) else call(np.asarray, array)
        if array.dtype != origin.dtype or array.ndim != len(dims):
            raise Unsupported("with a result of another dtype or rank")
        return Variable(dims, array, self.attrs(origin.attrs), self.encoding(origin.encoding))

    def carried(self, form: Form, name: Hashable, origin: Origin, place: Place, selection: Selection) -> Wrapper:
        operand, dims = self._operands[place[0]], form.dims_of(name)
        source, source_dims = operand.variable(place[1]), operand.form.dims_of(place[1])
        selection = tuple((dim, key) for dim, key in selection if dim in source_dims)
        if origin.is_shared and all(variables.is_whole(key) for _, key in selection):
            return source
        if set(dims) != set(variables.dims_after(selection, source_dims)):
            raise Unsupported("that broadcasts a coordinate")
        attrs, encoding = self.attrs(origin.attrs), self.encoding(origin.encoding)
        how = "index" if name in form.index_variables else "copy" if origin.is_copy else "view"
        keeps_index = how == "index" or (how == "view" and place[1] in operand.form.index_variables)
        if name in form.coords or keeps_index or not variables.has_array(source):
            return Carried(source, selection, dims, attrs, encoding, how)
        array = variables.array_of(source)
        array = array[(*variables.key_of(selection, source_dims), ...)] if selection else array
        array = variables.arranged(array, variables.dims_after(selection, source_dims), dims)
        return Variable(dims, array.copy(order="K") if origin.is_copy else array, attrs, encoding)


def derived(
    operation: Call,
    operands: Sequence[Any],
    kernel: Kernel | None = None,
    selection: Selection = (),
    compares: bool = True,
) -> Contents:
    """Return the result of an operation, with the labels that xarray gives it.

    The kernel computes its data. Whatever is not computed is taken from an operand, and cut by the selection.
    An operation that `compares` depends on whether the operands' coordinates are equal, beyond their indexes.
    """
    derivation = _Derivation(operands, kernel is not None, compares)
    check_aligned(derivation.labelled)
    options, described = ask(samples.current_options), itertools.product(*map(derivation.described, operands))
    outline, *others = [samples.outline(operation, each, kernel is not None, options) for each in described]
    if any(other != outline for other in others):
        raise Unsupported("with a number whose type depends on the data")
    form, parts = outline.form, []
    for name, dims, origin in zip(form.names, form.variable_dims, outline.variables):
        if origin.place is not None:
            parts.append(derivation.carried(form, name, origin, origin.place, selection))
        elif kernel and name not in form.index_variables:
            parts.append(derivation.computed(name, dims, origin, kernel))
        else:
            raise Unsupported("that makes an index")
    data = [origin for name, origin in zip(form.names, outline.variables) if name not in form.coords]
    viewed = [(operands[each.place[0]], each.place[1]) for each in data if each.place and not each.is_copy]
    is_label = any(
        operand.is_label or (name in operand.form.coords and not variables.is_given_index(operand.variable(name)))
        for operand, name in viewed
    )
    if form.kind is xr.DataArray:
        name = derivation.names[outline.name[0]] if type(outline.name) is tuple else outline.name
        return Contents(form, tuple(parts), name, is_label=is_label)
    if is_label:
        raise Unsupported("that makes a variable of a coordinate")
    return Contents(form, tuple(parts), None, derivation.attrs(outline.attrs), derivation.encoding(outline.encoding))
