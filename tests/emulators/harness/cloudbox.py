"""Cloud Storage and Pub/Sub on cloudbox."""

from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import grpc
import requests
from google.pubsub_v1 import PublisherClient, SubscriberClient
from google.pubsub_v1.services.publisher.transports import PublisherGrpcTransport
from google.pubsub_v1.services.subscriber.transports import SubscriberGrpcTransport

from harness.bucket import ODD_KEYS, Bucket
from harness.process import Process, free_port, installed

# It starts them all, wanted or not.
SERVICES = "GCS PUBSUB PUBSUB_REST ADMIN FIRESTORE SECRETMANAGER TASKS BIGQUERY SPANNER LOGGING SCHEDULER"


@dataclass
class Cloudbox:
    storage: str
    pubsub: str
    pubsub_rest: str
    admin: str


@contextmanager
def serve(folder: Path):
    ports = {service: free_port() for service in SERVICES.split()}
    env = {"CLOUDBOX_HOST": "127.0.0.1"} | {f"CLOUDBOX_{service}_PORT": str(port) for service, port in ports.items()}
    with Process("cloudbox", [installed("cloudbox-python"), "-m", "cloudbox.main"], folder, env) as process:
        used = [ports["GCS"], ports["PUBSUB"], ports["PUBSUB_REST"], ports["ADMIN"]]
        for port in used:
            process.wait_for_port(port)
        yield Cloudbox(*(f"127.0.0.1:{port}" for port in used))


class GoogleBucket(Bucket):
    """A bucket on cloudbox, and a subscription on the Pub/Sub server at `pubsub`. Nothing joins the two yet."""

    # Cloud Storage forbids line breaks in names.
    odd_keys = tuple(key for key in ODD_KEYS if "\n" not in key)

    def __init__(self, cloudbox: Cloudbox, pubsub: str):
        super().__init__()
        self.root = f"gs://{self.name}/"
        self.topic = f"projects/test/topics/{self.name}"
        self.subscription = f"projects/test/subscriptions/{self.name}"
        self.settings = {"queue": self.subscription}
        self.env = {
            "STORAGE_EMULATOR_HOST": f"http://{cloudbox.storage}",
            "PUBSUB_EMULATOR_HOST": pubsub,
            # A search for credentials would end here and not at Google's metadata address.
            "GCE_METADATA_HOST": cloudbox.storage,
        }
        self._storage = cloudbox.storage
        self._path = f"/storage/v1/b/{self.name}"
        self._call("POST", "/storage/v1/b", json={"name": self.name})
        channel = grpc.insecure_channel(pubsub)
        self._publisher = PublisherClient(transport=PublisherGrpcTransport(channel=channel))
        self._subscriber = SubscriberClient(transport=SubscriberGrpcTransport(channel=channel))
        self._publisher.create_topic(name=self.topic)
        self.create_queue()

    def create_queue(self) -> None:
        self._subscriber.create_subscription(name=self.subscription, topic=self.topic, ack_deadline_seconds=10)

    def delete_queue(self) -> None:
        self._subscriber.delete_subscription(subscription=self.subscription)

    def send(self, body: str, **attributes: str) -> None:
        self._publisher.publish(topic=self.topic, messages=[{"data": body.encode(), "attributes": attributes}])

    def put(self, key, body=b"data"):
        self._call("POST", f"/upload{self._path}/o", params={"uploadType": "media", "name": key}, data=body)

    def delete(self, key):
        self._call("DELETE", self._object(key))

    def set_metadata(self, key: str, **metadata: str) -> None:
        self._call("PATCH", self._object(key), json={"metadata": metadata})

    def resource(self, key: str) -> dict | None:
        response = requests.get(f"http://{self._storage}{self._object(key)}")
        return response.json() if response.ok else None

    def contents(self):
        items = self._call("GET", f"{self._path}/o", params={"maxResults": 100_000}).json().get("items", [])
        return {item["name"]: self._call("GET", self._object(item["name"]) + "?alt=media").content for item in items}

    def _object(self, key: str) -> str:
        return f"{self._path}/o/{quote(key, safe='')}"

    def _call(self, method: str, path: str, **arguments) -> requests.Response:
        response = requests.request(method, f"http://{self._storage}{path}", **arguments)
        response.raise_for_status()
        return response


class CloudboxBucket(GoogleBucket):
    """cloudbox publishes the notices, through a notification config."""

    def __init__(self, cloudbox: Cloudbox, payload_format: str = "JSON_API_V1", prefix: str = ""):
        super().__init__(cloudbox, cloudbox.pubsub)
        self._admin = cloudbox.admin
        self._project = f"http://{cloudbox.pubsub_rest}/v1/projects/test"
        self.env["CLOUDSDK_API_ENDPOINT_OVERRIDES_PUBSUB"] = f"http://{cloudbox.pubsub_rest}"
        self._config = {
            "topic": f"//pubsub.googleapis.com/{self.topic}",
            "payload_format": payload_format,
            "object_name_prefix": prefix,
        }
        self._notify()

    def unacknowledged(self):
        subscriptions = requests.get(f"http://{self._admin}/api/pubsub/subscriptions").json()
        (ours,) = (entry for entry in subscriptions if entry["name"] == self.subscription)
        return ours["queueDepth"] + ours["unackedCount"]

    def resources(self) -> dict:
        """All that set-up could make or disturb."""
        return {"rules": self._call("GET", f"{self._path}/notificationConfigs").json()["items"]} | {
            kind: requests.get(f"{self._project}/{kind}", params={"pageSize": 10_000}).json()[kind]
            for kind in ("topics", "subscriptions")
        }

    @contextmanager
    def losing_notices(self):
        self._call("DELETE", f"{self._path}/notificationConfigs/{self._config_id}")
        yield
        self._notify()

    def _notify(self) -> None:
        self._config_id = self._call("POST", f"{self._path}/notificationConfigs", json=self._config).json()["id"]
