"""The service as these tests use it."""

import json
import shutil

from filetide import Client
from harness.bucket import PREFIX
from harness.service import TOKEN, Service
from support.folder import version


class Lake(Service):
    @property
    def server(self) -> str:
        return f"http://{self._listen}"

    @property
    def client(self) -> Client:
        return Client(self.server, TOKEN, retry_seconds=60)

    @property
    def worker_env(self) -> dict[str, str]:
        """What a loader needs to reach the service and the files."""
        env = self._client_env | self.bucket.env
        if endpoint := self.settings.get("endpoint"):
            env |= {"AWS_ENDPOINT_URL": endpoint, "AWS_REGION": self.settings["region"]}
        if variable := self.settings.get("connection_string_env"):
            env["AZURE_STORAGE_CONNECTION_STRING"] = env[variable]
        return env

    def url(self, name: str) -> str:
        return self.path + name

    def stream(self, name: str = "sales", **options):
        return self.client.stream(name, self.path, **options)

    def land(self, files: dict[str, bytes]) -> None:
        """Writes files below the location's root, and waits until the service knows each new version."""
        before = self._versions()
        for name, body in files.items():
            self.bucket.put(PREFIX + name, body)

        def known():
            now = self._versions()
            return all(
                name in now and now[name] != before.get(name) and now[name][0] == len(body)
                for name, body in files.items()
            )

        self.wait_for(known, f"the service to see {list(files)}")

    def land_ids(self, *ids: int, folder: str = "") -> None:
        self.land({f"{folder}{id}.json": json_lines({"id": id}) for id in ids})

    def remove(self, name: str) -> None:
        self.bucket.delete(PREFIX + name)
        self.wait_for(lambda: name not in self._versions(), f"the service to see {name} go")

    def catch_up(self) -> None:
        """Waits until the service knows a folder as it is."""
        root = self.bucket.path / PREFIX
        there = {str(path.relative_to(root)): version(path) for path in root.rglob("[!.]*") if path.is_file()}

        def known():
            return {name: version for name, (_, version) in self._versions().items() if name[0] != "."}

        self.wait_for(lambda: known() == there, lambda: f"the service to see {there}, not {known()}")

    def replay(self, stream: str = "sales") -> None:
        self.call("POST", f"streams/{stream}/replay", {})

    def states(self, stream: str = "sales") -> dict[str, str]:
        return {file["url"].removeprefix(self.path): file["state"] for file in self.client.stream(stream).files()}

    def lose_disk(self) -> None:
        self.kill()
        shutil.rmtree(self.folder / "data")

    def back_up(self) -> None:
        self.run("backup", str(self.folder / "backup"))

    def restore(self) -> None:
        self.run("restore", str(self.folder / "backup"), "--data-dir", str(self.folder / "data"))

    def _versions(self) -> dict[str, tuple[int, str]]:
        return {file.url.removeprefix(self.path): (file.size, file.version) for file in self.client.files(self.path)}


def ids(*values: int) -> bytes:
    return json_lines(*({"id": value} for value in values))


def json_lines(*records: dict) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()
