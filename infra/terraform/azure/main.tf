locals {
  name             = "filetide-${var.name}"
  prefix           = var.prefix == "" ? "" : "${trimsuffix(var.prefix, "/")}/"
  queue_account_id = coalesce(var.queue_account_id, var.storage_account_id)
}

resource "azurerm_storage_queue" "this" {
  name               = local.name
  storage_account_id = local.queue_account_id
}

resource "azurerm_eventgrid_event_subscription" "this" {
  name  = local.name
  scope = var.storage_account_id
  included_event_types = [
    for type in ["BlobCreated", "BlobDeleted", "BlobRenamed", "DirectoryRenamed", "DirectoryDeleted"] :
    "Microsoft.Storage.${type}"
  ]

  # The whole container: a rename's subject is its target, and a parent directory's lies above the prefix.
  subject_filter {
    subject_begins_with = "/blobServices/default/containers/${var.container}/"
  }

  storage_queue_endpoint {
    storage_account_id                    = local.queue_account_id
    queue_name                            = azurerm_storage_queue.this.name
    queue_message_time_to_live_in_seconds = -1
  }
}
