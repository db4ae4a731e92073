"""Column lists in Spark's notation, such as `id bigint, tags array<string>, user.age int`."""

import re
from collections.abc import Callable
from typing import TypeVar

import pyarrow as pa

ColumnPath = tuple[str, ...]
_Item = TypeVar("_Item")

_TOKEN = re.compile(r"`(?:[^`]|``)+`|\w+|\S")
_SIMPLE_TYPES = {
    name: arrow_type
    for names, arrow_type in [
        ("string", pa.string()),
        ("boolean", pa.bool_()),
        ("tinyint byte", pa.int8()),
        ("smallint short", pa.int16()),
        ("int integer", pa.int32()),
        ("bigint long", pa.int64()),
        ("float real", pa.float32()),
        ("double", pa.float64()),
        ("date", pa.date32()),
        ("timestamp timestamp_ltz", pa.timestamp("us", "UTC")),
        ("timestamp_ntz", pa.timestamp("us")),
        ("binary", pa.binary()),
    ]
    for name in names.split()
}


def parse_columns(text: str) -> dict[ColumnPath, pa.DataType]:
    if not text.strip():
        return {}
    parser = _Parser(text)
    columns = parser.separated(",", parser.column)
    parser.expect("")
    return dict(columns)


def parse_schema(text: str) -> pa.Schema:
    columns = parse_columns(text)
    if dotted := [".".join(path) for path in columns if len(path) > 1]:
        raise ValueError(f"write {dotted[0]} as a struct<...>, or put backticks around a name that has a dot")
    return pa.schema([(path[0], column_type) for path, column_type in columns.items()])


def split_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = ["", *reversed(_TOKEN.findall(text))]

    def column(self) -> tuple[ColumnPath, pa.DataType]:
        return tuple(self.separated(".", self._name)), self._type()

    def separated(self, separator: str, item: Callable[[], _Item]) -> list[_Item]:
        items = [item()]
        while self._accept(separator):
            items.append(item())
        return items

    def expect(self, token: str) -> None:
        if not self._accept(token):
            raise self._error(repr(token) if token else "a comma")

    def _type(self) -> pa.DataType:
        word = self._tokens[-1].lower()
        if word not in (*_SIMPLE_TYPES, "decimal", "array", "map", "struct"):
            raise self._error("a type such as string, bigint, double, decimal(10,2), date or timestamp")
        self._tokens.pop()
        if word in _SIMPLE_TYPES:
            return _SIMPLE_TYPES[word]
        if word == "decimal":
            return self._decimal()
        self.expect("<")
        if word == "struct":
            nested = pa.struct(self.separated(",", self._field))
        elif word == "array":
            nested = pa.list_(self._type())
        else:
            key = self._type()
            self.expect(",")
            nested = pa.map_(key, self._type())
        self.expect(">")
        return nested

    def _decimal(self) -> pa.DataType:
        if not self._accept("("):
            return pa.decimal128(10, 0)
        precision = self._number()
        scale = self._number() if self._accept(",") else 0
        self.expect(")")
        return pa.decimal128(precision, scale)

    def _field(self) -> pa.Field:
        name = self._name()
        self._accept(":")
        return pa.field(name, self._type())

    def _name(self) -> str:
        if not re.fullmatch(r"\w+|`.+`", self._tokens[-1], re.DOTALL):
            raise self._error("a column name")
        token = self._tokens.pop()
        return token[1:-1].replace("``", "`") if token.startswith("`") else token

    def _number(self) -> int:
        if not self._tokens[-1].isdecimal():
            raise self._error("a number")
        return int(self._tokens.pop())

    def _accept(self, token: str) -> bool:
        found = self._tokens[-1] == token
        if found:
            self._tokens.pop()
        return found

    def _error(self, expected: str) -> ValueError:
        found = repr(self._tokens[-1]) if self._tokens[-1] else "the end"
        return ValueError(f"cannot read the columns {self._text!r}: expected {expected}, found {found}")
