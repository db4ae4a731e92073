locals {
  container_id = "${var.storage_account_id}/blobServices/default/containers/${var.container}"
  queue_id     = "${local.queue_account_id}/queueServices/default/queues/${azurerm_storage_queue.this.name}"

  grants = {
    files    = { role = "Storage Blob Data ${var.allow_cleanup ? "Contributor" : "Reader"}", scope = local.container_id }
    messages = { role = "Storage Queue Data Message Processor", scope = local.queue_id }
    backlog  = { role = "Storage Queue Data Reader", scope = local.queue_id }
    check    = { role = "EventGrid EventSubscription Reader", scope = var.storage_account_id }
  }
}

resource "azurerm_role_assignment" "this" {
  for_each             = local.grants
  principal_id         = var.principal_id
  role_definition_name = each.value.role
  scope                = each.value.scope
}
