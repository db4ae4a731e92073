locals {
  name   = "filetide-${var.name}"
  prefix = var.prefix == "" ? "" : "${trimsuffix(var.prefix, "/")}/"
}

data "google_storage_project_service_account" "this" {
  project = var.project
}

resource "google_pubsub_topic" "this" {
  project = var.project
  name    = local.name
}

resource "google_pubsub_topic_iam_member" "publisher" {
  project = var.project
  topic   = google_pubsub_topic.this.name
  role    = "roles/pubsub.publisher"
  member  = data.google_storage_project_service_account.this.member
}

resource "google_pubsub_subscription" "this" {
  project                    = var.project
  name                       = local.name
  topic                      = google_pubsub_topic.this.id
  ack_deadline_seconds       = 60
  message_retention_duration = "${14 * 24 * 3600}s"

  # An empty ttl is "never". By default, an idle subscription is deleted after 31 days.
  expiration_policy {
    ttl = ""
  }
}

resource "google_storage_notification" "this" {
  bucket             = var.bucket
  topic              = google_pubsub_topic.this.id
  payload_format     = "JSON_API_V1"
  event_types        = ["OBJECT_FINALIZE", "OBJECT_DELETE", "OBJECT_ARCHIVE"]
  object_name_prefix = local.prefix

  # A topic drops what it gets before it has a subscription.
  depends_on = [google_pubsub_topic_iam_member.publisher, google_pubsub_subscription.this]
}
