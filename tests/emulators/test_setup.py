"""`queue = "auto"`, `setup` and `teardown`."""

import json
import re

import pytest

from harness.feed import Feed, changes, created
from harness.service import LOCATION, Service

every_cloud = pytest.mark.on("ministack-unwired", "azurite-unwired", "cloudbox-unwired")


def wait_for_set_up(service):
    def rule_is_sound():
        checks = service.call("POST", f"locations/{LOCATION}/check")["checks"]
        return {check["name"]: check["status"] for check in checks}["notification_rule"] == "ok"

    service.wait_for(rule_is_sound, lambda: f"set-up: {service.location()}")


def assert_a_notice_comes(bucket, feed, key="in/a.csv"):
    bucket.put(key)
    assert [(event["key"], event["found_by"]) for event in feed.take(1)] == [(key, "notification")]


def wait_for_listings(service):
    """Set-up calls for a listing, which could otherwise find a file before its notice comes."""
    wait_for_set_up(service)
    service.reconcile()


def own_name(service) -> str:
    (plan,) = service.run("setup", LOCATION, "--dry-run")
    return re.search(r"filetide-lake-\w+", plan["steps"][0])[0]


@every_cloud
def test_a_bare_bucket_becomes_a_location_and_teardown_leaves_it_as_it_was(bucket, serve):
    before = bucket.resources()
    service = serve()
    feed = Feed(service)
    wait_for_listings(service)

    assert_a_notice_comes(bucket, feed)
    assert service.check()["failed"] == {}
    theirs = bucket.unacknowledged()
    bucket.put("other/a.csv")
    service.wait_for(lambda: bucket.unacknowledged() > theirs, "a notice by the other rule")

    for _ in range(2):
        service.run("teardown", LOCATION)
        assert bucket.resources() == before
    assert service.files() == {"in/a.csv": 4}


@every_cloud
def test_a_dry_run_makes_nothing_and_names_what_set_up_makes(bucket, tmp_path):
    before = bucket.resources()
    unstarted = Service(tmp_path, bucket, {})

    (plan,) = unstarted.run_on_file("setup", LOCATION, "--dry-run")

    assert bucket.resources() == before
    assert bucket.permission in plan["permissions"]
    (name,) = set(re.findall(r"filetide-lake-\w+", " ".join(plan["steps"])))
    unstarted.run_on_file("setup", LOCATION)
    assert name in json.dumps(bucket.resources()["rules"])
    unstarted.run_on_file("teardown", LOCATION)
    assert bucket.resources() == before


@every_cloud
def test_repeating_set_up_changes_nothing(bucket, serve):
    service = serve()
    wait_for_set_up(service)
    made = bucket.resources()

    service.run("setup", LOCATION)
    service.kill()
    service.start()

    wait_for_set_up(service)
    assert bucket.resources() == made


@every_cloud
def test_an_interrupted_set_up_names_the_permission_resumes_and_misses_no_file(bucket, serve):
    before = bucket.resources()
    bucket.front.denied = bucket.last_step
    service = serve()
    feed = Feed(service)
    assert bucket.permission in service.wait_for_trouble()
    assert bucket.permission in service.check(status=1)["failed"]["setup"]
    bucket.put("in/meanwhile.csv")

    service.kill()
    bucket.front.denied = None
    service.start()

    assert changes(feed.take(1)) == created(["in/meanwhile.csv"])
    wait_for_listings(service)
    assert_a_notice_comes(bucket, feed)
    service.run("teardown", LOCATION)
    assert bucket.resources() == before


@every_cloud
def test_a_deleted_queue_is_made_again_and_what_it_held_is_listed(bucket, serve):
    service = serve()
    feed = Feed(service)
    wait_for_listings(service)
    name = own_name(service)
    service.stop()
    bucket.put("in/meanwhile.csv")
    bucket.delete_own_queue(name)

    service.start()

    assert changes(feed.take(1)) == created(["in/meanwhile.csv"])
    wait_for_listings(service)
    assert_a_notice_comes(bucket, feed)


@pytest.mark.on("ministack-unwired")
def test_the_loss_of_the_rule_that_set_up_made_is_reported(bucket, serve):
    service = serve()
    wait_for_listings(service)

    bucket.notify({"EventBridgeConfiguration": {}})

    assert "notification_rule" in service.check(status=1)["failed"]


@pytest.mark.on("ministack-sns", "cloudbox-published")
def test_an_existing_topic_is_shared_with_its_reader_and_left_as_it_was(bucket, serve):
    before = bucket.resources()
    service = serve(queue="auto", topic=bucket.topic)
    feed = Feed(service)
    wait_for_listings(service)
    theirs = bucket.unacknowledged()

    assert_a_notice_comes(bucket, feed)

    service.wait_for(lambda: bucket.unacknowledged() > theirs, "the other reader's notice")
    assert bucket.resources()["rules"] == before["rules"]
    service.run("teardown", LOCATION)
    assert bucket.resources() == before


@pytest.mark.on("ministack-sns")
def test_an_overlapping_rule_is_explained_and_nothing_is_made(bucket, serve):
    before = bucket.resources()

    cause = serve(queue="auto").wait_for_trouble()

    assert "overlaps" in cause
    assert f'topic = "{bucket.topic}"' in cause
    assert bucket.resources() == before


@pytest.mark.on("ministack")
def test_a_queue_that_filetide_did_not_make_is_not_torn_down(bucket, serve):
    before = bucket.resources()

    serve().run("teardown", LOCATION, status=1)

    assert bucket.resources() == before


# ministack delivers without these policies, so they are read.
@pytest.mark.on("ministack-unwired")
def test_on_aws_only_the_bucket_may_publish_and_messages_keep_for_14_days(bucket, serve):
    service = serve()
    wait_for_set_up(service)

    (rule,) = bucket.rules()["TopicConfigurations"]
    url = bucket.sqs.get_queue_url(QueueName=own_name(service))["QueueUrl"]
    queue = bucket.sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
    topic = bucket.sns.get_topic_attributes(TopicArn=rule["TopicArn"])["Attributes"]

    def grant(resource):
        (statement,) = json.loads(resource["Policy"])["Statement"]
        return statement["Principal"], statement["Action"], statement["Condition"]["ArnEquals"]["aws:SourceArn"]

    assert grant(topic) == ({"Service": "s3.amazonaws.com"}, "sns:Publish", f"arn:aws:s3:::{bucket.name}")
    assert grant(queue) == ({"Service": "sns.amazonaws.com"}, "sqs:SendMessage", rule["TopicArn"])
    assert int(queue["MessageRetentionPeriod"]) == 14 * 86_400
    assert "s3:LifecycleExpiration:*" in rule["Events"]


@pytest.mark.on("cloudbox-unwired")
def test_on_google_the_subscription_never_expires(bucket, serve):
    wait_for_set_up(serve())

    (subscription,) = bucket.front.subscriptions.values()
    assert subscription["expirationPolicy"] == {}


@pytest.mark.on("azurite-unwired")
def test_on_azure_messages_never_expire_and_a_rename_out_of_the_location_is_heard(bucket, serve):
    service = serve()
    feed = Feed(service)
    wait_for_listings(service)
    destination = bucket.front.subscriptions[own_name(service)]["destination"]
    assert destination["properties"]["queueMessageTimeToLiveInSeconds"] == -1
    assert_a_notice_comes(bucket, feed)

    with bucket.losing_notices():
        bucket.put("done/a.csv")
        bucket.delete("in/a.csv")
    bucket.announce_rename("BlobRenamed", "RenameFile", "in/a.csv", "done/a.csv")

    assert changes(feed.take(1)) == [("deleted", "in/a.csv")]
