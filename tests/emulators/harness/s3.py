"""The part of a bucket that all S3 emulators share."""

from contextlib import contextmanager

import boto3
from botocore.config import Config

from harness.bucket import Bucket

REGION = "us-east-1"
ACCESS_KEY = "dummy-access-key"
SECRET_KEY = "dummy-secret-key"


def client(service: str, endpoint: str):
    return boto3.client(
        service,
        endpoint_url=endpoint,
        region_name=REGION,
        aws_access_key_id=ACCESS_KEY,
        aws_secret_access_key=SECRET_KEY,
        config=Config(s3={"addressing_style": "path"}),
    )


class S3Bucket(Bucket):
    def __init__(self, endpoint: str):
        super().__init__()
        self.root = f"s3://{self.name}/"
        self.settings = {"region": REGION, "endpoint": endpoint}
        self.env = {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}
        self.s3 = client("s3", endpoint)
        self.s3.create_bucket(Bucket=self.name)
        self._rules = {}

    def put(self, key, body=b"data"):
        self.s3.put_object(Bucket=self.name, Key=key, Body=body)

    def put_in_parts(self, key: str, bodies: list[bytes]) -> None:
        target = {"Bucket": self.name, "Key": key}
        target["UploadId"] = self.s3.create_multipart_upload(**target)["UploadId"]
        parts = [
            {"PartNumber": number, "ETag": self.s3.upload_part(**target, PartNumber=number, Body=body)["ETag"]}
            for number, body in enumerate(bodies, start=1)
        ]
        self.s3.complete_multipart_upload(**target, MultipartUpload={"Parts": parts})

    def delete(self, key):
        self.s3.delete_object(Bucket=self.name, Key=key)

    def contents(self):
        pages = self.s3.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        keys = [entry["Key"] for page in pages for entry in page.get("Contents", [])]
        return {key: self.s3.get_object(Bucket=self.name, Key=key)["Body"].read() for key in keys}

    def notify(self, rules: dict) -> None:
        self._rules = rules
        self.s3.put_bucket_notification_configuration(Bucket=self.name, NotificationConfiguration=rules)

    def rules(self) -> dict:
        answer = self.s3.get_bucket_notification_configuration(Bucket=self.name)
        return {kind: rules for kind, rules in answer.items() if kind != "ResponseMetadata"}

    @contextmanager
    def losing_notices(self):
        rules = self._rules
        self.notify({})
        yield
        self.notify(rules)
