"""Blob and Queue Storage on Azurite. It has no Event Grid, so the bucket sends the events itself."""

import base64
import itertools
import json
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from urllib.parse import quote

from azure.storage.blob import ContainerClient
from azure.storage.queue import QueueClient

from harness.bucket import ODD_KEYS, Bucket
from harness.process import Process, free_port, installed

ACCOUNT = "devstoreaccount1"
ACCOUNT_KEY = base64.b64encode(b"dummy-account-key").decode()


@dataclass
class Azurite:
    blob_endpoint: str
    queue_endpoint: str

    def connection_string(self, credential: str = f"AccountName={ACCOUNT};AccountKey={ACCOUNT_KEY}") -> str:
        endpoints = f"BlobEndpoint={self.blob_endpoint};QueueEndpoint={self.queue_endpoint}"
        return f"DefaultEndpointsProtocol=http;{endpoints};{credential}"


@contextmanager
def serve(folder: Path):
    ports = {service: free_port() for service in ("blob", "queue", "table")}
    command = [installed("azurite"), "--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck"]
    for service, port in ports.items():
        command += [f"--{service}Host", "127.0.0.1", f"--{service}Port", str(port)]
    with Process("azurite", command, folder, {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{ACCOUNT_KEY}"}) as process:
        for port in ports.values():
            process.wait_for_port(port)
        yield Azurite(*(f"http://127.0.0.1:{ports[service]}/{ACCOUNT}" for service in ("blob", "queue")))


class AzuriteBucket(Bucket):
    # Azure's clients resolve dot segments before they send a name, and Azurite answers 500 over a control character.
    odd_keys = tuple(key for key in ODD_KEYS if "./" not in key and "\x01" not in key)

    def __init__(self, azurite: Azurite):
        super().__init__()
        self.root = f"abfss://{self.name}@{ACCOUNT}.dfs.core.windows.net/"
        self.settings = {
            "queue": f"{azurite.queue_endpoint}/{self.name}",
            "connection_string_env": "AZURITE_CONNECTION_STRING",
            "settle": "1s",
        }
        self.env = {"AZURITE_CONNECTION_STRING": azurite.connection_string()}
        self.container = ContainerClient.from_connection_string(azurite.connection_string(), self.name)
        self.container.create_container()
        self._queue = QueueClient.from_connection_string(azurite.connection_string(), self.name)
        self.create_queue()
        self._sequence = itertools.count(1)
        self._announcing = True

    def create_queue(self) -> None:
        self._queue.create_queue()

    def delete_queue(self) -> None:
        self._queue.delete_queue()

    def put(self, key, body=b"data", api="PutBlob"):
        written = self.container.get_blob_client(key).upload_blob(body, overwrite=True)
        self.announce("BlobCreated", api, key, eTag=written["etag"].strip('"'), contentLength=len(body))

    def delete(self, key):
        self.container.delete_blob(key)
        self.announce("BlobDeleted", "DeleteBlob", key)

    def contents(self):
        return {name: self.container.download_blob(name).readall() for name in self.container.list_blob_names()}

    def event_url(self, key: str) -> str:
        return f"https://{ACCOUNT}.blob.core.windows.net/{self.name}/{quote(key)}"

    def announce(self, kind: str, api: str, key: str, **data) -> None:
        if not self._announcing:
            return
        if not kind.endswith("Renamed"):
            data["url"] = self.event_url(key)
        event = {
            "id": str(uuid.uuid4()),
            "topic": f"/subscriptions/0/resourceGroups/test/providers/Microsoft.Storage/storageAccounts/{ACCOUNT}",
            "subject": f"/blobServices/default/containers/{self.name}/blobs/{key}",
            "eventType": f"Microsoft.Storage.{kind}",
            "eventTime": datetime.now(timezone.utc).isoformat(),
            "data": {"api": api, "sequencer": f"{next(self._sequence):048x}", **data},
        }
        self.send(base64.b64encode(json.dumps(event).encode()).decode())

    def send(self, body: str) -> None:
        self._queue.send_message(body)

    def unacknowledged(self):
        return self._queue.get_queue_properties().approximate_message_count

    @contextmanager
    def losing_notices(self):
        self._announcing = False
        yield
        self._announcing = True
