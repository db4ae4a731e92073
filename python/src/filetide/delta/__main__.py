"""`python -m filetide.delta`: the loader as a command."""

import argparse
import dataclasses
import json
import logging
import signal
import sys
from itertools import zip_longest
from typing import Any, get_args

from deltalake.exceptions import DeltaError

from filetide.client import Client
from filetide.delta.loader import Progress, load
from filetide.errors import FiletideError
from filetide.reading.ddl import split_names
from filetide.reading.options import Format, Malformed, ReadKeywords
from filetide.stream import StreamOptions

_SPELLING = {name: "--" + name.replace("_", "-") for name in ("format", *ReadKeywords.__annotations__)} | {
    "malformed=rescue": "--malformed rescue"
}
_OVERWRITES: dict[str, bool | str | None] = {"true": True, "false": False, "as_new": "as_new", "unset": None}


def main() -> int:
    parser = _parser()
    arguments = vars(parser.parse_args(_with_overwrites_spelled_out(sys.argv[1:])))
    logging.basicConfig(format="%(message)s")
    logging.getLogger("filetide").setLevel(logging.INFO)
    # Unwinds like Ctrl-C, which releases the batch and removes the downloads.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    as_json = arguments.pop("json", False)
    try:
        done = _run(arguments)
    except ValueError as error:
        parser.error(str(error))
    except (FiletideError, DeltaError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    print(json.dumps(dataclasses.asdict(done)) if as_json else _summary(done))
    return 0


def _run(arguments: dict[str, Any]) -> Progress:
    client = Client(arguments.pop("server", None), arguments.pop("token", None))
    options: Any = {name: arguments.pop(name) for name in StreamOptions.__annotations__ if name in arguments}
    clean_source = {
        name: arguments.pop(name) for name in ("mode", "retention", "move_destination") if name in arguments
    }
    if clean_source:
        options["clean_source"] = clean_source
    for name in ("storage_options", "source_options"):
        if name in arguments:
            arguments[name] = dict(arguments[name])
    stream = client.stream(arguments.pop("stream"), arguments.pop("path"), **options)
    return load(stream, spelling=_SPELLING, **arguments)


def _summary(done: Progress) -> str:
    notes = {
        "rows with rescued data": done.rescued_rows,
        "files already in the table": done.already_loaded,
        "files parked (see `filetide stream files`)": done.parked,
        "files gone before they were read": done.missing,
        "files rewritten before they were read": done.superseded,
    }
    lines = [f"{what}: {count}" for what, count in notes.items() if count]
    return "\n".join([f"loaded {done.rows} rows from {done.files} files", *lines])


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m filetide.delta",
        usage="%(prog)s STREAM PATH TABLE --format FORMAT [options]",
        description="Loads the files that arrive under PATH into a Delta table, each exactly once.",
        argument_default=argparse.SUPPRESS,
    )
    add = parser.add_argument
    add("stream", metavar="STREAM", help="the name under which the service remembers what is loaded")
    add("path", metavar="PATH", help="a URL, a volume path or a folder")
    add("table", metavar="TABLE", help="the table's URL or folder; created if need be")
    add("--format", required=True, choices=get_args(Format))
    add("--available-now", action="store_true", help="load what is there now, then stop")
    add("--json", action="store_true", help="print the totals as JSON")
    add("--server", metavar="URL", help="default: FILETIDE_SERVER, or else this machine")
    add("--token", help="default: FILETIDE_TOKEN, or else the local service's")

    add = parser.add_argument_group("which files").add_argument
    add("--glob", metavar="PATTERN", help="only the files that match")
    add("--include-existing-files", action=argparse.BooleanOptionalAction, help="for a new stream; on by default")
    add("--include-hidden", action="store_true", help="also names that start with . or _")
    add(
        "--allow-overwrites",
        nargs="?",
        const=True,
        type=_overwrites,
        metavar="|".join(_OVERWRITES),
        help="an overwritten file replaces its rows (true), is passed over (false), is added (as_new) or is parked",
    )
    add("--modified-after", metavar="TIME")
    add("--modified-before", metavar="TIME")
    add("--max-files-per-batch", type=int, metavar="N")
    add("--max-bytes-per-batch", type=int, metavar="N")
    add("--lease-duration", metavar="DURATION")
    add("--clean-source", dest="mode", choices=("off", "move", "delete"), help="what becomes of loaded files")
    add("--clean-source-retention", dest="retention", metavar="DURATION")
    add("--move-destination", metavar="URL")

    add = parser.add_argument_group("reading").add_argument
    add("--encoding", metavar="NAME", help="default: utf-8")
    add("--header", action=argparse.BooleanOptionalAction, help="whether CSV starts with names; on by default")
    add(
        "--delimiter",
        type=lambda text: text.replace("\\t", "\t"),
        metavar="CHAR",
        help=r"default: a comma; \t is a tab",
    )
    add("--quote", metavar="CHAR")
    add("--escape", metavar="CHAR")
    add("--comment", metavar="CHAR", help="pass over the CSV lines that start with it")
    add("--skip-rows", type=int, metavar="N", help="lines above the CSV header")
    add("--null-value", metavar="TEXT")
    add("--decimal-point", metavar="CHAR")
    add("--whole-text", action="store_true", help="a row for each text file, not for each line")
    add(
        "--malformed", choices=get_args(Malformed), help="park a file that has a bad line (default), or rescue the line"
    )
    add("--time-zone", metavar="ZONE", help="of timestamps that name none; default: UTC")
    add("--partition-columns", type=split_names, metavar="NAMES", help="the name=value folders to read; default: all")

    add = parser.add_argument_group("the table").add_argument
    add("--schema", metavar="COLUMNS", help="of a new table, such as 'id bigint, day date'")
    add("--schema-hints", metavar="COLUMNS", help="the types that some columns get when they are added")
    add("--infer-types", action=argparse.BooleanOptionalAction, help="otherwise new columns are strings; on by default")
    add("--new-columns", choices=("add", "rescue"), help="default: add")
    add("--partition-by", type=split_names, metavar="NAMES", help="of a new table")
    for name, text in (("storage", "for the table and the files"), ("source", "for the files instead")):
        add(f"--{name}-option", dest=f"{name}_options", action="append", type=_pair, metavar="KEY=VALUE", help=text)
    return parser


def _with_overwrites_spelled_out(words: list[str]) -> list[str]:
    """Keeps a bare `--allow-overwrites` from taking the stream, the path or the table for its value."""
    return [
        "--allow-overwrites=true" if word == "--allow-overwrites" and following not in _OVERWRITES else word
        for word, following in zip_longest(words, words[1:])
    ]


def _overwrites(text: str) -> bool | str | None:
    if text not in _OVERWRITES:
        raise argparse.ArgumentTypeError(f"expected one of {', '.join(_OVERWRITES)}")
    return _OVERWRITES[text]


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("expected KEY=VALUE")
    return name, value


if __name__ == "__main__":
    sys.exit(main())
