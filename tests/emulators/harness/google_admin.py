"""The set-up calls that cloudbox lacks or answers too kindly, written from Google's REST reference."""

import json
from dataclasses import replace

from harness.cloudbox import Cloudbox
from harness.loopback import Loopback, error, forward, reply

AGENT = "service-0@gs-project-accounts.iam.gserviceaccount.com"


class GoogleAdmin(Loopback):
    """Stands before cloudbox's Cloud Storage and Pub/Sub REST ports, and passes on what it has no part in."""

    def __init__(self, cloudbox: Cloudbox):
        super().__init__()
        self._cloudbox = cloudbox
        self.policies: dict[str, dict] = {}
        # As they were asked for, since cloudbox drops the expiration policy.
        self.subscriptions: dict[str, dict] = {}

    def answer(self, call):
        return self._pubsub(call) if call.path.startswith("/v1/") else self._storage(call)

    def _storage(self, call):
        if call.path.startswith("/storage/v1/projects/") and call.path.endswith("/serviceAccount"):
            return reply(200, {"kind": "storage#serviceAccount", "email_address": AGENT})
        if call.method == "POST" and call.path.endswith("/notificationConfigs"):
            topic = json.loads(call.body)["topic"].removeprefix("//pubsub.googleapis.com/")
            grant = {"role": "roles/pubsub.publisher", "members": [f"serviceAccount:{AGENT}"]}
            if grant not in self.policies.get(topic, {}).get("bindings", []):
                return error(403, f"{AGENT} may not publish to {topic}.")
        return forward(call, self._cloudbox.storage)

    def _pubsub(self, call):
        resource, _, verb = call.path.removeprefix("/v1/").partition(":")
        look = replace(call, method="GET", target=f"/v1/{resource}", headers={}, body=b"")
        exists = forward(look, self._cloudbox.pubsub_rest).status == 200
        match call.method, verb:
            case "GET", "getIamPolicy" if exists:
                return reply(200, self.policies.get(resource, {"etag": "ACAB"}))
            case "POST", "setIamPolicy" if exists:
                self.policies[resource] = json.loads(call.body)["policy"]
                return reply(200, self.policies[resource])
            case "PUT", "" if exists:
                return error(409, "The resource already exists.")
            case "PUT", "" if "/subscriptions/" in resource:
                self.subscriptions[resource] = json.loads(call.body)
                # Google takes the name from the path; cloudbox wants it in the body too.
                body = json.dumps(self.subscriptions[resource] | {"name": resource}).encode()
                call = replace(call, body=body, headers={"content-type": "application/json"})
            case "DELETE", "":
                self.policies.pop(resource, None)
        return forward(call, self._cloudbox.pubsub_rest)
