"""The one codec of saved state: dataclasses to JSON values and arrays, and back by their types.

Decoding checks every value against its field's type, and then calls the class's `validate`, if it
has one, for the shapes and indices that kernels rely on. A class that is no dataclass, such as an
estimator, has `to_state` and `from_state` of its own.
"""

import dataclasses
from functools import cache
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    TypeVar,
    Union,
    cast,
    get_args,
    get_origin,
    get_type_hints,
)

import numpy as np
import polars as pl

from hgr.base.arrays import Array, Bools, Floats, Ints

Saved = TypeVar("Saved")

UNSAVED = {"saved": False}  # the `metadata` of a field that stays in memory
_DTYPES: dict[object, type] = {Floats: np.float64, Ints: np.int64, Bools: np.bool_}
_MOST_INLINE = 2048  # an entry of its own for each column's few numbers would be slow


def to_state(value: object) -> Any:
    """Nested dicts and lists of JSON values and arrays."""
    if dataclasses.is_dataclass(value):
        kept = (field.name for field in dataclasses.fields(value) if field.metadata != UNSAVED)
        return {name: to_state(getattr(value, name)) for name in kept}
    if hasattr(value, "to_state"):
        return value.to_state()
    if isinstance(value, np.ndarray):
        return value.tolist() if value.ndim == 1 and len(value) <= _MOST_INLINE else value
    if isinstance(value, pl.DataFrame):
        return value.to_dict(as_series=False)
    if isinstance(value, dict):  # as pairs, since JSON would turn a key 3 into "3"
        return [[to_state(key), to_state(item)] for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [to_state(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def from_state(kind: type[Saved], state: Any) -> Saved:
    """The inverse of `to_state`. A state that does not fit raises `ValueError` or `TypeError`."""
    return cast(Saved, _decode(kind, state))


def check(sound: object, fault: str) -> None:
    """For `validate` methods."""
    if not sound:
        raise ValueError(fault)


def is_finite(array: Array, *shape: int) -> bool:
    """Whether the array has this shape and only finite values."""
    return array.shape == shape and bool(np.isfinite(array).all())


@cache
def _field_types(kind: type) -> dict[str, Any]:
    return get_type_hints(kind, include_extras=True)


def _decode(kind: Any, state: Any) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind in (str, bool, int, NoneType):
        check(type(state) is kind, f"expected {kind}")
        return state
    if kind is float:
        check(type(state) in (int, float), "expected a number")
        return float(state)
    if origin is Annotated:  # a frame, with its schema
        try:
            return pl.DataFrame({name: state[name] for name in arguments[1]}, arguments[1])
        except pl.exceptions.PolarsError as error:
            raise ValueError("a table is malformed") from error
    if kind in _DTYPES:
        array = np.asarray(state)
        check(array.ndim and array.dtype.kind in "biuf", "expected an array of numbers")
        return np.ascontiguousarray(array, _DTYPES[kind])
    if origin is Literal:
        check(state in arguments, f"expected one of {arguments}")
        return state
    if origin in (Union, UnionType):
        return state if type(state) in arguments else _decode(arguments[0], state)
    if origin is dict:
        pairs = state.items() if isinstance(state, dict) else state
        return {_decode(arguments[0], key): _decode(arguments[1], item) for key, item in pairs}
    if origin in (list, tuple):
        check(isinstance(state, list), "expected a list")
        repeated = origin is list or arguments[-1] is ...
        kinds = arguments[:1] * len(state) if repeated else arguments
        return origin(_decode(*pair) for pair in zip(kinds, state, strict=True))
    if not dataclasses.is_dataclass(kind):
        return kind.from_state(state)
    types = _field_types(cast(type, kind))
    value = cast(Any, kind)(**{name: _decode(types[name], item) for name, item in state.items()})
    if hasattr(value, "validate"):
        value.validate()
    return value
