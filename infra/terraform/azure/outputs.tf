output "location" {
  description = "The location's table, ready for filetide's configuration file."
  value       = <<-TOML
    [locations.${var.name}]
    url = ${jsonencode("abfss://${var.container}@${basename(var.storage_account_id)}.dfs.${var.endpoint_suffix}/${local.prefix}")}
    queue = "https://${basename(local.queue_account_id)}.queue.${var.endpoint_suffix}/${azurerm_storage_queue.this.name}"
    storage_account_id = "${var.storage_account_id}"
    allow_cleanup = ${var.allow_cleanup}
  TOML
}
