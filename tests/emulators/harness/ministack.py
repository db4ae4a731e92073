"""S3, SQS, SNS and EventBridge on ministack."""

import json
from contextlib import contextmanager
from pathlib import Path

from harness.process import Process, free_port, installed
from harness.s3 import S3Bucket, client

EVENTS = ["s3:ObjectCreated:*", "s3:ObjectRemoved:*"]


@contextmanager
def serve(folder: Path):
    """Yields the endpoint."""
    port = free_port()
    env = {
        "BIND_HOST": "127.0.0.1",
        "MINISTACK_HOST": "127.0.0.1",
        "GATEWAY_PORT": str(port),
        "IOT_MTLS_ENABLED": "0",
        "SFTP_ENABLED": "0",
        # It removes containers that it takes for its own, so it must find no Docker.
        "DOCKER_HOST": f"unix://{folder}/no-docker",
    }
    with Process("ministack", [installed("ministack")], folder, env) as process:
        process.wait_for_port(port)
        yield f"http://127.0.0.1:{port}"


class MinistackBucket(S3Bucket):
    def __init__(self, endpoint: str, route: str = "direct"):
        super().__init__(endpoint)
        self._endpoint = endpoint
        self.sqs = client("sqs", endpoint)
        self.sns = client("sns", endpoint)
        # Whatever `endpoint` does not cover stays on the emulator too.
        self.env["AWS_ENDPOINT_URL"] = endpoint
        if route == "bare":
            return
        self.queue = self.create_queue()
        self.settings["queue"] = self.queue
        self.queue_arn = self._queue_attributes()["QueueArn"]
        connect = {"direct": self._direct, "sns": self._through_sns, "eventbridge": self._through_eventbridge}[route]
        self.notify(connect(self.queue_arn))

    def create_queue(self) -> str:
        return self.sqs.create_queue(QueueName=self.name, Attributes={"VisibilityTimeout": "2"})["QueueUrl"]

    def delete_queue(self) -> None:
        self.sqs.delete_queue(QueueUrl=self.queue)

    def send(self, body: str) -> None:
        self.sqs.send_message(QueueUrl=self.queue, MessageBody=body)

    def unacknowledged(self):
        counts = self._queue_attributes()
        return int(counts["ApproximateNumberOfMessages"]) + int(counts["ApproximateNumberOfMessagesNotVisible"])

    def resources(self) -> dict:
        """All that set-up could make or disturb."""
        return {
            "rules": self.rules(),
            "queues": self.sqs.list_queues()["QueueUrls"],
            "topics": self.sns.list_topics()["Topics"],
            "subscriptions": self.sns.list_subscriptions()["Subscriptions"],
        }

    def _queue_attributes(self) -> dict:
        return self.sqs.get_queue_attributes(QueueUrl=self.queue, AttributeNames=["All"])["Attributes"]

    def _direct(self, queue_arn: str) -> dict:
        return {"QueueConfigurations": [{"QueueArn": queue_arn, "Events": EVENTS}]}

    def _through_sns(self, queue_arn: str) -> dict:
        self.topic = self.sns.create_topic(Name=self.name)["TopicArn"]
        self.sns.subscribe(TopicArn=self.topic, Protocol="sqs", Endpoint=queue_arn)
        return {"TopicConfigurations": [{"TopicArn": self.topic, "Events": EVENTS}]}

    def _through_eventbridge(self, queue_arn: str) -> dict:
        events = client("events", self._endpoint)
        pattern = {"source": ["aws.s3"], "detail": {"bucket": {"name": [self.name]}}}
        events.put_rule(Name=self.name, EventPattern=json.dumps(pattern))
        events.put_targets(Rule=self.name, Targets=[{"Id": "queue", "Arn": queue_arn}])
        return {"EventBridgeConfiguration": {}}
