"""Writers that use a few names over and over, in the ways of real feeds.

They avoid only what no service could get right:

- A content that is destroyed before anyone has read it cannot be loaded. So a writer waits for a content's rows before
  it deletes or overwrites it. It appends to it and renames it without waiting.
- An upload that was cut off looks like a finished file. If cleanup takes it, the upload starts over and its first rows
  rightly come twice. So uploads are resumed only where nothing is cleaned up.
- Without `CAP_LEASE`, nothing shows a writer that has a file open and is not writing. So there, under cleanup, no
  writer stalls or opens a loaded file without changing it at once.
"""

import random
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from contents import Content, Contents, Fate
from scene import SETTLE_SECONDS, Journal, Setup
from tools import Tools

# More than rsync buffers, so that it can be stopped with some of them written.
_ROWS_IN_AN_UPLOAD = 700
_TREE = ("x.log", "sub/y.log")


class Writer:
    """Owns one folder, so it knows what each name there holds. Only cleanup or the job takes files away."""

    def __init__(
        self,
        folder: Path,
        tools: Tools,
        setup: Setup,
        contents: Contents,
        is_safe: Callable[[Content], bool],
        wait_until_safe: Callable[[Content], None],
        journal: Journal,
        rng: random.Random,
    ) -> None:
        folder.mkdir()
        self._folder = folder
        self._tools = tools
        self._setup = setup
        self._contents = contents
        self._is_safe = is_safe
        self._wait_until_safe = wait_until_safe
        self._journal = journal
        self._rng = rng
        self._held: dict[Path, Content] = {}

    def feed_loader(self, steps: int) -> None:
        ways = [self._copy, self._rsync, self._upload_then_rename, self._untar, self._copy_tree, self._rotate]
        if self._setup.has_lease or not self._setup.cleans_up:
            ways += [self._append, self._append, self._rsync_in_place, self._stall]
        if not self._setup.cleans_up:
            ways += [self._resume_sftp, self._resume_rsync]
        self._feed(ways, steps)

    def feed_job(self, steps: int) -> None:
        self._feed([self._copy, self._rsync, self._upload_then_rename, self._untar, self._stall], steps)

    def _feed(self, ways: list[Callable[[Path], None]], steps: int) -> None:
        for _ in range(steps):
            self._rng.choice(ways)(self._folder / self._rng.choice(["a.log", "a.log", "b.log"]))
            self._pause()

    def _copy(self, path: Path) -> None:
        self._maybe_clear(path)
        self._tools.run(["cp", *self._rng.choice([[], ["-p"]]), self._original(path, in_place=True), path])

    def _rsync(self, path: Path) -> None:
        self._maybe_clear(path)
        self._tools.run(self._tools.rsync(*self._rng.choice([[], ["-a"]]), self._original(path), path))

    def _rsync_in_place(self, path: Path) -> None:
        self._maybe_clear(path)
        self._tools.run(self._tools.rsync("--inplace", self._original(path, in_place=True), path))

    def _upload_then_rename(self, path: Path) -> None:
        self._maybe_clear(path)
        self._tools.run(self._tools.sftp(f"put {self._original(path)} {path}.filepart"))
        self._pause()
        self._tools.run(self._tools.sftp(f"rename {path}.filepart {path}"))

    def _resume_sftp(self, path: Path) -> None:
        self._clear(path)
        original = self._original(path, rows=_ROWS_IN_AN_UPLOAD)
        put = self._tools.sftp(f"put {original} {path}", slowly=True)
        self._tools.interrupt(put, lambda: _size(path) > 0, signal.SIGKILL)
        self._pause(longest=3 * SETTLE_SECONDS)
        if _size(path) < _size(original):
            self._tools.run(self._tools.sftp(f"reput {original} {path}"))

    def _resume_rsync(self, path: Path) -> None:
        self._clear(path)
        original = self._original(path, rows=_ROWS_IN_AN_UPLOAD)
        first = self._tools.rsync("--partial", original, path, slowly=True)
        self._tools.interrupt(first, lambda: any(map(_size, path.parent.glob(f".{path.name}.*"))), signal.SIGINT)
        self._pause(longest=3 * SETTLE_SECONDS)
        if _size(path) < _size(original):
            self._tools.run(self._tools.rsync(self._rng.choice(["--partial", "--append-verify"]), original, path))

    def _stall(self, path: Path) -> None:
        """Keeps the file open for longer than `settle`: while it is empty, or in the middle of a row."""
        self._clear(path)
        body = self._begin(path).add_rows(6)
        cut = self._rng.choice([0, len(body) // 2 + 7])
        parts = self._tools.original(body[:cut]), self._tools.original(body[cut:])
        seconds = f"{self._rng.uniform(1.5, 4) * SETTLE_SECONDS:.2f}"
        self._tools.run(self._tools.shell('(cat "$1"; sleep "$3"; cat "$2") >"$4"', *parts, seconds, path))

    def _append(self, path: Path) -> None:
        content = self._held.get(path) or self._begin(path)
        for _ in range(self._rng.randint(1, 3)):
            self._pause()
            self._tools.run(self._tools.shell('cat "$1" >>"$2"', self._tools.original(content.add_rows(2)), path))

    def _rotate(self, path: Path) -> None:
        """As logrotate does: each file moves up a number, and a new one takes the name."""
        if path not in self._held:
            self._copy(path)
            self._pause(longest=2 * SETTLE_SECONDS)
        names = [path]
        while names[-1] in self._held:
            names.append(path.with_suffix(f".{len(names)}.log"))
        for new, old in zip(names[:0:-1], names[-2::-1], strict=True):
            self._journal.note(f"rename {old} to {new}")
            content = self._held[new] = self._held.pop(old)
            content.path = new
            if content.overwritten and content.overwritten.fate is Fate.REPLACED and not self._is_safe(content):
                content.overwritten.fate = Fate.KEPT_OR_REPLACED
            with suppress(FileNotFoundError):
                old.rename(new)
        self._copy(path)

    def _untar(self, _: Path) -> None:
        """Twice, with the same names, sizes and times. tar deletes a file before it writes another of that name."""
        for _round in range(2):
            files = self._begin_tree(self._folder / "unpacked", delete_first=self._rng.random() < 0.5)
            archive = self._tools.archive({f"unpacked/{name}": body for name, body in files.items()})
            self._tools.run(["tar", "-xf", archive, "-C", self._folder, "./unpacked"])

    def _copy_tree(self, _: Path) -> None:
        """Both make each folder for its owner alone, and open it to others once it is full."""
        tree = self._folder / "tree"
        original = self._tools.original_tree(self._begin_tree(tree, delete_first=True))
        self._tools.run(["rm", "-rf", tree])
        self._tools.run(self._rng.choice([["cp", "-a", original, tree], self._tools.rsync("-a", f"{original}/", tree)]))

    def _begin_tree(self, tree: Path, *, delete_first: bool) -> dict[str, bytes]:
        files = {}
        for name in _TREE:
            if delete_first:
                self._clear(tree / name)
            elif old := self._held.pop(tree / name, None):
                self._wait_until_safe(old)
            content = self._begin(tree / name)
            content.overwrote = False
            files[name] = content.add_rows(3)
        return files

    def _original(self, path: Path, *, rows: int | None = None, in_place: bool = False) -> Path:
        """A new content that is about to be written to `path`, over what is there."""
        if old := self._held.pop(path, None):
            self._wait_until_safe(old)
            if self._setup.overwrites is True and path.exists():
                old.fate = Fate.REPLACED if in_place and not self._setup.cleans_up else Fate.KEPT_OR_REPLACED
        content = self._begin(path)
        content.overwritten = old
        return self._tools.original(content.add_rows(rows or self._rng.randint(2, 4)))

    def _begin(self, path: Path) -> Content:
        self._held[path] = self._contents.begin(path)
        self._journal.note(f"{self._held[path].name} is to be {path}")
        return self._held[path]

    def _maybe_clear(self, path: Path) -> None:
        if self._rng.random() < 0.4:
            self._clear(path)

    def _clear(self, path: Path) -> None:
        """Deletes the file, or moves it out of the location."""
        moves = self._rng.random() < 0.5
        if old := self._held.pop(path, None):
            self._wait_until_safe(old)
            self._journal.note(f"{'move away' if moves else 'delete'} {path}")
            with suppress(FileNotFoundError):
                if moves:
                    path.rename(self._tools.original(b""))
                else:
                    path.unlink()

    def _pause(self, longest: float = 1.5 * SETTLE_SECONDS) -> None:
        time.sleep(self._rng.choice([0, self._rng.uniform(0, longest)]))


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
