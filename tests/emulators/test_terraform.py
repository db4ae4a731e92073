"""The AWS module of infra/terraform, applied to an emulator."""

import pytest
import tomllib

from harness.feed import Feed, changes, created
from harness.s3 import client
from harness.service import LOCATION
from harness.terraform import AwsModule


@pytest.mark.on("ministack-bare")
def test_the_location_that_the_module_prints_is_served(ministack, bucket, serve, tmp_path):
    iam = client("iam", ministack)
    iam.create_role(RoleName=bucket.name, AssumeRolePolicyDocument='{"Version": "2012-10-17", "Statement": []}')
    variables = {"name": LOCATION, "bucket": bucket.name, "prefix": "in", "role_names": [bucket.name]}

    outputs = AwsModule(tmp_path, ministack, **variables, replace_bucket_rules=True).apply()

    attached = iam.list_attached_role_policies(RoleName=bucket.name)["AttachedPolicies"]
    assert [policy["PolicyArn"] for policy in attached] == [outputs["policy_arn"]]
    service = serve(**tomllib.loads(outputs["location"])["locations"][LOCATION])
    feed = Feed(service)
    for key in ("in2/sibling.csv", "in/a.csv", "in/deep/b c.csv"):
        bucket.put(key)
    events = feed.take(2)
    assert changes(events) == created(["in/a.csv", "in/deep/b c.csv"])
    assert {event["found_by"] for event in events} == {"notification"}
    assert {"notification_rule", "queue", "retention"} <= service.check()["ok"].keys()
