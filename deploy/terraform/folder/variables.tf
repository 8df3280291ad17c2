variable "folder" {
  description = "The gateway's folder, which holds landfall.json."
  type        = string
}

variable "store" {
  description = "The settings of the sink that each local sink becomes."
  type        = map(string)
}

variable "store_folder" {
  description = "The key that names such a sink's folder in the store, and what that folder starts with."
  type        = object({ key = string, root = string })
  default     = { key = "prefix", root = "" }
}

variable "proxies" {
  description = "The ranges from which the load balancer connects."
  type        = list(string)
}

variable "variables" {
  description = "The names of the environment variables that the container is given."
  type        = list(string)
}

variable "cpu" {
  description = "The container's cores."
  type        = number
}

variable "memory_gib" {
  description = "The container's memory. Requests in flight get half of it."
  type        = number
}
