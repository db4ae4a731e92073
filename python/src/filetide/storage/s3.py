"""Amazon S3 and stores like it."""

import shutil
from contextlib import closing
from typing import IO

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError

from filetide.storage.base import PARALLEL_DOWNLOADS, Denied, Missing, Superseded, Unreadable
from filetide.storage.place import Place
from filetide.storage.settings import Settings


class S3Store:
    def __init__(self, place: Place, settings: Settings) -> None:
        session = boto3.Session(
            aws_access_key_id=settings.option("AWS_ACCESS_KEY_ID", "ACCESS_KEY_ID"),
            aws_secret_access_key=settings.option("AWS_SECRET_ACCESS_KEY", "SECRET_ACCESS_KEY"),
            aws_session_token=settings.option("AWS_SESSION_TOKEN", "SESSION_TOKEN"),
            profile_name=settings.option("AWS_PROFILE"),
            region_name=settings.get("AWS_REGION", "REGION", "AWS_DEFAULT_REGION"),
        )
        config = Config(
            max_pool_connections=PARALLEL_DOWNLOADS,
            retries={"mode": "standard", "max_attempts": 8},
            s3={"addressing_style": "path" if settings.s3_endpoint else "auto"},
        )
        self._client = session.client("s3", endpoint_url=settings.s3_endpoint, config=config)
        self._bucket = place.bucket

    def download(self, key: str, version: str, sink: IO[bytes]) -> None:
        try:
            answer = self._client.get_object(Bucket=self._bucket, Key=key, IfMatch=f'"{version}"')
        except ClientError as error:
            match error.response["Error"].get("Code"):
                case "NoSuchKey":
                    raise Missing from None
                case "PreconditionFailed":
                    raise Superseded from None
                case "InvalidObjectState":
                    raise Unreadable("the file is archived", "restore it, then retry it") from None
                case "AccessDenied":
                    raise Denied(str(error)) from None
            raise
        with closing(answer["Body"]) as body:
            # Some S3-compatible stores ignore the precondition.
            if answer["ETag"].strip('"') != version:
                raise Superseded
            shutil.copyfileobj(body, sink)
