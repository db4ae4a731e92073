"""What a test can do to a bucket, whichever emulator holds it."""

import uuid
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager

# Every location's root, so that each test also has keys outside it.
PREFIX = "in/"

ODD_KEYS = [
    "in/a b+c.csv",
    "in/t=09:30+01/x.csv",
    "in/100%25 %2F%.csv",
    "in/what?x=1&y#z.csv",
    "in/<tag> 'a' \"b\".csv",
    "in/a[1]*.csv",
    "in/marée 🌊.csv",
    "in/tab\t.csv",
    "in/line\nend.csv",
    "in/control\x01.csv",
    "in/a/b.csv",
    "in/a//b.csv",
    "in//a.csv",
    "in/a/../c.csv",
    "in/a/./d.csv",
]


class Bucket(ABC):
    """A new bucket or container, with its notifications on their way to a queue."""

    # The bucket's URL, with its last slash.
    root: str
    # The keys of the location's table in filetide's configuration, apart from `url`.
    settings: dict
    # What filetide needs in its environment.
    env: dict[str, str]
    # Set when the store has to know filetide's port in advance.
    service_port: int | None = None
    # The odd keys that this emulator can hold.
    odd_keys = ODD_KEYS
    # Whether a delete can be made to depend on the file's version.
    honours_preconditions = True

    def __init__(self):
        self.name = f"test-{uuid.uuid4().hex[:12]}"

    def url(self, key: str) -> str:
        return self.root + key

    @abstractmethod
    def put(self, key: str, body: bytes = b"data") -> None: ...

    @abstractmethod
    def delete(self, key: str) -> None: ...

    @abstractmethod
    def contents(self) -> dict[str, bytes]: ...

    @abstractmethod
    def unacknowledged(self) -> int:
        """Counts the notices that are queued or in flight."""

    @abstractmethod
    def losing_notices(self) -> AbstractContextManager:
        """Changes made inside this context reach no queue."""
