"""A streaming query as the Spark tests use it."""

import json
import re
from pathlib import Path

from harness.process import REPOSITORY
from harness.service import TOKEN
from harness.wait import TIMEOUT_SECONDS, until


class Job:
    """One query, which each run starts again from its checkpoint."""

    def __init__(self, spark, lake, folder: Path):
        self.spark = spark
        self.lake = lake
        self.checkpoint = folder / "checkpoint"
        self.out = str(folder / "out")
        self.schema = None
        self.options = {
            "filetide.stream": "sales",
            "filetide.server": lake.server,
            "filetide.token": TOKEN,
            "cloudFiles.format": "json",
            "cloudFiles.schemaLocation": str(folder / "schema"),
        }
        self.batches: dict[int, list[dict]] = {}

    def frame(self):
        reader = self.spark.readStream.format("filetide").options(**self.options)
        return reader.load(self.lake.path, schema=self.schema)

    def start(self, writer):
        return writer.start(checkpointLocation=str(self.checkpoint))

    def drain(self, writer):
        query = self.start(writer.trigger(availableNow=True))
        assert query.awaitTermination(TIMEOUT_SECONDS)
        return query

    def keep(self, frame, batch_id: int) -> None:
        """A sink that keeps the first rows that it gets for each batch, as a transactional one does."""
        self.batches.setdefault(batch_id, [row.asDict(recursive=True) for row in frame.collect()])

    def run(self, frame=None):
        """Drains the stream into `batches`."""
        frame = self.frame() if frame is None else frame
        return self.drain(frame.writeStream.foreachBatch(self.keep))

    def follow(self):
        """Starts a query that goes on running."""
        return self.start(self.frame().writeStream.foreachBatch(self.keep))

    def wait_until_committed(self, query, *names: str) -> None:
        def is_done():
            assert query.exception() is None
            if not self.lake.request("GET", "streams/sales").ok:
                return False
            states = self.lake.states()
            return all(states.get(name) == "committed" for name in names)

        until(is_done, f"the commit of {names}")

    def rows(self) -> list[dict]:
        """In the order of `id`, nulls first."""
        rows = [row for batch in self.batches.values() for row in batch]
        return sorted(rows, key=lambda row: -1 if row.get("id") is None else int(row["id"]))

    def ids(self) -> list[int]:
        return [int(row["id"]) for row in self.rows()]

    def rescued(self) -> list[dict | None]:
        """Each row's rescued data, without the file's path."""
        found = [row["_rescued_data"] and json.loads(row["_rescued_data"]) for row in self.rows()]
        for data in filter(None, found):
            assert data.pop("_file_path").startswith(self.lake.path)
        return found

    def errors(self) -> dict[str, str]:
        parked = self.lake.client.stream("sales").files("parked")
        return {file["url"].removeprefix(self.lake.path): file["error"] for file in parked}

    def forget_last_commit(self) -> None:
        """Leaves the checkpoint as a crash just after the sink's commit would."""
        last = max(self.checkpoint.glob("commits/[0-9]*"), key=lambda path: int(path.name))
        last.unlink()
        last.with_name(f".{last.name}.crc").unlink(missing_ok=True)


def documented(page: str, language: str, containing: str) -> str:
    """The one block of code in a page of the manual that has these words."""
    blocks = re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.DOTALL)
    (block,) = (block for block in blocks if containing in block)
    return block
