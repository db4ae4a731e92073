output "location" {
  description = "The location's table, ready for filetide's configuration file."
  value       = <<-TOML
    [locations.${var.name}]
    url = ${jsonencode("s3://${var.bucket}/${local.prefix}")}
    queue = "${aws_sqs_queue.this.url}"
    region = "${data.aws_region.current.region}"
    allow_cleanup = ${var.allow_cleanup}
  TOML
}

output "bucket_rule" {
  description = "The topic block that the bucket's aws_s3_bucket_notification needs."
  value       = local.bucket_rule

  # S3 refuses a rule whose topic it may not publish to.
  depends_on = [aws_sns_topic_policy.this]
}

output "policy_arn" {
  description = "The IAM policy with all that filetide needs for this location."
  value       = aws_iam_policy.this.arn
}
