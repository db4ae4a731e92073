"""Steers generated calls to things that exist, so that they get past the first look-up."""

import os
import zlib

import schemathesis

PATH = os.environ["CONTRACT_PATH"]
EXISTING = {"locations": "lake", "streams": "sales", "triggers": "hourly"}


@schemathesis.hook
def before_call(context, case, kwargs):
    query = case.query or {}
    body = case.body if isinstance(case.body, dict) else {}
    # A long poll would hold the run for minutes. Other calls' `wait` is a flag.
    if case.path in ("/v1/events", "/v1/streams/{name}/next"):
        if isinstance(case.body, list):
            case.body = [case.body]
        for fields in (query, body):
            if "wait" in fields:
                fields["wait"] = "10ms"

    # One call in four stays as it was generated. The choice depends only on the call, so that it replays.
    names = case.path_parameters or {}
    if zlib.crc32(ascii((names, query, case.body)).encode()) % 4:
        if "name" in names:
            names["name"] = EXISTING[case.path.split("/")[2]]
        known = {"path": PATH, "url": f"{PATH}0.csv", "job": "idle", "id": 1, "batch": 1}
        for fields in (names, query, body):
            fields.update({key: value for key, value in known.items() if key in fields})

    # These would remove or redefine what the other calls need.
    if case.method.upper() in ("PUT", "DELETE") and names.get("name") in EXISTING.values():
        names["name"] = "spare"
