"""Takes one delivery out of unstamped rows. Several can share a URL and a version: the same bytes dropped on two
days, or files whose writer sets their time. So the rows themselves have to tell.
"""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from tempfile import TemporaryFile

import pyarrow as pa

from filetide.delta.downloads import Copy
from filetide.delta.holdings import on_disk
from filetide.delta.loads import Load
from filetide.delta.table import Table
from filetide.reading import Reader
from filetide.reading.schema import SOURCE_FILE, SOURCE_VERSION
from filetide.storage import Unreadable
from filetide.storage.local import DiskVersion

Tally = Counter[bytes]
"""How often each row occurs, by its digest."""


class UnstampedRows:
    """The rows of some loads, read from the table in one query when they are first needed."""

    def __init__(self, table: Table, reader: Reader, loads: Collection[Load]) -> None:
        self._table = table
        self._reader = reader
        self._loads = loads

    def beside(self, load: Load, copy: Copy) -> pa.Table | None:
        """The rows of `load` that other deliveries made. None unless `copy` starts with a file that is in `load`."""
        own = self._tally(self._earlier_rows(load, copy))
        held = self._tally(self._rows(load).to_batches())
        return self._take(load, held - own) if own and own <= held else None

    def is_one_delivery(self, load: Load, copy: Copy) -> bool:
        """A count, which spares most replays and renames the comparison of rows."""
        if load.version != copy.file.version:
            return False
        try:
            return load.row_count <= sum(rows.num_rows for rows in self._earlier_rows(load, copy))
        except Unreadable:
            return False

    def before(self, load: Load, discovered_at: datetime) -> pa.Table:
        """The rows of `load` that were there before the delivery of that time, for when its bytes are gone."""
        held = self._tally(self._rows(load).to_batches())
        past = self._table.rows_as_of(discovered_at, load) if on_disk(load.url) else None
        if past is not None:
            earlier = self._tally(in_schema(past, self._schema).to_batches())
            if earlier and earlier < held:
                return self._take(load, earlier)
        # Deliveries of the same bytes have the same rows. If a file also repeats each of its own, too few go.
        deliveries = math.gcd(*held.values())
        return self._take(load, Counter({row: count - count // deliveries for row, count in held.items()}))

    @cached_property
    def _schema(self) -> pa.Schema:
        return pa.schema(self._table.fields())

    @cached_property
    def _by_load(self) -> tuple[pa.Table, dict[tuple[str, str], list[int]]]:
        rows = self._table.rows(self._loads)
        indices = defaultdict(list)
        sources = zip(rows[SOURCE_FILE.name].to_pylist(), rows[SOURCE_VERSION.name].to_pylist(), strict=True)
        for index, source in enumerate(sources):
            indices[source].append(index)
        return rows, indices

    def _rows(self, load: Load) -> pa.Table:
        rows, indices = self._by_load
        return rows.take(pa.array(indices[load.url, load.version], pa.int64()))

    def _earlier_rows(self, load: Load, copy: Copy) -> Iterator[pa.RecordBatch]:
        """The rows that as much of `copy` as there was at the load's version would have given."""
        if load.version == copy.file.version:
            size = copy.stamp.size
        elif on_disk(load.url):
            size = DiskVersion.parse(load.version).size
        else:
            return
        if size > copy.stamp.size:
            return
        file = replace(copy.file, url=load.url, version=load.version, size=size)
        with TemporaryFile() as source:
            source.writelines(copy.first_bytes(size))
            source.seek(0)
            for chunk in self._reader.chunks(file, source, self._schema):
                yield self._reader.rows([(file, chunk)], self._schema)

    def _tally(self, batches: Iterable[pa.RecordBatch]) -> Tally:
        try:
            return Counter(self._digests(batches))
        except Unreadable:
            return Counter()

    def _digests(self, batches: Iterable[pa.RecordBatch]) -> Iterator[bytes]:
        names = [field.name for field in self._reader.data_fields(self._schema)]
        for batch in batches:
            for row in batch.select(names).to_pylist():
                yield hashlib.blake2b(repr(row).encode(), digest_size=16).digest()

    def _take(self, load: Load, wanted: Tally) -> pa.Table:
        rows, left = self._rows(load), wanted.copy()
        taken = []
        for digest in self._digests(rows.to_batches()):
            taken.append(left[digest] > 0)
            left[digest] -= 1
        return rows.filter(pa.array(taken, pa.bool_()))


def in_schema(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """With null for the columns and fields that were added since."""
    columns = [
        rows[field.name].cast(field.type) if field.name in rows.column_names else pa.nulls(len(rows), field.type)
        for field in schema
    ]
    return pa.Table.from_arrays(columns, schema=schema)
