output "location" {
  description = "The location's table, ready for filetide's configuration file."
  value       = <<-TOML
    [locations.${var.name}]
    url = ${jsonencode("gs://${var.bucket}/${local.prefix}")}
    queue = "projects/${var.project}/subscriptions/${google_pubsub_subscription.this.name}"
    allow_cleanup = ${var.allow_cleanup}
  TOML
}
