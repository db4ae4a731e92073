"""A real MinIO that posts its events to filetide."""

from contextlib import contextmanager
from pathlib import Path

import requests

from harness.bucket import ODD_KEYS
from harness.process import Process, free_port, installed
from harness.s3 import ACCESS_KEY, SECRET_KEY, S3Bucket
from harness.service import LOCATION, TOKEN


@contextmanager
def serve_bucket(folder: Path):
    """Yields a bucket on a server of its own, since a webhook's address is fixed when MinIO starts."""
    port, service_port = free_port(), free_port()
    endpoint = f"http://127.0.0.1:{port}"
    outbox = folder / "minio-outbox"
    env = {
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_NOTIFY_WEBHOOK_ENABLE_FILETIDE": "on",
        "MINIO_NOTIFY_WEBHOOK_ENDPOINT_FILETIDE": f"http://127.0.0.1:{service_port}/v1/locations/{LOCATION}/notifications",
        "MINIO_NOTIFY_WEBHOOK_AUTH_TOKEN_FILETIDE": TOKEN,
        # Without this, MinIO drops the events of the time when filetide is down.
        "MINIO_NOTIFY_WEBHOOK_QUEUE_DIR_FILETIDE": str(outbox),
    }
    command = [installed("minio"), "server", "--address", f"127.0.0.1:{port}", folder / "minio-data"]
    with Process("minio", command, folder, env) as process:
        process.wait_for_port(port)
        process.wait_for(lambda: requests.get(f"{endpoint}/minio/health/cluster").ok, "MinIO to be ready")
        yield MinioBucket(endpoint, service_port, outbox)


class MinioBucket(S3Bucket):
    # MinIO keeps keys as paths on disk.
    odd_keys = tuple(key for key in ODD_KEYS if "//" not in key and "./" not in key)
    honours_preconditions = False

    def __init__(self, endpoint: str, service_port: int, outbox: Path):
        super().__init__(endpoint)
        self.service_port = service_port
        self.settings["queue"] = "webhook"
        self._outbox = outbox
        events = ["s3:ObjectCreated:*", "s3:ObjectRemoved:*"]
        self.notify({"QueueConfigurations": [{"QueueArn": "arn:minio:sqs::FILETIDE:webhook", "Events": events}]})

    def unacknowledged(self):
        return len(list(self._outbox.glob("*/*")))
