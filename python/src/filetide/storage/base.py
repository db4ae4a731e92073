"""What every provider offers, and the ways in which one file can fail."""

from typing import IO, Protocol

from filetide.errors import FiletideError

PARALLEL_DOWNLOADS = 16


class FileProblem(FiletideError):
    """This file cannot be loaded, though others can."""


class Missing(FileProblem):
    def __init__(self, detail: str = "the file no longer exists") -> None:
        super().__init__(detail)


class Superseded(FileProblem):
    def __init__(self, detail: str = "the file was rewritten before it was read") -> None:
        super().__init__(detail)


class Unreadable(FileProblem):
    """The content cannot be fetched or understood."""


class Denied(FileProblem):
    """Access was refused: to this file, or to all of them if the credentials are at fault."""


class Store(Protocol):
    """One bucket, container or file system. The SDKs retry; what they give up on is raised as it is."""

    def download(self, key: str, version: str, sink: IO[bytes]) -> int | None:
        """Copies that version of the file, or raises a `FileProblem`. Returns its birth time if it has one."""
