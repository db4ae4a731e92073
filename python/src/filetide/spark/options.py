"""Auto Loader's and Spark's option names, translated. One that cannot be honoured is an error."""

import difflib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from filetide.reading import ReadOptions
from filetide.reading.ddl import split_names
from filetide.reading.schema import RESCUED_DATA
from filetide.stream import StreamOptions

_Value = TypeVar("_Value")

_FORMATS = {"json": "json", "csv": "csv", "parquet": "parquet", "text": "text", "binaryFile": "binary"}
_SIZE = re.compile(r"(\d+)\s*([kmgt]?)i?b?", re.IGNORECASE)
# The most that the service allows, and so the most batches in one `Trigger.Once`.
MOST_IN_FLIGHT = 1000
_SPELLING = {
    "format": "cloudFiles.format",
    "delimiter": "sep",
    "skip_rows": "skipRows",
    "decimal_point": "filetide.decimalPoint",
    "time_zone": "timeZone",
    "malformed=rescue": "mode=PERMISSIVE",
}


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    path: str
    stream: str
    server: str | None
    token: str | None
    stream_options: StreamOptions
    read: ReadOptions
    storage: dict[str, str]
    schema_location: str | None
    evolution: str | None
    rescued_column: str | None
    read_content: bool
    source_columns: bool
    metadata_column: bool
    on_replace: str | None
    ignore_missing: bool
    fail_fast: bool
    tasks: int

    @property
    def rescued_name(self) -> str:
        return self.rescued_column or RESCUED_DATA


def parse(given: Mapping[str, str], session_zone: str, cores: int) -> SourceOptions:
    options = _Options(given)
    mode = options.choice("mode", "PERMISSIVE", "FAILFAST")
    zone = options.get("timeZone", str) or session_zone
    parsed = SourceOptions(
        path=options.require("path", "give load() the folder to read"),
        stream=options.require(
            "filetide.stream",
            "it names this query's place in the service, since Spark does not tell a Python source its checkpoint",
        ),
        server=options.get("filetide.server", str),
        token=options.get("filetide.token", str),
        stream_options=_stream_options(options, zone),
        read=_read_options(options, zone, rescue=mode == "PERMISSIVE"),
        storage=options.prefixed("filetide.storage."),
        schema_location=options.get("cloudFiles.schemaLocation", str),
        evolution=options.choice(
            "cloudFiles.schemaEvolutionMode", "addNewColumns", "rescue", "failOnNewColumns", "none"
        ),
        rescued_column=options.first(("rescuedDataColumn", "cloudFiles.rescuedDataColumn"), str),
        read_content=options.get("filetide.readContent", _boolean) is not False,
        source_columns=bool(options.get("filetide.sourceColumns", _boolean)),
        metadata_column=bool(options.get("filetide.metadataColumn", _boolean)),
        on_replace=options.choice("filetide.onReplace", "fail", "append", "park"),
        ignore_missing=bool(options.get("ignoreMissingFiles", _boolean)),
        fail_fast=(mode == "FAILFAST") | (options.get("ignoreCorruptFiles", _boolean) is False),
        tasks=options.get("filetide.tasks", _positive) or cores,
    )
    # The service always uses file events and reconciles by itself, and the readers need no telling about line breaks.
    options.get("cloudFiles.backfillInterval", str)
    options.get("cloudFiles.useManagedFileEvents", _boolean)
    options.get("multiLine", _boolean)
    options.choice("recursiveFileLookup", "true")
    options.refuse_the_rest()
    if not parsed.read_content and parsed.read.format != "binary":
        raise ValueError("filetide.readContent=false needs cloudFiles.format=binaryFile")
    return parsed


def _stream_options(options: "_Options", zone: str) -> StreamOptions:
    def instant(text: str) -> datetime:
        value = datetime.fromisoformat(re.sub(r"\s*UTC(\+0)?$", "Z", text))
        return value if value.tzinfo else pc.assume_timezone(pa.scalar(value), zone).as_py()

    mode = options.choice("cloudFiles.cleanSource", "off", "move", "delete")
    found: Any = _given(
        include_existing_files=options.get("cloudFiles.includeExistingFiles", _boolean),
        allow_overwrites=options.get("cloudFiles.allowOverwrites", _boolean),
        max_files_per_batch=options.get("cloudFiles.maxFilesPerTrigger", _positive),
        max_bytes_per_batch=options.get("cloudFiles.maxBytesPerTrigger", _size),
        glob=options.first(("pathGlobFilter", "fileNamePattern"), str),
        modified_after=options.get("modifiedAfter", instant),
        modified_before=options.get("modifiedBefore", instant),
        include_hidden=options.get("filetide.includeHidden", _boolean),
        max_in_flight=MOST_IN_FLIGHT,
        clean_source=_given(
            mode=mode or "off",
            retention=options.get("cloudFiles.cleanSource.retentionDuration", _interval),
            move_destination=options.get("cloudFiles.cleanSource.moveDestination", str),
        ),
    )
    stream_options: StreamOptions = found
    return stream_options


def _read_options(options: "_Options", zone: str, *, rescue: bool) -> ReadOptions:
    name = options.choice("cloudFiles.format", *_FORMATS)
    if name is None:
        raise ValueError(f"the option cloudFiles.format is required: one of {', '.join(_FORMATS)}")
    infer_types = options.first(("cloudFiles.inferColumnTypes", "inferColumnTypes"), _boolean)
    found = _given(
        format=_FORMATS[name],
        encoding=options.first(("encoding", "charset"), str),
        header=options.get("header", _boolean),
        delimiter=options.first(("sep", "delimiter"), lambda text: text.replace("\\t", "\t")),
        quote=options.get("quote", str),
        escape=options.get("escape", str),
        comment=options.get("comment", str),
        skip_rows=options.get("skipRows", int),
        null_value=options.get("nullValue", str),
        decimal_point=options.get("filetide.decimalPoint", str),
        whole_text=options.get("wholeText", _boolean),
        schema_hints=options.first(("cloudFiles.schemaHints", "schemaHints"), str),
        partition_columns=options.first(("cloudFiles.partitionColumns", "partitionColumns"), split_names),
    )
    malformed: Any = "rescue" if rescue else "park"
    return ReadOptions(**found, infer_types=bool(infer_types), malformed=malformed, time_zone=zone, spelling=_SPELLING)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError("expected true or false")
    return text.lower() == "true"


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise ValueError("expected a whole number above 0")
    return int(text)


def _size(text: str) -> int:
    if not (found := _SIZE.fullmatch(text.strip())):
        raise ValueError("expected a size such as 500m or 10g")
    return _positive(found[1]) << 10 * " kmgt".index(found[2].lower() or " ")


def _interval(text: str) -> str:
    return text.lower().removeprefix("interval").strip()


class _Options:
    """Hands out options by name, in any case, and knows which were never asked for."""

    def __init__(self, given: Mapping[str, str]) -> None:
        self._given = {name.lower(): value for name, value in given.items()}
        self._known: dict[str, str] = {}

    def get(self, name: str, convert: Callable[[str], _Value]) -> _Value | None:
        self._known[name.lower()] = name
        text = self._given.get(name.lower())
        try:
            return None if text is None else convert(text)
        except ValueError as error:
            raise ValueError(f"the option {name} cannot be {text!r}: {error}") from None

    def first(self, names: tuple[str, ...], convert: Callable[[str], _Value]) -> _Value | None:
        """An option that has several names."""
        values = [value for name in names if (value := self.get(name, convert)) is not None]
        if any(value != values[0] for value in values):
            raise ValueError(f"the options {' and '.join(names)} contradict each other")
        return values[0] if values else None

    def require(self, name: str, reason: str) -> str:
        if not (text := self.get(name, str)):
            raise ValueError(f"the option {name} is required: {reason}")
        return text

    def choice(self, name: str, *choices: str) -> str | None:
        def canonical(text: str) -> str:
            for choice in choices:
                if choice.lower() == text.lower():
                    return choice
            raise ValueError(f"filetide supports {', '.join(choices)}")

        return self.get(name, canonical)

    def prefixed(self, prefix: str) -> dict[str, str]:
        names = [name for name in self._given if name.startswith(prefix)]
        return {name.removeprefix(prefix): self._given.pop(name) for name in names}

    def refuse_the_rest(self) -> None:
        for name in sorted(self._given.keys() - self._known.keys()):
            near = difflib.get_close_matches(name, self._known, n=1, cutoff=0.85)
            near += [known for known in self._known if known.endswith("." + name)]
            advice = (
                f"did you mean {self._known[near[0]]}?" if near else "remove it; docs/databricks.md lists the options"
            )
            raise ValueError(f"filetide cannot honour the option {name}: {advice}")
