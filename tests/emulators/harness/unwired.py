"""Buckets for `queue = "auto"`: they have no queue of filetide's, and someone else's rule on the folder `other/`.

Each has `front`, the server that takes the set-up calls; `last_step`, the call that adds the rule, with `permission`,
which allows it; and `resources()`, all that set-up could make or disturb.
"""

import copy

import requests
from azure.storage.queue import QueueServiceClient

from harness.azurite import ACCOUNT_ID, Azurite, AzuriteBucket
from harness.cloudbox import Cloudbox, CloudboxBucket
from harness.entra import Entra
from harness.event_grid import EventGrid
from harness.google_admin import GoogleAdmin
from harness.loopback import Loopback, forward
from harness.ministack import MinistackBucket

OTHER = "other/"


class _Relay(Loopback):
    def __init__(self, endpoint: str):
        super().__init__()
        self._address = endpoint.removeprefix("http://")

    def answer(self, call):
        return forward(call, self._address)


class UnwiredS3(MinistackBucket):
    last_step, permission = r"^PUT .*\?notification", "s3:PutBucketNotification"

    def __init__(self, endpoint: str):
        super().__init__(endpoint)
        folder = {"Key": {"FilterRules": [{"Name": "prefix", "Value": OTHER}, {"Name": "suffix", "Value": ".csv"}]}}
        rule = {"Id": "theirs", "QueueArn": self.queue_arn, "Events": ["s3:ObjectCreated:Put"], "Filter": folder}
        self.notify({"QueueConfigurations": [rule], "EventBridgeConfiguration": {}})
        self.front = _Relay(endpoint)
        self.settings |= {"queue": "auto", "endpoint": self.front.url}

    def delete_own_queue(self, name: str) -> None:
        self.sqs.delete_queue(QueueUrl=self.sqs.get_queue_url(QueueName=name)["QueueUrl"])


class UnwiredGoogle(CloudboxBucket):
    last_step, permission = r"^POST .*/notificationConfigs", "storage.buckets.update"

    def __init__(self, cloudbox: Cloudbox, their_folder: str = OTHER):
        super().__init__(cloudbox, prefix=their_folder)
        self.front = GoogleAdmin(cloudbox)
        self.settings |= {"queue": "auto", "project": "test"}
        self.env |= dict.fromkeys(["STORAGE_EMULATOR_HOST", "CLOUDSDK_API_ENDPOINT_OVERRIDES_PUBSUB"], self.front.url)

    def resources(self):
        return super().resources() | {"policies": copy.deepcopy(self.front.policies)}

    def delete_own_queue(self, name: str) -> None:
        requests.delete(f"{self._project}/subscriptions/{name}").raise_for_status()


class UnwiredAzure(AzuriteBucket):
    last_step, permission = r"^PUT .*/eventSubscriptions/", "EventGrid EventSubscription Contributor"

    def __init__(self, azurite: Azurite, entra: Entra):
        super().__init__(azurite)
        self._queues = QueueServiceClient.from_connection_string(azurite.connection_string())
        self.front = EventGrid(ACCOUNT_ID, self._queue_names)
        queue = {"resourceId": ACCOUNT_ID, "queueName": self.name}
        self.front.subscriptions["theirs"] = {
            "destination": {"endpointType": "StorageQueue", "properties": queue},
            "filter": {"subjectBeginsWith": self.subject(OTHER)},
            "provisioningState": "Succeeded",
        }
        self.settings |= {"queue": "auto", "storage_account_id": ACCOUNT_ID}
        self.env |= entra.env("managed_identity") | {"AZURE_RESOURCE_MANAGER_ENDPOINT": self.front.url}

    def resources(self):
        return {"rules": copy.deepcopy(self.front.subscriptions), "queues": self._queue_names()}

    def delete_own_queue(self, name: str) -> None:
        self._queues.delete_queue(name)

    def _deliver(self, event):
        for name in set(self.front.queues_for(event)) & set(self._queue_names()):
            self._queues.get_queue_client(name).send_message(self._encode(event))

    def _queue_names(self) -> list[str]:
        return [queue.name for queue in self._queues.list_queues()]
