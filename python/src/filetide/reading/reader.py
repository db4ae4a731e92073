"""Reads one file at a time into rows of a given schema."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO
from urllib.parse import unquote

import pyarrow as pa

from filetide.model import File
from filetide.reading.chunk import CORRUPT_RECORD, Chunk, Part, Texts, joined
from filetide.reading.fit import Fitter, Misfits
from filetide.reading.formats import FIXED_SCHEMAS, chunks
from filetide.reading.infer import infer, widen
from filetide.reading.options import ReadOptions
from filetide.reading.scalars import to_json
from filetide.reading.schema import RESCUED_DATA, SOURCE_DELIVERY, SOURCE_FILE, SOURCE_VERSION, extend, with_hints
from filetide.storage import Unreadable
from filetide.storage.place import Place

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_BATCH_BYTES = 8 << 20
_MOST_PIECES = 1000


@dataclass(frozen=True)
class Reader:
    options: ReadOptions
    folder: str
    """The stream's URL: partition columns come from the folders below it."""
    provenance: Sequence[pa.Field] = (SOURCE_FILE, SOURCE_VERSION)
    """The columns that describe the file. A file's own column of such a name is rescued."""

    def data_fields(self, fields: Iterable[pa.Field]) -> list[pa.Field]:
        added = {RESCUED_DATA, *(field.name for field in self.provenance)}
        return [field for field in fields if field.name.lower() not in added]

    def chunks(self, file: File, source: IO[bytes], known: Iterable[pa.Field]) -> Iterator[Chunk]:
        partitions = self.partitions(file)
        names = []
        if not self.options.header:
            in_folders = {name.lower() for name in partitions}
            names = [field.name for field in self.data_fields(known) if field.name.lower() not in in_folders]
        for chunk in chunks(file, source, self.options, names):
            yield with_partitions(chunk, partitions)

    def partitions(self, file: File) -> dict[str, str | None]:
        wanted = self.options.partition_columns
        if wanted is None and (self.options.format == "binary" or "=" not in file.url):
            return {}
        below = Place.parse(file.url).key.removeprefix(Place.parse(self.folder).folder)
        pairs = (segment.partition("=") for segment in below.split("/")[:-1])
        found = {unquote(name): unquote(value) for name, equals, value in pairs if name and equals}
        if wanted is not None:
            by_lowercase = {name.lower(): value for name, value in found.items()}
            found = {name: by_lowercase.get(name.lower(), "") for name in wanted}
        return {name: None if value in ("", _NULL_PARTITION) else value for name, value in found.items()}

    def survey(self, parsed: Iterable[Chunk], known: Iterable[pa.Field]) -> pa.DataType:
        """A struct of what the chunks might add to `known`. Combine those of several files with `widen`."""
        settled_names = frozenset(field.name for field in known if not pa.types.is_nested(field.type))
        found = pa.struct([])
        for chunk in parsed:
            found = widen(found, infer(chunk, self.options, settled_names))
        return found

    def grown(self, known: Iterable[pa.Field], found: pa.DataType) -> list[pa.Field]:
        """`known` plus the columns that a survey found or a hint names."""
        found = widen(pa.struct(FIXED_SCHEMAS.get(self.options.format, [])), found)
        return extend(known, self.data_fields(with_hints(found, self.options)))

    def rows(
        self, bundle: Sequence[Part], schema: pa.Schema, stamps: Mapping[str, str] | None = None
    ) -> pa.RecordBatch:
        """The chunks in `schema`. Raises `Unreadable` rather than drop a value of one of its columns.

        `stamps` gives `_source_delivery` for each URL.
        """
        chunk = joined(bundle)
        fields = self.data_fields(schema)
        rescuing = RESCUED_DATA in schema.names
        try:
            arrays, misfits = Fitter(self.options, thorough=rescuing).fields(chunk, fields)
            for row, text in chunk.corrupt.items():
                misfits[row][CORRUPT_RECORD] = text
            columns = dict(zip((field.name for field in fields), arrays, strict=True))
            columns[RESCUED_DATA] = _as_json(misfits, chunk.length)
        except (ValueError, ArithmeticError, RecursionError, pa.ArrowCapacityError) as error:
            raise Unreadable(f"cannot convert the file's values: {error}") from None
        if misfits and not rescuing:
            raise Unreadable(
                f"{to_json(misfits[min(misfits)])[:200]} does not fit the schema",
                f"add the string column {RESCUED_DATA} to keep such values",
            )
        part_of_row = _part_of_each_row(bundle)
        for field in self.provenance:
            values = pa.array([_describe(file, field.name, stamps or {}) for file, _ in bundle], field.type)
            columns[field.name] = values.take(part_of_row)
        for field in schema:
            _require_values(field, columns[field.name])
        return pa.RecordBatch.from_arrays([columns[name] for name in schema.names], schema=schema)


def with_partitions(chunk: Chunk, partitions: dict[str, str | None]) -> Chunk:
    for name, value in partitions.items():
        chunk.columns.setdefault(name, Texts([value] * chunk.length))
    return chunk


def coalesced(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Joins the few rows of many small files, since writers pay for each record batch."""
    pieces: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        batch_size = batch.get_total_buffer_size()
        if pieces and (size + batch_size > _BATCH_BYTES or len(pieces) == _MOST_PIECES):
            yield _joined(pieces)
            pieces, size = [], 0
        pieces.append(batch)
        size += batch_size
    if pieces:
        yield _joined(pieces)


def _joined(pieces: list[pa.RecordBatch]) -> pa.RecordBatch:
    return pieces[0] if len(pieces) == 1 else pa.concat_batches(pieces)


def _as_json(misfits: Misfits, length: int) -> pa.Array:
    if not misfits:
        return pa.nulls(length, pa.string())
    return pa.array([to_json(misfits[row]) if row in misfits else None for row in range(length)], pa.string())


def _part_of_each_row(bundle: Sequence[Part]) -> pa.Array:
    if len(bundle) == 1:
        return pa.repeat(0, bundle[0][1].length)
    return pa.array([index for index, (_, part) in enumerate(bundle) for _ in range(part.length)], pa.int64())


def _describe(file: File, column: str, stamps: Mapping[str, str]) -> str | None:
    return {
        SOURCE_FILE.name: file.url,
        SOURCE_VERSION.name: file.version,
        SOURCE_DELIVERY.name: stamps.get(file.url),
    }[column]


def _require_values(field: pa.Field, array: pa.Array) -> None:
    if not field.nullable and array.null_count:
        raise Unreadable(f"a row has no {field.type} value for {field.name}, which is NOT NULL")
    if pa.types.is_struct(field.type):
        present = array.drop_null()
        for child, values in zip(field.type, present.flatten(), strict=True):
            _require_values(child, values)
    elif pa.types.is_list(field.type):
        _require_values(field.type.value_field, array.flatten())
