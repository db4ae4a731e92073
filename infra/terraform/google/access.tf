# The second role of each pair is for `filetide check`, which reads the subscription and the notification configs.
resource "google_pubsub_subscription_iam_member" "this" {
  for_each     = toset(["roles/pubsub.subscriber", "roles/pubsub.viewer"])
  project      = var.project
  subscription = google_pubsub_subscription.this.name
  role         = each.key
  member       = var.member
}

resource "google_storage_bucket_iam_member" "reading" {
  for_each = toset(["roles/storage.objectViewer", "roles/storage.legacyBucketReader"])
  bucket   = var.bucket
  role     = each.key
  member   = var.member
}

resource "google_storage_bucket_iam_member" "cleaning" {
  count  = var.allow_cleanup ? 1 : 0
  bucket = var.bucket
  role   = "roles/storage.objectUser"
  member = var.member

  condition {
    title = local.name
    expression = join(" || ", [
      for folder in concat([local.prefix], [for archive in var.archive_prefixes : "${trimsuffix(archive, "/")}/"]) :
      "resource.name.startsWith(${jsonencode("projects/_/buckets/${var.bucket}/objects/${folder}")})"
    ])
  }
}
