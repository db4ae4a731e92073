"""A Spark application that stops dead after its second batch's rows are out, until it is killed.

Arguments: the source path, and a folder for the checkpoint and the output.
"""

import sys
import threading
from pathlib import Path

from support import cluster

path, folder = sys.argv[1], Path(sys.argv[2])


def handle(frame, batch_id):
    frame.write.mode("overwrite").parquet(str(folder / f"out/batch={batch_id}"))
    if batch_id == 1:
        print("stuck", flush=True)
        threading.Event().wait()


options = {"filetide.stream": "sales", "cloudFiles.format": "binaryFile", "cloudFiles.maxFilesPerTrigger": 2}
files = cluster.start(folder).readStream.format("filetide").options(**options).load(path)
files.writeStream.foreachBatch(handle).start(checkpointLocation=str(folder / "checkpoint")).awaitTermination()
