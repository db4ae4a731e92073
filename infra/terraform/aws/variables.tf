variable "name" {
  description = "The location's name. The queue, the topic and the policy are called filetide-NAME."
  type        = string

  validation {
    condition     = can(regex("^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$", var.name))
    error_message = "The name takes up to 63 letters, digits, hyphens and underscores."
  }
}

variable "bucket" {
  description = "An existing bucket in the provider's account and region."
  type        = string
}

variable "prefix" {
  description = "The folder to follow, such as raw/. Empty means the whole bucket."
  type        = string
  default     = ""
}

variable "topic_arn" {
  description = "A topic that the bucket already publishes to. The module then only subscribes a queue to it."
  type        = string
  default     = null
}

variable "replace_bucket_rules" {
  description = "Make this module's rule the bucket's only one. If false, add the bucket_rule output to your own rules."
  type        = bool
  default     = false
}

variable "role_names" {
  description = "The IAM roles that filetide runs as."
  type        = list(string)
  default     = []
}

variable "allow_cleanup" {
  description = "Let filetide move and delete files below the prefix."
  type        = bool
  default     = false
}

variable "archive_prefixes" {
  description = "Folders outside the prefix that cleanup may move files to."
  type        = list(string)
  default     = []
}
