"""JSON objects: one on each line, spread over lines, or in an array."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import IO, Any, cast

from filetide.reading.chunk import CHUNK_BYTES, CHUNK_ROWS, Chunk
from filetide.reading.options import ReadOptions
from filetide.storage import Unreadable

_BLOCK_CHARACTERS = 1 << 20
_LARGEST_RECORD = 128 << 20
# A cut through `-Infinity` or an escaped surrogate pair is reported at the token's start.
_LONGEST_TOKEN = 16
_NOT_SPACE = re.compile(r"[^ \t\r\n]")
# Decimal keeps every digit until the column's type is known.
_decode = json.JSONDecoder(parse_float=Decimal).raw_decode


def json_chunks(text: IO[str], options: ReadOptions) -> Iterator[Chunk]:
    scanner = _Scanner(text)
    chunk, chunk_start = Chunk(0), 0
    for record in _records(scanner, options):
        if isinstance(record, str):
            chunk.corrupt[chunk.length] = record
            chunk.records.append(None)
        else:
            chunk.records.append(record)
        chunk.length += 1
        chunk.characters = scanner.consumed - chunk_start
        if chunk.length == CHUNK_ROWS or chunk.characters > CHUNK_BYTES:
            yield chunk
            chunk, chunk_start = Chunk(0), scanner.consumed
    if chunk.length:
        yield chunk


def _records(scanner: "_Scanner", options: ReadOptions) -> Iterator[dict[str, Any] | str]:
    """Each object, or the text of a line that is rescued."""
    while first := scanner.peek():
        if first == "[" and scanner.opens_array_of_objects():
            yield from _array(scanner)
            continue
        try:
            yield scanner.record()
        except Unreadable as problem:
            if options.malformed != "rescue":
                hint = f"check {options.name('format')}, or keep such lines with {options.name('malformed=rescue')}"
                raise Unreadable(problem.detail, hint) from None
            yield scanner.rest_of_line()


def _array(scanner: "_Scanner") -> Iterator[dict[str, Any]]:
    scanner.skip("[")
    while scanner.peek() != "]":
        yield scanner.record()
        if scanner.peek() != "]":
            scanner.skip(",")
    scanner.skip("]")


class _Scanner:
    """Feeds the standard decoder one value at a time, so that a file of any size takes bounded memory."""

    def __init__(self, text: IO[str]) -> None:
        self._text = text
        self._buffer = ""
        self._at = 0
        self._dropped_characters = 0
        self._dropped_lines = 0

    @property
    def consumed(self) -> int:
        return self._dropped_characters + self._at

    def peek(self) -> str:
        """Moves to the next character that is not white space. Empty at the end."""
        # The usual case, which a search would slow down.
        if self._buffer.startswith("\n{", self._at):
            self._at += 1
            return "{"
        while not (found := _NOT_SPACE.search(self._buffer, self._at)):
            self._at = len(self._buffer)
            if not self._read_more():
                return ""
        self._at = found.start()
        return found.group()

    def opens_array_of_objects(self) -> bool:
        while not (found := _NOT_SPACE.search(self._buffer, self._at + 1)):
            if not self._read_more():
                return False
        return found.group() in "{]"

    def skip(self, expected: str) -> None:
        if self.peek() != expected:
            raise self._invalid(self._at, f"expected {expected!r}, or the end of the array")
        self._at += 1

    def record(self) -> dict[str, Any]:
        """The object that `peek` has moved to."""
        if not self._buffer.startswith("{", self._at):
            found = self._buffer[self._at : self._at + 20]
            raise self._invalid(self._at, f"expected an object, found {repr(found) if found else 'the end'}")
        while True:
            try:
                record, self._at = _decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                cut_short = error.msg.startswith("Unterminated") or len(self._buffer) - error.pos < _LONGEST_TOKEN
                if not (cut_short and self._read_more()):
                    raise self._invalid(error.pos, error.msg) from None
            else:
                return cast("dict[str, Any]", record)

    def rest_of_line(self) -> str:
        while (end := self._buffer.find("\n", self._at)) < 0:
            if not self._read_more():
                end = len(self._buffer)
                break
        line, self._at = self._buffer[self._at : end], end
        return line.removesuffix("\r")

    def _read_more(self) -> bool:
        unread = len(self._buffer) - self._at
        if unread > _LARGEST_RECORD:
            raise self._invalid(self._at, f"a record is larger than {_LARGEST_RECORD >> 20} MiB")
        # Doubling keeps the repeated attempts at one long record linear.
        block = self._text.read(max(_BLOCK_CHARACTERS, unread))
        if block:
            self._dropped_characters += self._at
            self._dropped_lines += self._buffer.count("\n", 0, self._at)
            self._buffer, self._at = self._buffer[self._at :] + block, 0
        return bool(block)

    def _invalid(self, position: int, reason: str) -> Unreadable:
        line = self._dropped_lines + self._buffer.count("\n", 0, position) + 1
        return Unreadable(f"invalid JSON at line {line}: {reason}")
