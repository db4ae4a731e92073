mock_provider "google" {
  mock_data "google_storage_project_service_account" {
    defaults = { member = "serviceAccount:service-1@gs-project-accounts.iam.gserviceaccount.com" }
  }
}

variables {
  name    = "lake"
  project = "data"
  bucket  = "lake"
  prefix  = "in"
  member  = "serviceAccount:filetide@data.iam.gserviceaccount.com"
}

run "by_default_it_only_reads" {
  assert {
    condition     = output.location == <<-TOML
      [locations.lake]
      url = "gs://lake/in/"
      queue = "projects/data/subscriptions/filetide-lake"
      allow_cleanup = false
    TOML
    error_message = "The location's table is wrong."
  }
  assert {
    condition     = google_storage_notification.this.object_name_prefix == "in/"
    error_message = "The prefix would also match in2/."
  }
  assert {
    condition     = length(google_storage_bucket_iam_member.cleaning) == 0
    error_message = "The roles allow writing."
  }
}

run "cleanup_reaches_only_the_prefix_and_the_archive" {
  variables {
    allow_cleanup    = true
    archive_prefixes = ["done"]
  }

  assert {
    condition = split(" || ", google_storage_bucket_iam_member.cleaning[0].condition[0].expression) == tolist([
      "resource.name.startsWith(\"projects/_/buckets/lake/objects/in/\")",
      "resource.name.startsWith(\"projects/_/buckets/lake/objects/done/\")",
    ])
    error_message = "Cleanup's role reaches the wrong folders."
  }
}
