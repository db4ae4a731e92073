"""URLs taken apart. `urlsplit` will not do: `?`, `#` and line breaks are ordinary characters in a key."""

import os
from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True, slots=True)
class Place:
    provider: Literal["s3", "azure", "gcs", "local"]
    key: str
    bucket: str = ""
    host: str = ""
    """The Azure account's Blob host."""

    @staticmethod
    def parse(url: str) -> "Place":
        scheme, separator, rest = url.partition("://")
        if not separator or url.startswith("/"):
            return Place("local", os.path.abspath(url))
        authority, _, key = rest.partition("/")
        match scheme.lower():
            case "file":
                return Place("local", "/" + key)
            case "s3" | "s3a":
                return Place("s3", key, authority)
            case "gs":
                return Place("gcs", key, authority)
            case "abfs" | "abfss" | "wasb" | "wasbs" if "@" in authority:
                container, _, host = authority.partition("@")
                return Place("azure", key, container, host.replace(".dfs.", ".blob."))
            case "https" if ".blob." in authority or ".dfs." in authority:
                container, _, key = key.partition("/")
                return Place("azure", key, container, authority.replace(".dfs.", ".blob."))
        raise ValueError(
            f"cannot use {url}: give a folder, or a URL like s3://bucket/, gs://bucket/ or "
            "abfss://container@account.dfs.core.windows.net/"
        )

    @property
    def root(self) -> tuple[str, str, str]:
        return self.provider, self.host, self.bucket

    @property
    def folder(self) -> str:
        """The key as a prefix that matches only what is inside it."""
        return self.key if not self.key or self.key.endswith("/") else self.key + "/"

    def resolved(self) -> "Place":
        return replace(self, key=os.path.realpath(self.key)) if self.provider == "local" else self


def refuse_inside(source: str, url: str, what: str) -> None:
    """Whatever is written under the source would come back as new files."""
    outer, inner = Place.parse(source).resolved(), Place.parse(url).resolved()
    if outer.root == inner.root and inner.folder.startswith(outer.folder):
        raise ValueError(f"{what} {url} is under the source path {source}: put it outside, or it would be read as data")
