"""The schema of a query that was given none."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from filetide.client import Client
from filetide.errors import FiletideError
from filetide.model import File
from filetide.reading import Reader
from filetide.reading.formats import FIXED_SCHEMAS
from filetide.reading.infer import widen
from filetide.reading.schema import METADATA, SOURCE_FILE, SOURCE_REPLACES, SOURCE_VERSION
from filetide.spark.options import SourceOptions
from filetide.spark.state import State
from filetide.storage import FileProblem, Storage
from filetide.storage.place import Place
from filetide.stream import Stream

_SAMPLE_FILES = 1000
_SAMPLE_BYTES = 256 << 20
_PARALLEL_FILES = 4
_FIRST_FILE_WAIT_SECONDS = 5


def schema_fields(options: SourceOptions, client: Client, stream: Stream) -> list[pa.Field]:
    added = [SOURCE_FILE, SOURCE_VERSION, SOURCE_REPLACES] if options.source_columns else []
    added += [METADATA] if options.metadata_column else []
    reader = Reader(options.read, stream.url, options.rescued_name, added)
    fixed = options.read.format in FIXED_SCHEMAS
    rescues = options.rescued_column or not (fixed or options.evolution == "none")
    rescued = [pa.field(options.rescued_name, pa.string())] if rescues else []
    if fixed:
        in_folders = pa.struct([(name, pa.string()) for name in options.read.partition_columns or ()])
        return reader.grown([], in_folders) + rescued + added
    if not options.schema_location:
        raise ValueError("give a .schema(), or set cloudFiles.schemaLocation, where the inferred one is kept")

    storage = Storage(options.storage)
    state = State(storage, options.schema_location)
    if not state.columns():
        state.add_columns(_inferred(reader, storage, list(_sample(client, stream))))
    # Hints are applied at each start, so that they can be changed.
    return reader.grown([], pa.struct(state.columns())) + rescued + added


def _inferred(reader: Reader, storage: Storage, sample: list[File]) -> list[pa.Field]:
    problems = []

    def survey(file: File) -> pa.DataType:
        try:
            with storage.open(file) as source:
                return reader.survey(reader.chunks(file, source, []), [])
        except FileProblem as problem:
            problems.append(f"{file.url}: {problem}")
            return pa.struct([])

    found = pa.struct([])
    with ThreadPoolExecutor(_PARALLEL_FILES) as pool:
        for in_file in pool.map(survey, sample):
            found = widen(found, in_file)
    if fields := reader.grown([], found):
        return fields
    cause = problems[0] if problems else f"no file under {reader.folder} has any rows yet"
    raise FiletideError(f"cannot infer a schema: {cause}", "give a .schema(), or start once a readable file is there")


def _sample(client: Client, stream: Stream) -> Iterator[File]:
    """Files from the raw feed, which takes nothing from the stream and has files that the stream starts after."""
    folder = Place.parse(stream.url).folder
    cursor, count, size = None, 0, 0
    while True:
        wait = 0 if count else _FIRST_FILE_WAIT_SECONDS
        page = client.events(stream.url, cursor=cursor, glob=stream.settings["glob"], wait=wait)
        for event in page.events:
            hidden = _is_hidden(Place.parse(event.url).key.removeprefix(folder))
            if event.kind == "deleted" or (hidden and not stream.settings["include_hidden"]):
                continue
            yield event
            count, size = count + 1, size + event.size
            if count == _SAMPLE_FILES or size >= _SAMPLE_BYTES:
                return
        if not page.more and (count or not page.events):
            return
        cursor = page.cursor


def _is_hidden(path: str) -> bool:
    *folders, name = path.split("/")
    names = [name, *(folder for folder in folders if "=" not in folder)]
    return name.endswith("._COPYING_") or any(name.startswith((".", "_")) for name in names)
