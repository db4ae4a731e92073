"""The columns that filetide adds, and how a schema grows."""

from collections.abc import Iterable

import pyarrow as pa

from filetide.reading.ddl import ColumnPath, parse_columns
from filetide.reading.infer import MOST_FIELDS, settled
from filetide.reading.options import ReadOptions

RESCUED_DATA = "_rescued_data"
SOURCE_FILE = pa.field("_source_file", pa.string())
SOURCE_VERSION = pa.field("_source_version", pa.string())
SOURCE_DELIVERY = pa.field("_source_delivery", pa.string())


def extend(known: Iterable[pa.Field], found: Iterable[pa.Field]) -> list[pa.Field]:
    """`known`, whose types never change, plus the fields at any depth that only `found` has."""
    new = {field.name.lower(): field for field in found}
    fields = []
    for field in known:
        other = new.pop(field.name.lower(), None)
        fields.append(field if other is None else field.with_type(_extend_type(field.type, other.type)))
    room = max(0, MOST_FIELDS - len(fields))
    return fields + [pa.field(field.name, settled(field.type)) for field in new.values()][:room]


def with_hints(found: pa.DataType, options: ReadOptions) -> pa.DataType:
    """Hinted columns take the hint's type, and exist even if no file has them yet."""
    for path, hinted in parse_columns(options.schema_hints).items():
        found = _with_hint(found, path, hinted)
    return found


def _extend_type(known: pa.DataType, found: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(known) and pa.types.is_struct(found):
        return pa.struct(extend(known, found))
    if pa.types.is_list(known) and pa.types.is_list(found):
        return pa.list_(known.value_field.with_type(_extend_type(known.value_type, found.value_type)))
    return known


def _with_hint(found: pa.DataType, path: ColumnPath, hinted: pa.DataType) -> pa.DataType:
    if not path:
        return hinted
    name, rest = path[0], path[1:]
    if name == "element" and pa.types.is_list(found):
        return pa.list_(_with_hint(found.value_type, rest, hinted))
    fields = {field.name.lower(): field for field in found} if pa.types.is_struct(found) else {}
    field = fields.get(name.lower(), pa.field(name, pa.null()))
    fields[name.lower()] = field.with_type(_with_hint(field.type, rest, hinted))
    return pa.struct(list(fields.values()))
