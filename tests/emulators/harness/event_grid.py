"""One storage account's event subscriptions, written from Event Grid's REST specification, version 2022-06-15."""

import json
import re

from harness.entra import audience
from harness.loopback import Loopback, error, reply


class EventGrid(Loopback):
    def __init__(self, account_id: str, queue_names):
        super().__init__()
        self._account_id = account_id
        self._queue_names = queue_names
        self.subscriptions: dict[str, dict] = {}

    def queues_for(self, event: dict) -> list[str]:
        return [
            properties["destination"]["properties"]["queueName"]
            for properties in list(self.subscriptions.values())
            if properties["provisioningState"] == "Succeeded" and _passes(properties["filter"], event)
        ]

    def answer(self, call):
        if audience(call.headers["authorization"]) != self.url:
            return error(401, "The token is not for Resource Manager.")
        if call.query.get("api-version") != "2022-06-15":
            return error(400, "The api-version is not known.")
        route = re.fullmatch(r"(.*)/providers/Microsoft\.EventGrid/eventSubscriptions(?:/([^/]+))?", call.path)
        if not route or route[1].lower() != self._account_id.lower():
            return error(404, "The resource was not found.")
        match call.method, route[2]:
            case "GET", None:
                return reply(200, {"value": [self._resource(name) for name in self.subscriptions]})
            case "GET", name if name in self.subscriptions:
                return self._poll(name)
            case "PUT", str(name):
                return self._create(name, json.loads(call.body)["properties"])
            case "DELETE", str(name):
                return reply(202 if self.subscriptions.pop(name, None) else 200, {})
        return error(404, "The event subscription was not found.")

    def _resource(self, name: str) -> dict:
        return {"name": name, "properties": self.subscriptions[name]}

    def _create(self, name: str, properties: dict):
        destination = properties["destination"]
        queue = destination["properties"]
        if not re.fullmatch(r"[A-Za-z0-9-]{3,64}", name):
            return error(400, "The name is not valid.")
        if destination["endpointType"] != "StorageQueue" or queue["resourceId"].lower() != self._account_id.lower():
            return error(400, "The destination is not a queue of this account.")
        if queue["queueName"] not in self._queue_names():
            return error(400, "The destination queue does not exist.")
        self.subscriptions[name] = {"filter": {}, **properties, "provisioningState": "Creating"}
        return reply(201, self._resource(name))

    def _poll(self, name: str):
        """Creating is a long-running operation. Here it ends once it has been seen under way."""
        answer = reply(200, self._resource(name))
        self.subscriptions[name]["provisioningState"] = "Succeeded"
        return answer


def _passes(conditions: dict, event: dict) -> bool:
    fold = str if conditions.get("isSubjectCaseSensitive") else str.lower
    types = conditions.get("includedEventTypes")
    wanted = types is None or event["eventType"] in types
    return wanted and fold(event["subject"]).startswith(fold(conditions.get("subjectBeginsWith", "")))
