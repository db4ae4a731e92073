"""Google's own Pub/Sub fake. It has no storage, so the bucket is on cloudbox and sends the notices itself."""

import json
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

import requests

from harness.cloudbox import Cloudbox, GoogleBucket
from harness.process import Process, installed


@dataclass
class Pstest:
    pubsub: str
    counts: str


@contextmanager
def serve(folder: Path):
    with Process("pstest", [installed("pstest")], folder) as process:
        yield Pstest(*process.wait_for_output(r"Pub/Sub on (\S+), counts on (\S+)\n").groups())


class PstestBucket(GoogleBucket):
    def __init__(self, cloudbox: Cloudbox, pstest: Pstest):
        super().__init__(cloudbox, pstest.pubsub)
        self._counts = pstest.counts
        self._announcing = True

    def send(self, body, **attributes):
        super().send(body, **attributes, testBucket=self.name)

    def put(self, key, body=b"data"):
        old = self.resource(key)
        super().put(key, body)
        new = self.resource(key)
        if old is None:
            self.announce("OBJECT_FINALIZE", new)
        else:
            self.announce("OBJECT_FINALIZE", new, overwroteGeneration=old["generation"])
            self.announce("OBJECT_DELETE", old, overwrittenByGeneration=new["generation"])

    def delete(self, key):
        old = self.resource(key)
        super().delete(key)
        self.announce("OBJECT_DELETE", old)

    def announce(self, event_type: str, resource: dict, **attributes: str) -> None:
        if not self._announcing:
            return
        self.send(
            json.dumps(resource),
            eventType=event_type,
            eventTime=datetime.now(timezone.utc).isoformat(),
            bucketId=self.name,
            objectId=resource["name"],
            objectGeneration=resource["generation"],
            payloadFormat="JSON_API_V1",
            notificationConfig=f"projects/_/buckets/{self.name}/notificationConfigs/1",
            **attributes,
        )

    def unacknowledged(self):
        return requests.get(f"http://{self._counts}/", params={"bucket": self.name}).json()

    @contextmanager
    def losing_notices(self):
        self._announcing = False
        yield
        self._announcing = True
