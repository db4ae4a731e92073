"""Fits a chunk's values to a schema, and collects those that have no place in it."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import accumulate, chain
from types import NoneType
from typing import Any

import pyarrow as pa

from filetide.reading.chunk import Chunk, Texts, Values
from filetide.reading.options import ReadOptions
from filetide.reading.scalars import PLAIN_FLOAT, PLAIN_INTEGER, parser_for, to_text

Misfits = dict[int, Any]
"""By row, the original of what did not fit. For a struct, a dict of just those fields."""

_NATURAL_KINDS = {pa.string(): str, pa.bool_(): bool, pa.binary(): bytes} | dict.fromkeys(
    (pa.int8(), pa.int16(), pa.int32(), pa.int64()), int
)
_SHORT_FLOAT = 20


@dataclass(frozen=True)
class Fitter:
    options: ReadOptions
    thorough: bool
    """Also counts as misfits the fields that the schema lacks, and spellings such as `007` that a type forgets."""

    def fields(self, chunk: Chunk, fields: list[pa.Field]) -> tuple[list[pa.Array], Misfits]:
        misfits: Misfits = defaultdict(dict)
        arrays = []
        for field, values in zip(fields, self._distribute(chunk, fields, misfits), strict=True):
            array, of_field = self.column(values, field.type)
            arrays.append(array)
            for row, original in of_field.items():
                misfits[row][field.name] = original
        return arrays, misfits

    def column(self, values: Values, target: pa.DataType) -> tuple[pa.Array, Misfits]:
        if isinstance(values, pa.Array):
            return self._from_arrow(values, target)
        if pa.types.is_struct(target):
            return self._struct(values, target)
        if pa.types.is_list(target):
            return self._list(values, target)
        if pa.types.is_map(target):
            return self._map(values, target)
        return self._scalar(values, target)

    def _distribute(self, chunk: Chunk, fields: list[pa.Field], misfits: Misfits) -> list[Values]:
        """The values of each field. A name in another case counts where the exact one has no value."""
        names = {field.name.lower(): field.name for field in fields}
        exact = set(names.values())
        found: dict[str, Values] = {}

        def place(row: int, key: str, value: Any) -> None:
            name = names.get(key.lower())
            if name is not None:
                column = found[name] = _as_list(found[name]) if name in found else [None] * chunk.length
                if column[row] is None or to_text(column[row]) == to_text(value):
                    column[row] = value
                    return
            if self.thorough:
                misfits[row][key] = value

        records = [record or {} for record in chunk.records]
        keys = set(chain.from_iterable(records))
        for name in keys & exact:
            found[name] = [record.get(name) for record in records]
        if strangers := keys - exact:
            for row, record in enumerate(records):
                for key, value in record.items():
                    if key in strangers and value is not None:
                        place(row, key, value)
        for key, values in sorted(chunk.columns.items(), key=lambda item: item[0] not in exact):
            field_name = names.get(key.lower())
            if field_name is not None and field_name not in found:
                found[field_name] = values
            elif field_name is not None or self.thorough:
                for row, value in enumerate(_as_list(values)):
                    if value is not None:
                        place(row, key, value)
        return [found[f.name] if f.name in found else pa.nulls(chunk.length, f.type) for f in fields]

    def _from_arrow(self, array: pa.Array, target: pa.DataType) -> tuple[pa.Array, Misfits]:
        if array.type == target:
            return array, {}
        if pa.types.is_dictionary(array.type):
            return self._from_arrow(array.dictionary_decode(), target)
        if isinstance(array, pa.ExtensionArray) and target != pa.string():
            return self._from_arrow(array.storage, target)
        if pa.types.is_struct(array.type) and pa.types.is_struct(target):
            columns = dict(zip((field.name for field in array.type), array.flatten(), strict=True))
            arrays, misfits = self.fields(Chunk(len(array), columns=columns), list(target))
            return pa.StructArray.from_arrays(arrays, fields=list(target), mask=array.is_null()), misfits
        if _casts_exactly(array.type, target):
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                return array.cast(target), {}
        return self.column(_as_list(array), target)

    def _struct(self, values: list[Any], target: pa.DataType) -> tuple[pa.Array, Misfits]:
        records, wrong_kind = _only(dict, values)
        arrays, misfits = self.fields(Chunk(len(values), records), list(target))
        return pa.StructArray.from_arrays(arrays, fields=list(target), mask=_null_mask(records)), misfits | wrong_kind

    def _list(self, values: list[Any], target: pa.DataType) -> tuple[pa.Array, Misfits]:
        lists, misfits = _only(list, values)
        items, of_items = self.column([item for row in lists if row for item in row], target.value_type)
        misfits |= _owners(lists, of_items, values)
        return pa.ListArray.from_arrays(_offsets(lists), items, type=target, mask=_null_mask(lists)), misfits

    def _map(self, values: list[Any], target: pa.DataType) -> tuple[pa.Array, Misfits]:
        # Arrow gives a map as a list of pairs.
        values = [dict(row) if isinstance(row, list) and all(type(p) is tuple for p in row) else row for row in values]
        maps, misfits = _only(dict, values)
        keys, of_keys = self.column([key for row in maps if row for key in row], target.key_type)
        if keys.null_count:
            # A map cannot have a null key, so those rows go whole.
            misfits |= _owners(maps, of_keys, values)
            array, others = self._map([None if row in misfits else item for row, item in enumerate(maps)], target)
            return array, misfits | others
        items, of_items = self.column([item for row in maps if row for item in row.values()], target.item_type)
        misfits |= _owners(maps, of_keys | of_items, values)
        return pa.MapArray.from_arrays(_offsets(maps), keys, items, type=target, mask=_null_mask(maps)), misfits

    def _scalar(self, values: list[Any], target: pa.DataType) -> tuple[pa.Array, Misfits]:
        kinds = set(map(type, values)) - {NoneType}
        if kinds <= {_NATURAL_KINDS.get(target)}:
            with suppress(OverflowError, ValueError):
                return pa.array(values, target), {}
        texts = self._texts(values, kinds, target)
        if target == pa.string():
            return pa.array(texts, target), {row: value for row, value in enumerate(values) if type(value) is bytes}
        if _all_plain(texts, target):
            with suppress(pa.ArrowInvalid):
                return pa.array(texts, pa.string()).cast(target), {}

        parse = parser_for(target, self.options.time_zone)
        parsed: list[Any] = [None] * len(values)
        misfits = {}
        for row, text in enumerate(texts):
            if text is None:
                continue
            try:
                parsed[row], exact = parse(text.strip())
            except (ValueError, ArithmeticError):
                misfits[row] = values[row]
            else:
                if self.thorough and not exact:
                    misfits[row] = values[row]
        return pa.array(parsed, target), misfits

    def _texts(self, values: list[Any], kinds: set[type], target: pa.DataType) -> list[str | None]:
        if isinstance(values, Texts):
            fractional = pa.types.is_floating(target) or pa.types.is_decimal(target) or pa.types.is_integer(target)
            return with_decimal_points(values, self.options) if fractional else values
        spell = str if kinds <= {int, Decimal} else to_text
        return [None if value is None else spell(value) for value in values]


def with_decimal_points(texts: Texts, options: ReadOptions) -> list[str | None]:
    """Swaps the two signs where the comma is the decimal one, so that `1.234` is then no number."""
    if options.decimal_point == ".":
        return texts
    swap = str.maketrans(".,", ",.")
    return [text and text.translate(swap) for text in texts]


def _all_plain(texts: list[str | None], target: pa.DataType) -> bool:
    """Whether Arrow's own cast, which is much faster, gives what the parser would."""
    present = [text for text in texts if text is not None]
    if target == pa.float64():
        return all(map(PLAIN_FLOAT.fullmatch, present)) and max(map(len, present), default=0) <= _SHORT_FLOAT
    return bool(pa.types.is_integer(target)) and all(map(PLAIN_INTEGER.fullmatch, present))


def _casts_exactly(source: pa.DataType, target: pa.DataType) -> bool:
    """Whether Arrow's checked cast either keeps every value or fails."""
    types = pa.types
    if types.is_timestamp(source) and types.is_timestamp(target):
        return (source.tz is None) == (target.tz is None)
    if types.is_integer(source) or types.is_decimal(source):
        return bool(types.is_integer(target) or types.is_decimal(target))
    if types.is_floating(source):
        return bool(types.is_floating(target) and target.bit_width >= source.bit_width)
    if source in (pa.binary(), pa.large_binary(), pa.binary_view()) or types.is_fixed_size_binary(source):
        return target in (pa.binary(), pa.string())
    return source == pa.null() or (source in (pa.large_string(), pa.string_view()) and target == pa.string())


def _as_list(values: Values) -> list[Any]:
    if isinstance(values, list):
        return values
    # Python's own times stop at microseconds.
    if pa.types.is_timestamp(values.type) or pa.types.is_time(values.type):
        values = values.cast(pa.string())
    return list(values.to_pylist())


def _only(kind: type, values: list[Any]) -> tuple[list[Any], Misfits]:
    misfits = {row: value for row, value in enumerate(values) if value is not None and type(value) is not kind}
    return [None if row in misfits else value for row, value in enumerate(values)] if misfits else values, misfits


def _owners(containers: list[Any], of_items: Misfits, originals: list[Any]) -> Misfits:
    """The whole lists or maps that hold a misfit, since an item means little without its place."""
    if not of_items:
        return {}
    owners = [row for row, container in enumerate(containers) for _ in container or ()]
    return {owners[item]: originals[owners[item]] for item in of_items}


def _offsets(containers: list[Any]) -> pa.Array:
    return pa.array(accumulate((len(container or ()) for container in containers), initial=0), pa.int32())


def _null_mask(values: list[Any]) -> pa.Array:
    return pa.array([value is None for value in values], pa.bool_())
