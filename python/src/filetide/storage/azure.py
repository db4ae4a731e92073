"""Azure Blob Storage and Data Lake Storage, through the Blob endpoint."""

from typing import IO, Any

from azure.core import MatchConditions
from azure.core.exceptions import HttpResponseError
from azure.identity import ClientSecretCredential, DefaultAzureCredential
from azure.storage.blob import ContainerClient

from filetide.storage.base import Denied, Missing, Superseded, Unreadable
from filetide.storage.place import Place
from filetide.storage.settings import Settings

# The default first request holds 32 MiB in memory for each parallel download.
_CLIENT_OPTIONS: dict[str, Any] = {"max_single_get_size": 4 << 20}


class AzureStore:
    def __init__(self, place: Place, settings: Settings) -> None:
        if parts := settings.azure_connection(place.host):
            text = ";".join(f"{name}={value}" for name, value in parts.items())
            self._container = ContainerClient.from_connection_string(text, place.bucket, **_CLIENT_OPTIONS)
        else:
            endpoint = settings.get("AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT") or f"https://{place.host}"
            self._container = ContainerClient(endpoint, place.bucket, _credential(place, settings), **_CLIENT_OPTIONS)

    def download(self, key: str, version: str, sink: IO[bytes]) -> None:
        try:
            self._container.download_blob(
                key, etag=f'"{version}"', match_condition=MatchConditions.IfNotModified, decompress=False
            ).readinto(sink)
        except HttpResponseError as error:
            code = getattr(error, "error_code", None)
            if code == "BlobNotFound":
                raise Missing from None
            if error.status_code == 412:
                # A blob that is gone fails the precondition as well.
                raise (Superseded if self._container.get_blob_client(key).exists() else Missing) from None
            if code in ("BlobArchived", "BlobBeingRehydrated"):
                raise Unreadable("the file is archived", "rehydrate it, then retry it") from None
            if code == "AuthorizationPermissionMismatch":
                raise Denied(str(error.reason)) from None
            raise


def _credential(place: Place, settings: Settings) -> Any:
    if key := settings.azure_key:
        return {"account_name": place.host.partition(".")[0], "account_key": key}
    if signature := settings.get("AZURE_STORAGE_SAS_TOKEN", "AZURE_STORAGE_SAS_KEY", "SAS_TOKEN"):
        return signature
    tenant, client, secret = (
        settings.option(f"AZURE_{name}", f"AZURE_STORAGE_{name}", name)
        for name in ("TENANT_ID", "CLIENT_ID", "CLIENT_SECRET")
    )
    if tenant and client and secret:
        return ClientSecretCredential(tenant, client, secret)
    return DefaultAzureCredential()
