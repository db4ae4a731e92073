"""A worker on one stream, over HTTP."""

from harness.service import Service


class Stream:
    def __init__(self, service: Service, name: str, path: str, **options):
        self._service = service
        self._route = f"streams/{name}"
        self._body = {"path": path}
        self.configure(**options)

    def configure(self, **options) -> None:
        self._body |= options
        self._service.call("PUT", self._route, self._body)

    def next(self) -> dict | None:
        return self._service.call("POST", f"{self._route}/next", {})["batch"]

    def lease(self) -> dict:
        return self._service.wait_for(self.next, f"a batch of {self._route}")

    def commit(self, batch: dict, **report) -> None:
        self._service.call("POST", f"{self._route}/commit", {"batch": batch["id"], "lease": batch["lease"], **report})

    def process(self, count: int) -> list[str]:
        """Commits batches until it has had `count` files, and returns their keys in order of name."""
        keys = []
        while len(keys) < count:
            batch = self.lease()
            keys += [file["key"] for file in batch["files"]]
            self.commit(batch)
        return sorted(keys)

    def files(self) -> dict[str, dict]:
        return {file["key"]: file for file in self._service.call("GET", f"{self._route}/files")["files"]}

    def clean(self, **query):
        """Runs a cleanup pass to its end and returns the response, which may be a refusal."""
        return self._service.request("POST", f"{self._route}/cleanup", wait="true", **query)
