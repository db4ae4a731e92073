"""Google Cloud Storage. The SDK honours `STORAGE_EMULATOR_HOST`."""

import json
from typing import IO

from google.api_core.exceptions import Forbidden, NotFound, PreconditionFailed
from google.cloud.storage import Client

from filetide.storage.base import Denied, Missing, Superseded
from filetide.storage.place import Place
from filetide.storage.settings import Settings


class GcsStore:
    def __init__(self, place: Place, settings: Settings) -> None:
        if key := settings.get("GOOGLE_SERVICE_ACCOUNT_KEY", "SERVICE_ACCOUNT_KEY"):
            client = Client.from_service_account_info(json.loads(key))
        elif path := settings.get("GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_PATH", "SERVICE_ACCOUNT"):
            client = Client.from_service_account_json(path)
        else:
            client = Client(project=None)
        self._bucket = client.bucket(place.bucket)

    def download(self, key: str, version: str, sink: IO[bytes]) -> None:
        blob = self._bucket.blob(key)
        try:
            # The store unpacks an object whose content encoding is gzip; one named .gz is unpacked by the reader.
            blob.download_to_file(sink, if_generation_match=int(version), raw_download=key.endswith(".gz"))
            # Emulators may ignore the precondition, and leave the generation out of their answer.
            if blob.generation is None:
                blob.reload()
        except NotFound:
            raise Missing from None
        except PreconditionFailed:
            raise (Superseded if self._bucket.blob(key).exists() else Missing) from None
        except Forbidden as error:
            raise Denied(str(error)) from None
        if str(blob.generation) != version:
            raise Superseded
