variable "name" {
  description = "The location's name. The topic and the subscription are called filetide-NAME."
  type        = string

  validation {
    condition     = can(regex("^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$", var.name))
    error_message = "The name takes up to 63 letters, digits, hyphens and underscores."
  }
}

variable "project" {
  description = "The bucket's project, which also gets the topic and the subscription."
  type        = string
}

variable "bucket" {
  description = "An existing bucket."
  type        = string
}

variable "prefix" {
  description = "The folder to follow, such as raw/. Empty means the whole bucket."
  type        = string
  default     = ""
}

variable "member" {
  description = "The principal that filetide runs as, such as serviceAccount:filetide@PROJECT.iam.gserviceaccount.com."
  type        = string
}

variable "allow_cleanup" {
  description = "Let filetide move and delete files below the prefix. The bucket needs uniform access for this."
  type        = bool
  default     = false
}

variable "archive_prefixes" {
  description = "Folders outside the prefix that cleanup may move files to."
  type        = list(string)
  default     = []
}
