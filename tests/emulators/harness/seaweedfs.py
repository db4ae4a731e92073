"""SeaweedFS: an S3 server that has no queue and lists out of byte order."""

from contextlib import contextmanager
from pathlib import Path

from harness.process import Process, free_port, installed
from harness.s3 import ACCESS_KEY, SECRET_KEY, S3Bucket


@contextmanager
def serve(folder: Path):
    """Yields the endpoint."""
    port = free_port()
    others = ["s3.port.grpc"] + [
        f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")
    ]
    command = [
        installed("weed"),
        "server",
        "-s3",
        f"-dir={folder}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        # Skips the wait for an election.
        "-master.peers=none",
        "-master.volumeSizeLimitMB=16",
        "-s3.port.iceberg=0",
        f"-s3.port={port}",
        *(f"-{option}={free_port()}" for option in others),
    ]
    env = {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}
    with Process("seaweedfs", command, folder, env) as process:
        process.wait_for_port(port)
        yield f"http://127.0.0.1:{port}"


class SeaweedBucket(S3Bucket):
    def unacknowledged(self):
        return 0
