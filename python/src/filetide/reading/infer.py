"""Finds the types of values. `null` stands for a type that nothing has shown yet, until `settled`."""

from collections.abc import Iterable
from decimal import Decimal
from itertools import chain, islice
from types import NoneType
from typing import Any

import pyarrow as pa

from filetide.reading.chunk import Chunk, Texts, Values
from filetide.reading.fit import with_decimal_points
from filetide.reading.options import ReadOptions
from filetide.reading.scalars import DATE, INSTANT, PLAIN_FLOAT, PLAIN_INTEGER, to_text

# Objects whose keys are data would otherwise grow the schema without end. What is beyond these is rescued or is text.
MOST_FIELDS = 1000
_DEEPEST_NESTING = 12

_INT64 = range(-(1 << 63), 1 << 63)


def infer(chunk: Chunk, options: ReadOptions, settled_names: frozenset[str] = frozenset()) -> pa.DataType:
    """A struct of the chunk's columns, but for those in `settled_names`, whose type cannot change."""
    columns = _by_key(chunk.records, settled_names)
    columns |= {name: values for name, values in chunk.columns.items() if name not in settled_names}
    return _struct((name, _of_column(values, options)) for name, values in columns.items())


def widen(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    """The type that holds the values of both."""
    if first == second or second == pa.null():
        return first
    if first == pa.null():
        return second
    if pa.types.is_struct(first) and pa.types.is_struct(second):
        return _struct((field.name, field.type) for field in chain(first, second))
    if pa.types.is_list(first) and pa.types.is_list(second):
        return pa.list_(widen(first.value_type, second.value_type))
    if pa.types.is_map(first) and pa.types.is_map(second):
        return pa.map_(widen(first.key_type, second.key_type), widen(first.item_type, second.item_type))
    if all(pa.types.is_integer(kind) for kind in (first, second)):
        return first if first.bit_width > second.bit_width else second
    if all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in (first, second)):
        return pa.float64()
    if all(pa.types.is_decimal(kind) for kind in (first, second)):
        scale = max(first.scale, second.scale)
        digits = max(first.precision - first.scale, second.precision - second.scale) + scale
        return pa.decimal128(digits, scale) if digits <= 38 else pa.string()
    return pa.string()


def settled(found: pa.DataType) -> pa.DataType:
    """What has only been seen empty becomes a string, which holds whatever comes."""
    if pa.types.is_struct(found) and found.num_fields:
        return pa.struct([(field.name, settled(field.type)) for field in found])
    if pa.types.is_list(found):
        return pa.list_(settled(found.value_type))
    if pa.types.is_map(found):
        return pa.map_(settled(found.key_type), settled(found.item_type))
    return pa.string() if found == pa.null() or pa.types.is_struct(found) else found


def _struct(fields: Iterable[tuple[str, pa.DataType]]) -> pa.DataType:
    """Names that differ only in case are one field. An empty name, or one that UTF-8 cannot hold, is none."""
    merged: dict[str, tuple[str, pa.DataType]] = {}
    for name, found in fields:
        if earlier := merged.get(name.lower()):
            merged[name.lower()] = (earlier[0], widen(earlier[1], found))
        elif name and to_text(name) == name:
            merged[name.lower()] = (name, found)
    return pa.struct(list(islice(merged.values(), MOST_FIELDS)))


def _by_key(records: list[Any], skipped: frozenset[str] = frozenset()) -> dict[str, Values]:
    present = [record for record in records if record]
    keys = (key for key in dict.fromkeys(chain.from_iterable(present)) if key not in skipped)
    return {key: [record[key] for record in present if key in record] for key in islice(keys, MOST_FIELDS)}


def _of_column(values: Values, options: ReadOptions) -> pa.DataType:
    if isinstance(values, pa.Array):
        return _storable(values.type)
    if not options.infer_types:
        return pa.string()
    return _of_texts(values, options) if isinstance(values, Texts) else _of_json(values, 0)


def _of_json(values: list[Any], depth: int) -> pa.DataType:
    kinds = set(map(type, values)) - {NoneType}
    if not kinds:
        return pa.null()
    if kinds == {bool}:
        return pa.bool_()
    if kinds == {int}:
        return pa.int64() if all(value in _INT64 for value in values if value) else pa.string()
    if kinds <= {int, float, Decimal}:
        return pa.float64()
    if kinds == {dict} and depth < _DEEPEST_NESTING:
        return _struct((key, _of_json(items, depth + 1)) for key, items in _by_key(values).items())
    if kinds == {list} and depth < _DEEPEST_NESTING:
        return pa.list_(_of_json([item for items in values if items for item in items], depth + 1))
    return pa.string()


def _of_texts(values: Texts, options: ReadOptions) -> pa.DataType:
    texts = Texts({text.strip() for text in set(values) if text is not None})
    present = [text for text in texts if text]
    if not present:
        return pa.null()
    if all(map(PLAIN_INTEGER.fullmatch, present)):
        return pa.int64() if all(int(text) in _INT64 for text in present) else pa.string()
    if all(PLAIN_FLOAT.fullmatch(text) for text in with_decimal_points(texts, options) if text):
        return pa.float64()
    if all(text.lower() in ("true", "false") for text in present):
        return pa.bool_()
    if all(map(DATE.fullmatch, present)):
        return pa.date32()
    # A time without a zone stays text, rather than become an instant by a guess.
    return pa.timestamp("us", "UTC") if all(map(INSTANT.fullmatch, present)) else pa.string()


def _storable(found: pa.DataType) -> pa.DataType:
    """The nearest type that Delta and Spark have."""
    types = pa.types
    if types.is_dictionary(found):
        return _storable(found.value_type)
    if types.is_struct(found):
        return _struct((field.name, _storable(field.type)) for field in found)
    if types.is_map(found):
        return pa.map_(_storable(found.key_type), _storable(found.item_type))
    if types.is_list(found) or types.is_large_list(found) or types.is_fixed_size_list(found):
        return pa.list_(_storable(found.value_type))
    if types.is_timestamp(found):
        return pa.timestamp("us", found.tz and "UTC")
    if types.is_decimal(found):
        return pa.decimal128(found.precision, found.scale) if found.precision <= 38 else pa.string()
    if types.is_fixed_size_binary(found):
        return pa.binary()
    if types.is_signed_integer(found) or found in (pa.null(), pa.bool_(), pa.float32(), pa.float64()):
        return found
    return _NEAREST.get(found, pa.string())


_NEAREST = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    pa.date32(): pa.date32(),
    pa.date64(): pa.date32(),
    pa.binary(): pa.binary(),
    pa.large_binary(): pa.binary(),
    pa.binary_view(): pa.binary(),
}
