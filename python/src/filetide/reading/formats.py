"""From a file's bytes to chunks, for every format."""

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from filetide.model import File
from filetide.reading.chunk import CHUNK_BYTES, Chunk
from filetide.reading.csv_format import csv_chunks
from filetide.reading.json_format import json_chunks
from filetide.reading.options import ReadOptions
from filetide.storage import Unreadable

FIXED_SCHEMAS = {
    "text": pa.schema([("value", pa.string())]),
    "binary": pa.schema(
        [
            ("path", pa.string()),
            ("modificationTime", pa.timestamp("us", "UTC")),
            ("length", pa.int64()),
            ("content", pa.binary()),
        ]
    ),
}

# Arrow, Parquet and Spark all count a value's bytes in 31 bits.
_LARGEST_VALUE = (1 << 31) - (1 << 20)
_PARQUET_CHUNK_ROWS = 65_536
_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    "gz": gzip.open,
    "gzip": gzip.open,
    "bz2": bz2.open,
    "xz": lzma.open,
    "zst": lambda source: pa.CompressedInputStream(source, "zstd"),
    "zstd": lambda source: pa.CompressedInputStream(source, "zstd"),
    "lz4": lambda source: pa.CompressedInputStream(source, "lz4"),
}
_DAMAGE = (OSError, EOFError, ValueError, ArithmeticError, RecursionError, zlib.error, lzma.LZMAError)


def chunks(file: File, source: IO[bytes], options: ReadOptions, headerless_names: list[str]) -> Iterator[Chunk]:
    """Raises `Unreadable` for anything that is wrong with the content."""
    try:
        match options.format:
            case "json":
                yield from json_chunks(_text(file, source, options), options)
            case "csv":
                yield from csv_chunks(_text(file, source, options), options, headerless_names)
            case "text":
                yield from _text_chunks(_text(file, source, options), options)
            case "parquet":
                yield from _parquet_chunks(source)
            case "binary":
                if file.size > _LARGEST_VALUE:
                    raise Unreadable("the file is too large for one binary value, which holds under 2 GiB")
                yield binary_chunk(file, source.read())
    except UnicodeError as error:
        hint = f"set {options.name('encoding')}, for example to cp1252 or utf-16; a compressed file needs its suffix"
        raise Unreadable(f"the file is not {options.encoding} text: {error}", hint) from None
    except (*_DAMAGE, pa.ArrowNotImplementedError) as error:
        raise Unreadable(f"cannot read the file as {options.format}: {error}") from None


def binary_chunk(file: File, content: bytes) -> Chunk:
    schema = FIXED_SCHEMAS["binary"]
    values = (file.url, file.modified_at, file.size, content)
    return Chunk(1, columns={f.name: pa.array([value], f.type) for f, value in zip(schema, values, strict=True)})


def _text(file: File, source: IO[bytes], options: ReadOptions) -> IO[str]:
    suffix = file.url.rpartition(".")[2].lower()
    if suffix in ("zip", "tar", "tgz", "7z", "xlsx", "xls"):
        raise Unreadable(f"a .{suffix} file is not {options.format}", "load it as binary, or leave it out with a glob")
    if suffix in _DECOMPRESSORS:
        source = _DECOMPRESSORS[suffix](source)
    encoding = "utf-8-sig" if codecs.lookup(options.encoding).name == "utf-8" else options.encoding
    return io.TextIOWrapper(source, encoding, newline="")


def _text_chunks(text: IO[str], options: ReadOptions) -> Iterator[Chunk]:
    if options.whole_text:
        yield Chunk(1, columns={"value": pa.array([text.read()], pa.string())})
        return
    while lines := text.readlines(CHUNK_BYTES):
        yield Chunk(len(lines), columns={"value": [line.rstrip("\r\n") for line in lines]})


def _parquet_chunks(source: IO[bytes]) -> Iterator[Chunk]:
    parquet = pq.ParquetFile(source, coerce_int96_timestamp_unit="us", buffer_size=1 << 20, pre_buffer=False)
    names = parquet.schema_arrow.names
    if len(set(names)) < len(names):
        raise Unreadable("two columns of the Parquet file have the same name")
    # Spark writes instants as INT96, which has no place for a zone.
    instants = {column.path for column in parquet.schema if column.physical_type == "INT96"}
    for index in range(parquet.num_row_groups):
        group = parquet.metadata.row_group(index)
        rows = min(_PARQUET_CHUNK_ROWS, 1 + CHUNK_BYTES * group.num_rows // max(1, group.total_byte_size))
        for batch in parquet.iter_batches(rows, row_groups=[index], use_threads=False):
            columns = {
                name: column.cast(pa.timestamp("us", "UTC")) if name in instants else column
                for name, column in zip(names, batch.columns, strict=True)
            }
            yield Chunk(batch.num_rows, columns=columns)
