mock_provider "azurerm" {}

variables {
  name               = "landing"
  storage_account_id = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/data/providers/Microsoft.Storage/storageAccounts/files"
  container          = "landing"
  prefix             = "in"
  principal_id       = "11111111-1111-1111-1111-111111111111"
}

run "by_default_it_only_reads_one_container" {
  assert {
    condition     = output.location == <<-TOML
      [locations.landing]
      url = "abfss://landing@files.dfs.core.windows.net/in/"
      queue = "https://files.queue.core.windows.net/filetide-landing"
      storage_account_id = "${var.storage_account_id}"
      allow_cleanup = false
    TOML
    error_message = "The location's table is wrong."
  }
  assert {
    condition     = azurerm_role_assignment.this["files"].role_definition_name == "Storage Blob Data Reader"
    error_message = "The role allows writing."
  }
  assert {
    condition     = endswith(azurerm_role_assignment.this["files"].scope, "/containers/landing")
    error_message = "The role reaches beyond the container."
  }
}

run "the_queue_can_be_in_another_account" {
  variables {
    queue_account_id = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/data/providers/Microsoft.Storage/storageAccounts/queues"
  }

  assert {
    condition     = strcontains(output.location, "https://queues.queue.core.windows.net/filetide-landing")
    error_message = "The location names the wrong queue."
  }
  assert {
    condition     = azurerm_eventgrid_event_subscription.this.storage_queue_endpoint[0].storage_account_id == var.queue_account_id
    error_message = "The events go to the wrong account."
  }
  assert {
    condition     = startswith(azurerm_role_assignment.this["messages"].scope, var.queue_account_id)
    error_message = "The queue's role is on the wrong account."
  }
}

run "a_name_that_no_queue_can_have_is_refused" {
  command = plan

  variables {
    name = "Landing_zone"
  }

  expect_failures = [var.name]
}
