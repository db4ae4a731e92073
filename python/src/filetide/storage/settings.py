"""Storage settings from options and the environment, under the names that deltalake also knows."""

import os
from collections.abc import Mapping


class Settings:
    def __init__(self, options: Mapping[str, str] | None) -> None:
        self._options = {name.upper(): value for name, value in (options or {}).items()}

    def option(self, *names: str) -> str | None:
        """For what an SDK finds in the environment by itself."""
        return next(filter(None, map(self._options.get, names)), None)

    def get(self, *names: str) -> str | None:
        """An option under any of its names, or else an environment variable under those that name a cloud."""
        variables = [name for name in names if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]
        return self.option(*names) or next(filter(None, map(os.environ.get, variables)), None)

    @property
    def s3_endpoint(self) -> str | None:
        return self.get("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT", "ENDPOINT_URL", "ENDPOINT")

    @property
    def azure_key(self) -> str | None:
        return self.get("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_ACCESS_KEY", "ACCOUNT_KEY", "ACCESS_KEY")

    def azure_connection(self, host: str) -> dict[str, str]:
        """The parts of the connection string, with lowercase names, unless it is for another account."""
        text = self.get("AZURE_STORAGE_CONNECTION_STRING") or ""
        pairs = (part.strip().partition("=") for part in text.split(";") if part.strip())
        parts = {name.lower(): value for name, _, value in pairs}
        account = host.partition(".")[0]
        return parts if "blobendpoint" in parts or parts.get("accountname", account) == account else {}
