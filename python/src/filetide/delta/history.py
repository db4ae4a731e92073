"""What the table's log says about a stream's commits.

A Delta `RESTORE` takes rows back and leaves the application transactions as they are, so the ledger cannot show it.
"""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from deltalake import DeltaTable

from filetide.model import Json
from filetide.transport import log

_STREAM = "filetide.stream"
_BATCH = "filetide.batch"
_READ_VERSION = "filetide.read_version"
# A replay counts by the service's clock, and one that starts too early repeats no row.
_CLOCK_MARGIN = timedelta(minutes=15)


@dataclass
class Recent:
    marked_batch: int | None = None
    """The batch of the stream's last marked commit."""
    read_version: int = -1
    """The version which that commit was based on."""
    restore: int | None = None
    """The version of the last `RESTORE` since."""


def marks(stream: str, batch: int, read_version: int) -> dict[str, str]:
    """What the loader adds to the description of each commit."""
    return {_STREAM: stream, _BATCH: str(batch), _READ_VERSION: str(read_version)}


def since_last_write(table: DeltaTable, stream: str) -> Recent:
    """Reads the log backwards, as a rule one entry of it."""
    recent = Recent()
    for commit in table.history():
        if recent.restore is None and commit.get("operation") == "RESTORE":
            recent.restore = commit["version"]
        if recent.marked_batch is None and commit.get(_STREAM) == stream:
            recent.marked_batch = int(commit[_BATCH])
            recent.read_version = int(commit[_READ_VERSION])
        if commit["version"] <= recent.read_version + 1:
            break
    return recent


def warn_of_undone_writes(table: DeltaTable, stream: str, recent: Recent) -> None:
    commits = list(table.history())
    # What an earlier `RESTORE` undid has been reported before.
    expected = _in_effect(commits, recent.read_version)
    expected.update(commit["version"] for commit in commits if commit["version"] > recent.read_version)
    undone = expected - _in_effect(commits, table.version())
    times = [commit["timestamp"] for commit in commits if commit["version"] in undone and _may_be_of(stream, commit)]
    if not times:
        return
    start = datetime.fromtimestamp(min(times) / 1000, UTC) - _CLOCK_MARGIN
    log.warning(
        "a RESTORE (version %d of the table) has undone rows of stream %s, whose files still count as loaded; "
        "`filetide stream replay %s --from %s` offers them again",
        *(recent.restore, stream, stream, f"{start:%Y-%m-%dT%H:%M:%SZ}"),
    )


def _may_be_of(stream: str, commit: Json) -> bool:
    # filetide 0.1 did not mark its commits.
    return bool(commit.get("operation") == "WRITE" and commit.get(_STREAM, stream) == stream)


def _in_effect(commits: list[Json], version: int) -> set[int]:
    """The commits that make up the table at `version`. `commits` has the newest first."""
    versions = set()
    for commit in commits:
        if commit["version"] > version:
            continue
        if commit.get("operation") == "RESTORE":
            version = _target(commits, commit)
        else:
            versions.add(commit["version"])
    return versions


def _target(commits: list[Json], restore: Json) -> int:
    parameters = restore.get("operationParameters", {})
    if str(parameters.get("version")).isdecimal():
        return int(parameters["version"])
    if str(parameters.get("datetime")).isdecimal():
        before = [commit for commit in commits if commit.get("timestamp", 0) <= int(parameters["datetime"])]
        return int(max((commit["version"] for commit in before), default=-1))
    # Spark notes a time without its zone, so anything may have been undone.
    return -1
