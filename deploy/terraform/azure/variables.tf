variable "name" {
  description = "Starts the name of everything that is made."
  type        = string
  default     = "landfall"

  validation {
    condition     = can(regex("^[a-z](-?[a-z0-9])+$", var.name)) && length(var.name) <= 24
    error_message = "The name must be 2 to 24 lower-case letters, digits and single hyphens, starting with a letter."
  }
}

variable "folder" {
  description = "The gateway's folder, with landfall.json, schemas/ and policies/."
  type        = string
}

variable "image" {
  description = "Landfall's image, with a tag or a digest."
  type        = string
}

variable "secrets" {
  description = "Values for the variables that the folder names, which are kept in the secret store."
  type        = map(string)
  default     = {}
  sensitive   = true
}

variable "environment" {
  description = "Values for the variables that are no secret."
  type        = map(string)
  default     = {}
}

variable "public" {
  description = "Whether the gateway has an address on the internet."
  type        = bool
  default     = false
}

variable "allowed_cidrs" {
  description = "The IPv4 ranges that may call. By default any that can reach the gateway."
  type        = list(string)
  default     = ["0.0.0.0/0"]

  validation {
    condition     = length(var.allowed_cidrs) > 0 && alltrue([for cidr in var.allowed_cidrs : can(cidrnetmask(cidr))])
    error_message = "Name at least one range, and write each as 203.0.113.0/24 or 203.0.113.7/32."
  }
}

variable "network_cidr" {
  description = "The range of the new network. Choose one that you can peer with."
  type        = string
  default     = "10.80.0.0/20"

  validation {
    condition     = can(cidrnetmask(var.network_cidr)) && can(regex("/(1[6-9]|2[0-2])$", var.network_cidr))
    error_message = "The network must be an IPv4 range of /16 to /22."
  }
}

variable "replicas" {
  description = "The least and the most replicas. Their number follows the load."
  type        = object({ min = number, max = number })
  default     = { min = 2, max = 6 }

  validation {
    condition     = var.replicas.min >= 1 && var.replicas.max >= var.replicas.min
    error_message = "min must be at least 1, since scheduled jobs need a replica, and max at least min."
  }
}

variable "cpu" {
  description = "Cores for each replica, which gets 2 GiB of memory a core."
  type        = number
  default     = 1

  validation {
    condition     = contains([0.5, 1, 2, 4], var.cpu)
    error_message = "cpu must be 0.5, 1, 2 or 4."
  }
}

variable "log_days" {
  description = "How long logs are kept."
  type        = number
  default     = 365
}

variable "tags" {
  description = "Tags for what is made."
  type        = map(string)
  default     = {}
}

variable "location" {
  description = "The region."
  type        = string
}

variable "zone_redundant" {
  description = "Spreads the replicas, the storage and the database over zones. Turn it off in a region that has none."
  type        = bool
  default     = true
}

variable "deployer_cidrs" {
  description = "The public addresses from which Terraform runs. The vault's firewall lets in only these."
  type        = list(string)
}

variable "registry" {
  description = "The Azure Container Registry that has the image, unless anyone may pull it."
  type        = object({ id = string, login_server = string })
  default     = null
}

variable "databricks" {
  description = "Lands in this volume, and makes no storage account. Grant the output `identity` its rights there."
  type        = object({ host = string, volume = string })
  default     = null

  validation {
    condition     = var.databricks == null || can(regex("^/Volumes/[^/]+/[^/]+/[^/]+", var.databricks.volume))
    error_message = "The volume must be /Volumes/<catalog>/<schema>/<volume>."
  }
}

variable "database_sku" {
  description = "The size of the fleet's database. The burstable ones cannot have a standby."
  type        = string
  default     = "GP_Standard_D2ds_v5"
}
