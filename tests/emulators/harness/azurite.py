"""Blob and Queue Storage on Azurite. It has no Event Grid, so the bucket sends the events itself."""

import base64
import itertools
import json
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from urllib.parse import quote

from azure.core.exceptions import ResourceNotFoundError
from azure.storage.blob import ContainerClient
from azure.storage.queue import QueueClient

from harness.bucket import ODD_KEYS, Bucket
from harness.entra import Entra
from harness.process import Process, free_port, installed

ACCOUNT = "devstoreaccount1"
ACCOUNT_ID = f"/subscriptions/0/resourceGroups/test/providers/Microsoft.Storage/storageAccounts/{ACCOUNT}"
ACCOUNT_KEY = base64.b64encode(b"dummy-account-key").decode()


@dataclass
class Azurite:
    blob_endpoint: str
    queue_endpoint: str
    client_options: dict

    def connection_string(self, credential: str = f"AccountName={ACCOUNT};AccountKey={ACCOUNT_KEY}") -> str:
        endpoints = f"BlobEndpoint={self.blob_endpoint};QueueEndpoint={self.queue_endpoint}"
        return f"DefaultEndpointsProtocol=http;{endpoints};{credential}"


@contextmanager
def serve(folder: Path, entra: Entra | None = None):
    """With `entra`, it serves TLS and also takes that issuer's tokens."""
    ports = {service: free_port() for service in ("blob", "queue", "table")}
    command = [installed("azurite"), "--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck"]
    for service, port in ports.items():
        command += [f"--{service}Host", "127.0.0.1", f"--{service}Port", str(port)]
    if entra:
        command += ["--oauth", "basic", "--cert", entra.certificate, "--key", entra.key]
    with Process("azurite", command, folder, {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{ACCOUNT_KEY}"}) as process:
        for port in ports.values():
            process.wait_for_port(port)
        scheme = "https" if entra else "http"
        endpoints = (f"{scheme}://127.0.0.1:{ports[service]}/{ACCOUNT}" for service in ("blob", "queue"))
        yield Azurite(*endpoints, {"connection_verify": str(entra.authority)} if entra else {})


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
        self.env = {
            "AZURITE_CONNECTION_STRING": azurite.connection_string(),
            # A search for a managed identity would end here and not at Azure's metadata address.
            "IDENTITY_ENDPOINT": azurite.blob_endpoint,
            "IDENTITY_HEADER": "none",
        }
        address = azurite.connection_string(), self.name
        self.container = ContainerClient.from_connection_string(*address, **azurite.client_options)
        self.container.create_container()
        self._queue = QueueClient.from_connection_string(*address, **azurite.client_options)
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

    def subject(self, key: str) -> str:
        return f"/blobServices/default/containers/{self.name}/blobs/{key}"

    def event_url(self, key: str) -> str:
        return f"https://{ACCOUNT}.blob.core.windows.net/{self.name}/{quote(key)}"

    def announce(self, kind: str, api: str, key: str, **data) -> None:
        if not self._announcing:
            return
        if not kind.endswith("Renamed"):
            data["url"] = self.event_url(key)
        event = {
            "id": str(uuid.uuid4()),
            "topic": ACCOUNT_ID,
            "subject": self.subject(key),
            "eventType": f"Microsoft.Storage.{kind}",
            "eventTime": datetime.now(timezone.utc).isoformat(),
            "data": {"api": api, "sequencer": f"{next(self._sequence):048x}", **data},
        }
        self._deliver(event)

    def announce_rename(self, kind: str, api: str, source: str, target: str) -> None:
        self.announce(kind, api, target, sourceUrl=self.event_url(source), destinationUrl=self.event_url(target))

    def _deliver(self, event: dict) -> None:
        with suppress(ResourceNotFoundError):
            self.send(self._encode(event))

    @staticmethod
    def _encode(event: dict) -> str:
        return base64.b64encode(json.dumps(event).encode()).decode()

    def send(self, body: str) -> None:
        self._queue.send_message(body)

    def unacknowledged(self):
        return self._queue.get_queue_properties().approximate_message_count

    @contextmanager
    def losing_notices(self):
        self._announcing = False
        yield
        self._announcing = True
