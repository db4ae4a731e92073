data "aws_caller_identity" "current" {}
data "aws_partition" "current" {}
data "aws_region" "current" {}

locals {
  name       = "filetide-${var.name}"
  prefix     = var.prefix == "" ? "" : "${trimsuffix(var.prefix, "/")}/"
  bucket_arn = "arn:${data.aws_partition.current.partition}:s3:::${var.bucket}"
  topic_arn  = var.topic_arn != null ? var.topic_arn : aws_sns_topic.this[0].arn

  bucket_rule = {
    id        = local.name
    topic_arn = local.topic_arn
    # Expiry is not part of ObjectRemoved.
    events = ["s3:ObjectCreated:*", "s3:ObjectRemoved:*", "s3:LifecycleExpiration:*"]
    # S3 compares the filter with the form-encoded key.
    filter_prefix = replace(urlencode(local.prefix), "%2F", "/")
  }
}

resource "aws_sqs_queue" "this" {
  name                      = local.name
  message_retention_seconds = 14 * 24 * 3600
  sqs_managed_sse_enabled   = true
}

resource "aws_sqs_queue_policy" "this" {
  queue_url = aws_sqs_queue.this.url
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Principal = { Service = "sns.amazonaws.com" }
      Action    = "sqs:SendMessage"
      Resource  = aws_sqs_queue.this.arn
      Condition = { ArnEquals = { "aws:SourceArn" = local.topic_arn } }
    }]
  })
}

# S3 allows one rule for a prefix, so it goes to a topic that other readers can share.
resource "aws_sns_topic" "this" {
  count = var.topic_arn == null ? 1 : 0
  name  = local.name
}

resource "aws_sns_topic_policy" "this" {
  count = length(aws_sns_topic.this)
  arn   = local.topic_arn
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Principal = { Service = "s3.amazonaws.com" }
      Action    = "sns:Publish"
      Resource  = local.topic_arn
      Condition = {
        ArnEquals    = { "aws:SourceArn" = local.bucket_arn }
        StringEquals = { "aws:SourceAccount" = data.aws_caller_identity.current.account_id }
      }
    }]
  })
}

resource "aws_sns_topic_subscription" "this" {
  topic_arn            = local.topic_arn
  protocol             = "sqs"
  endpoint             = aws_sqs_queue.this.arn
  raw_message_delivery = true

  depends_on = [aws_sqs_queue_policy.this]
}

resource "aws_s3_bucket_notification" "this" {
  count  = var.replace_bucket_rules ? 1 : 0
  bucket = var.bucket

  topic {
    id            = local.bucket_rule.id
    topic_arn     = local.bucket_rule.topic_arn
    events        = local.bucket_rule.events
    filter_prefix = local.bucket_rule.filter_prefix
  }

  depends_on = [aws_sns_topic_policy.this, aws_sns_topic_subscription.this]
}
