"""As much of S3 as a reader needs, with many files and listings as slow as the real ones."""

import bisect
import hashlib
import time
from datetime import UTC, datetime
from email.utils import format_datetime
from types import SimpleNamespace

from harness.bucket import PREFIX
from harness.loopback import Call, Loopback, Reply
from harness.s3 import ACCESS_KEY, REGION, SECRET_KEY

PAGE_KEYS = 1000
PAGE_SECONDS = 0.1
LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)
CONTENT = b'{"id": 1}\n'
ETAG = hashlib.md5(CONTENT).hexdigest()


class SlowS3(Loopback):
    """One bucket, whose files are all in one folder and hold one row each."""

    def __init__(self, earlier_files: int):
        super().__init__()
        self._keys: list[str] = []
        self._times: dict[str, datetime] = {}
        self._write(earlier_files, "old", LONG_AGO)
        self.bucket = SimpleNamespace(
            url=lambda key: f"s3://bench/{key}",
            settings={"region": REGION, "endpoint": self.url, "queue": "webhook"},
            env={"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY},
            service_port=None,
        )

    def add(self, files: int) -> dict:
        """Returns the notification of the new files."""
        now = datetime.now(UTC)
        records = [
            {
                "eventVersion": "2.1",
                "eventSource": "aws:s3",
                "eventName": "ObjectCreated:Put",
                "eventTime": _iso(now),
                "s3": {
                    "bucket": {"name": "bench"},
                    "object": {"key": key, "size": len(CONTENT), "eTag": ETAG, "sequencer": "01"},
                },
            }
            for key in self._write(files, "json", now)
        ]
        return {"Records": records}

    def answer(self, call: Call) -> Reply:
        key = call.path.removeprefix("/bench").removeprefix("/")
        if not key and call.method == "GET":
            return self._page(call.query)
        if key not in self._times:
            return Reply(404 if key else 200, b"", {"Content-Length": "0"})
        headers = {
            "Content-Length": str(len(CONTENT)),
            "ETag": f'"{ETAG}"',
            "Last-Modified": format_datetime(self._times[key], usegmt=True),
        }
        return Reply(200, CONTENT if call.method == "GET" else b"", headers)

    def _write(self, files: int, ending: str, now: datetime) -> list[str]:
        keys = [f"{PREFIX}{len(self._keys) + index:07}.{ending}" for index in range(files)]
        self._times |= dict.fromkeys(keys, now)
        self._keys += keys
        return keys

    def _page(self, query: dict[str, str]) -> Reply:
        started = time.monotonic()
        prefix = query.get("prefix", "")
        after = query.get("continuation-token") or query.get("start-after", "")
        first = max(bisect.bisect_right(self._keys, after), bisect.bisect_left(self._keys, prefix))
        most = min(PAGE_KEYS, int(query.get("max-keys", PAGE_KEYS)))
        keys = [key for key in self._keys[first : first + most + 1] if key.startswith(prefix)]
        rows = "".join(
            f"<Contents><Key>{key}</Key><LastModified>{_iso(self._times[key])}</LastModified>"
            f'<ETag>"{ETAG}"</ETag><Size>{len(CONTENT)}</Size></Contents>'
            for key in keys[:most]
        )
        ending = "<IsTruncated>false</IsTruncated>"
        if len(keys) > most:
            ending = f"<IsTruncated>true</IsTruncated><NextContinuationToken>{keys[most - 1]}</NextContinuationToken>"
        body = f"<ListBucketResult><Name>bench</Name>{ending}{rows}</ListBucketResult>".encode()
        time.sleep(max(0, started + PAGE_SECONDS - time.monotonic()))
        return Reply(200, body, {"Content-Length": str(len(body))})


def _iso(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
