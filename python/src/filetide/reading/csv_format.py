"""Delimited text."""

import csv
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO

from filetide.reading.chunk import CHUNK_BYTES, CHUNK_ROWS, Chunk, Texts, Values
from filetide.reading.options import ReadOptions
from filetide.storage import Unreadable

_LARGEST_CELL = 128 << 20
_OTHER_DELIMITERS = ";\t|"


def csv_chunks(text: IO[str], options: ReadOptions, headerless_names: list[str]) -> Iterator[Chunk]:
    """Without a header, the cells take `headerless_names` in order, and then `_c0`, `_c1` and so on."""
    source = _Rows(text, options)
    rows = iter(source)
    first = next(rows, None)
    if first is None:
        return
    _check_first_row(first, options)
    if options.header:
        names = _unique([name.strip() or f"_c{index}" for index, name in enumerate(first)])
        unnamed = {name for name, cell in zip(names, first, strict=True) if not cell.strip()}
    else:
        names = headerless_names + [f"_c{index}" for index in range(len(headerless_names), len(first))]
        unnamed = set()
        rows = chain([first], rows)

    while chunk := _next_chunk(rows, source, names, options):
        # Spreadsheets save empty columns beside the data.
        chunk.columns = {name: cells for name, cells in chunk.columns.items() if name not in unnamed or any(cells)}
        yield chunk


def _next_chunk(rows: Iterator[list[str]], source: "_Rows", names: list[str], options: ReadOptions) -> Chunk | None:
    width = len(names)
    kept: list[list[str]] = []
    corrupt = {}
    start = source.consumed
    for row in rows:
        if len(row) > width and not any(row[width:]):
            del row[width:]
        if len(row) != width:
            if options.malformed != "rescue":
                raise Unreadable(
                    f"line {source.line} has {len(row)} fields where {width} were expected",
                    f"check {options.name('delimiter')} and {options.name('quote')}; pass over a title with "
                    f"{options.name('skip_rows')}; or keep such lines with {options.name('malformed=rescue')}",
                )
            corrupt[len(kept)] = source.text
            row = [""] * width
        kept.append(row)
        if len(kept) == CHUNK_ROWS or source.consumed - start > CHUNK_BYTES:
            break
    if not kept:
        return None
    nulls = ("", options.null_value)
    columns = (Texts([None if cell in nulls else cell for cell in cells]) for cells in zip(*kept, strict=True))
    named: dict[str, Values] = dict(zip(names, columns, strict=True))
    return Chunk(len(kept), columns=named, corrupt=corrupt, characters=source.consumed - start)


def _check_first_row(row: list[str], options: ReadOptions) -> None:
    """Refuses files that would otherwise load without an error, but wrongly."""
    filled = [cell for cell in row if cell.strip()]
    if any("\0" in cell for cell in row):
        raise Unreadable("the first line has NUL characters", f"for UTF-16 text, set {options.name('encoding')}")
    if options.header and filled and filled[0].startswith("sep="):
        hint = f"set {options.name('skip_rows')} to 1, and {options.name('delimiter')}"
        raise Unreadable("the first line declares a separator", hint)
    if options.delimiter is None:
        line = ",".join(row)
        other = max(_OTHER_DELIMITERS, key=line.count)
        if line.count(other) >= len(row):
            raise Unreadable(
                f"the fields seem to be separated by {other!r}, not by commas",
                f"set {options.name('delimiter')} to {other!r}, or to ',' if commas are right",
            )
    if options.header and len(filled) == 1 and len(row) > 1 and row[0] and not row[1]:
        raise Unreadable(
            f"the first line looks like a title, not a header: {filled[0][:80]!r}",
            f"set {options.name('skip_rows')} to the number of lines above the header",
        )


def _unique(names: list[str]) -> list[str]:
    """Tables tell names apart without regard to case."""
    taken: dict[str, str] = {}
    for name in names:
        candidate, count = name, 1
        while candidate.lower() in taken:
            count += 1
            candidate = f"{name}_{count}"
        taken[candidate.lower()] = candidate
    return list(taken.values())


class _Rows:
    """The rows that have any content, with the place and the text of the latest."""

    def __init__(self, text: IO[str], options: ReadOptions) -> None:
        self.line = options.skip_rows
        self.consumed = 0
        self._file = text
        self._options = options
        self._row_lines: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self._row_lines).rstrip("\r\n")

    def __iter__(self) -> Iterator[list[str]]:
        options = self._options
        csv.field_size_limit(max(csv.field_size_limit(), _LARGEST_CELL))
        reader = csv.reader(
            self._lines(),
            delimiter=options.delimiter or ",",
            quotechar=options.quote or None,
            quoting=csv.QUOTE_MINIMAL if options.quote else csv.QUOTE_NONE,
            escapechar=None if options.escape == options.quote else options.escape,
            strict=True,
        )
        try:
            for row in reader:
                if any(row) and (len(row) > 1 or not row[0].isspace()):
                    yield row
                self._row_lines.clear()
        except csv.Error as error:
            start = self.line - len(self._row_lines) + 1
            hint = f"check {', '.join(map(options.name, ('delimiter', 'quote', 'escape')))}"
            raise Unreadable(f"invalid CSV in the row that starts at line {start}: {error}", hint) from None

    def _lines(self) -> Iterator[str]:
        comment = self._options.comment
        for line in islice(self._file, self._options.skip_rows, None):
            self.line += 1
            if comment and not self._row_lines and line.startswith(comment):
                continue
            self.consumed += len(line)
            self._row_lines.append(line)
            yield line
