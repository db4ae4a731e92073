"""How to read a stream's files."""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypedDict, get_args

import pyarrow as pa
import pyarrow.compute as pc

from filetide.reading.ddl import parse_columns

Format = Literal["json", "csv", "parquet", "text", "binary"]
Malformed = Literal["park", "rescue"]


class ReadKeywords(TypedDict, total=False):
    """The fields of `ReadOptions`, for functions that take them as keywords."""

    encoding: str
    header: bool
    delimiter: str | None
    quote: str
    escape: str | None
    comment: str | None
    skip_rows: int
    null_value: str
    decimal_point: str
    whole_text: bool
    malformed: Malformed
    infer_types: bool
    schema_hints: str
    partition_columns: Sequence[str] | None
    time_zone: str
    spelling: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    format: Format
    encoding: str = "utf-8"
    header: bool = True
    delimiter: str | None = None
    """None is a comma, and refuses a file that seems to use something else."""
    quote: str = '"'
    escape: str | None = None
    comment: str | None = None
    skip_rows: int = 0
    null_value: str = ""
    decimal_point: str = "."
    whole_text: bool = False
    malformed: Malformed = "park"
    infer_types: bool = True
    schema_hints: str = ""
    partition_columns: Sequence[str] | None = None
    """The `name=value` folders that become columns. None takes all of them."""
    time_zone: str = "UTC"
    """Of timestamps that name none."""
    spelling: Mapping[str, str] = field(default_factory=dict)
    """What the user's front end calls each option, for messages."""

    def __post_init__(self) -> None:
        self._require("format", self.format in get_args(Format), "one of " + ", ".join(get_args(Format)))
        self._require("malformed", self.malformed in get_args(Malformed), "park or rescue")
        self._require("skip_rows", self.skip_rows >= 0, "0 or more")
        self._require("decimal_point", self.decimal_point in (".", ","), "a point or a comma")
        self._require("partition_columns", not isinstance(self.partition_columns, str), "a list of names")
        self._require("quote", len(self.quote) <= 1, "one character, or empty")
        for name in ("delimiter", "escape", "comment"):
            value = getattr(self, name)
            self._require(name, value is None or (len(value) == 1 and value not in "\r\n"), "one character")
        self._require("delimiter", (self.delimiter or ",") != self.quote, "different from the quote")
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            self._require("encoding", False, "an encoding such as utf-8, utf-16 or cp1252")
        try:
            pc.assume_timezone(pa.array([0], pa.timestamp("s")), self.time_zone)
        except pa.ArrowInvalid:
            self._require("time_zone", False, "a zone such as UTC or Europe/Paris")
        parse_columns(self.schema_hints)

    def name(self, option: str) -> str:
        """An option, or an `option=value`, as the user would write it."""
        return self.spelling.get(option, option)

    def _require(self, option: str, holds: bool, expected: str) -> None:
        if not holds:
            raise ValueError(f"{self.name(option)} must be {expected}, not {getattr(self, option)!r}")
