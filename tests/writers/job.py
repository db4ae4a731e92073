"""A trigger's job: moves each file into the folder that it is given, under a name that ends in its size just then."""

import json
import os
import sys
import uuid
from contextlib import suppress

for line in sys.stdin:
    file = json.loads(line)
    path = file["url"].removeprefix("file://")
    with suppress(FileNotFoundError):
        found = os.stat(path)
        # A run can be repeated, and by then its name may hold a file that is still being written.
        if f"{found.st_size}-{found.st_mtime_ns}-{found.st_ino}" == file["version"]:
            os.rename(path, f"{sys.argv[1]}/{uuid.uuid4().hex}-{found.st_size}")
