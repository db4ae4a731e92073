variable "name" {
  description = "The location's name. The queue and the event subscription are called filetide-NAME."
  type        = string

  validation {
    condition     = can(regex("^[a-z0-9]+(-[a-z0-9]+)*$", var.name)) && length(var.name) <= 54
    error_message = "The name takes up to 54 lowercase letters, digits and single hyphens, as a queue's does."
  }
}

variable "storage_account_id" {
  description = "The resource id of the existing account that holds the files."
  type        = string
}

variable "queue_account_id" {
  description = "Another account for the queue. A premium account needs one, since it has no queues."
  type        = string
  default     = null
}

variable "container" {
  description = "An existing container or file system."
  type        = string
}

variable "prefix" {
  description = "The folder to follow, such as raw/. Empty means the whole container."
  type        = string
  default     = ""
}

variable "principal_id" {
  description = "The object id of the identity that filetide runs as."
  type        = string
}

variable "allow_cleanup" {
  description = "Let filetide move and delete files in the container."
  type        = bool
  default     = false
}

variable "endpoint_suffix" {
  description = "The storage domain, which differs in sovereign clouds."
  type        = string
  default     = "core.windows.net"
}
