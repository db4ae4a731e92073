mock_provider "aws" {
  mock_data "aws_partition" {
    defaults = { partition = "aws" }
  }
  mock_data "aws_region" {
    defaults = { region = "eu-west-1" }
  }
  mock_resource "aws_sqs_queue" {
    defaults = {
      arn = "arn:aws:sqs:eu-west-1:123456789012:filetide-lake"
      url = "https://sqs.eu-west-1.amazonaws.com/123456789012/filetide-lake"
    }
  }
  mock_resource "aws_sns_topic" {
    defaults = { arn = "arn:aws:sns:eu-west-1:123456789012:filetide-lake" }
  }
}

variables {
  name   = "lake"
  bucket = "lake"
  prefix = "raw files/day=1"
}

run "by_default_it_only_reads_and_leaves_the_bucket_alone" {
  assert {
    condition     = length(aws_s3_bucket_notification.this) == 0
    error_message = "The bucket's rules were replaced unasked."
  }
  assert {
    condition     = !can(regex("s3:(Put|Delete)", aws_iam_policy.this.policy))
    error_message = "The policy allows writing."
  }
  assert {
    condition     = output.bucket_rule.filter_prefix == "raw+files/day%3D1/"
    error_message = "The filter is not the form-encoded folder."
  }
  assert {
    condition     = strcontains(output.location, "url = \"s3://lake/raw files/day=1/\"\n")
    error_message = "The location's URL is not the plain folder."
  }
}

run "cleanup_writes_to_the_archive_and_never_deletes_there" {
  variables {
    prefix           = "raw/"
    allow_cleanup    = true
    archive_prefixes = ["done"]
  }

  assert {
    condition = {
      for action in ["s3:DeleteObject", "s3:PutObject"] : action => flatten([
        for grant in jsondecode(aws_iam_policy.this.policy).Statement : grant.Resource if contains(grant.Action, action)
      ])
      } == {
      "s3:DeleteObject" = ["arn:aws:s3:::lake/raw/*"]
      "s3:PutObject"    = ["arn:aws:s3:::lake/raw/*", "arn:aws:s3:::lake/done/*"]
    }
    error_message = "Cleanup's permissions reach the wrong folders."
  }
}

run "an_existing_topic_is_only_subscribed_to" {
  command = plan

  variables {
    topic_arn = "arn:aws:sns:eu-west-1:123456789012:shared"
  }

  assert {
    condition     = length(aws_sns_topic_policy.this) == 0 && aws_sns_topic_subscription.this.topic_arn == var.topic_arn
    error_message = "The module did more than subscribe to the topic."
  }
}
