locals {
  files    = "${local.bucket_arn}/${local.prefix}*"
  archives = [for folder in var.archive_prefixes : "${local.bucket_arn}/${trimsuffix(folder, "/")}/*"]

  reading = [
    {
      Action   = ["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes"]
      Resource = [aws_sqs_queue.this.arn]
    },
    # Not limited to the prefix: without ListBucket, S3 answers a look at a missing key with 403 in place of 404.
    { Action = ["s3:ListBucket", "s3:GetBucketNotification"], Resource = [local.bucket_arn] },
    { Action = ["s3:GetObject"], Resource = [local.files] },
    { Action = ["sns:ListSubscriptionsByTopic"], Resource = [local.topic_arn] },
  ]

  cleaning = [
    { Action = ["s3:DeleteObject", "s3:GetObjectTagging"], Resource = [local.files] },
    {
      Action   = ["s3:GetObject", "s3:PutObject", "s3:PutObjectTagging", "s3:AbortMultipartUpload"]
      Resource = concat([local.files], local.archives)
    },
  ]
}

resource "aws_iam_policy" "this" {
  name = local.name
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      for grant in concat(local.reading, var.allow_cleanup ? local.cleaning : []) : merge({ Effect = "Allow" }, grant)
    ]
  })
}

resource "aws_iam_role_policy_attachment" "this" {
  count      = length(var.role_names)
  role       = var.role_names[count.index]
  policy_arn = aws_iam_policy.this.arn
}
