terraform {
  required_version = ">= 1.9"

  required_providers {
    azurerm = { source = "hashicorp/azurerm", version = "~> 4.74" }
    random  = { source = "hashicorp/random", version = "~> 3.9" }
  }
}

data "azurerm_client_config" "this" {}

resource "azurerm_resource_group" "this" {
  name     = var.name
  location = var.location
  tags     = var.tags
}

locals {
  group = azurerm_resource_group.this.name

  # For names that must be unique in the world, in at most 24 letters and digits.
  unique_name = join("", [
    substr(replace(var.name, "-", ""), 0, 16),
    substr(sha256("${data.azurerm_client_config.this.subscription_id}/${var.name}"), 0, 8),
  ])

  has_storage  = var.databricks == null
  secret_names = nonsensitive(keys(var.secrets))
}

module "folder" {
  source = "../folder"

  folder = var.folder
  store = merge(
    { credentials = "managed_identity" },
    local.has_storage
    ? tomap({ type = "azure", account = local.unique_name, container = "raw" })
    : tomap({ type = "databricks", host = var.databricks.host }),
  )
  store_folder = (
    local.has_storage
    ? { key = "prefix", root = "" }
    : { key = "path", root = "${trimsuffix(var.databricks.volume, "/")}/" }
  )
  # Container Apps keeps the first range for itself, and its ingress connects from one of these two.
  proxies    = ["100.100.0.0/16", local.cidrs.apps]
  variables  = concat(local.secret_names, keys(var.environment))
  cpu        = var.cpu
  memory_gib = 2 * var.cpu
}

resource "azurerm_log_analytics_workspace" "this" {
  name                = "${var.name}-logs"
  resource_group_name = local.group
  location            = var.location
  retention_in_days   = var.log_days
  tags                = var.tags
}

resource "azurerm_monitor_diagnostic_setting" "this" {
  for_each = merge(
    {
      vault    = { id = azurerm_key_vault.this.id, category = "AuditEvent" }
      database = { id = azurerm_postgresql_flexible_server.fleet.id, category = "PostgreSQLLogs" }
    },
    {
      for account in azurerm_storage_account.landing :
      "storage" => { id = "${account.id}/blobServices/default", category = "StorageRead" }
    },
  )
  name                       = "logs"
  target_resource_id         = each.value.id
  log_analytics_workspace_id = azurerm_log_analytics_workspace.this.id

  enabled_log {
    category = each.value.category
  }
}
