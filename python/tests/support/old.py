"""Tables as filetide 0.1 wrote them: no stamps, and no marks on the commits.

To have 0.1 itself write them, set FILETIDE_OLD_BIN to its binary and FILETIDE_OLD_SOURCE to its `python/src`.
"""

import hashlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pyarrow as pa
from deltalake import CommitProperties, Transaction, write_deltalake

from filetide.storage import Storage
from harness import service

OLD_BINARY = Path(os.environ.get("FILETIDE_OLD_BIN") or service.BINARY)
_OLD_SOURCE = os.environ.get("FILETIDE_OLD_SOURCE")

_LOAD = """
import sys, filetide
if sys.argv[2] == "False":
    filetide.Batch.commit = lambda *_, **__: sys.exit()
filetide.delta.load(filetide.Client().stream("sales"), sys.argv[1], format="json", available_now=True)
"""


def load_as_old(lake, table: Path, *, commit: bool = True) -> None:
    """Loads the new files of the stream `sales`. Without `commit`, it stops before it commits their batch."""
    if _OLD_SOURCE:
        command = [sys.executable, "-c", _LOAD, table, str(commit)]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": _OLD_SOURCE}, check=True)
        return
    batch = lake.client.stream("sales").next().batch
    rows = []
    for file in batch.files:
        with Storage().open(file) as source:
            rows += [json.loads(line) | {"_source_file": file.url, "_source_version": file.version} for line in source]
    added = [(name, pa.string()) for name in ("_rescued_data", "_source_file", "_source_version")]
    history = int.from_bytes(hashlib.sha256(batch.history.encode()).digest()[:8]) >> 1
    ledger = {"": batch.id, ":history": history, ":newest": int(time.time()), ":doubt_until": 0}
    transactions = [Transaction(f"filetide:sales{part}", number) for part, number in ledger.items()]
    data = pa.Table.from_pylist(rows, pa.schema([("id", pa.int64()), *added]))
    write_deltalake(table, data, mode="append", commit_properties=CommitProperties(app_transactions=transactions))
    if commit:
        batch.commit()
