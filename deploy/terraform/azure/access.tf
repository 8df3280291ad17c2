# The secrets, and who may do what.

locals {
  secrets = merge(var.secrets, module.folder.parts, { LANDFALL_FLEET_URL = local.fleet_url })

  roles = merge(
    { "Key Vault Secrets User" = azurerm_key_vault.this.id },
    { for container in azurerm_storage_container.landing : "Storage Blob Data Contributor" => container.id },
    # Signs the download links of published datasets.
    {
      for account in azurerm_storage_account.landing : "Storage Blob Delegator" => account.id
      if can(module.folder.settings.publish)
    },
    { for registry in var.registry[*] : "AcrPull" => registry.id },
  )
}

resource "azurerm_user_assigned_identity" "gateway" {
  name                = "${var.name}-gateway"
  resource_group_name = local.group
  location            = var.location
  tags                = var.tags
}

resource "azurerm_role_assignment" "gateway" {
  for_each             = local.roles
  role_definition_name = each.key
  scope                = each.value
  principal_id         = azurerm_user_assigned_identity.gateway.principal_id
  principal_type       = "ServicePrincipal"
}

resource "azurerm_key_vault" "this" {
  name                          = local.unique_name
  resource_group_name           = local.group
  location                      = var.location
  tenant_id                     = data.azurerm_client_config.this.tenant_id
  sku_name                      = "standard"
  rbac_authorization_enabled    = true
  purge_protection_enabled      = true
  soft_delete_retention_days    = 90
  public_network_access_enabled = length(var.deployer_cidrs) > 0
  tags                          = var.tags

  network_acls {
    default_action = "Deny"
    bypass         = "None"
    ip_rules       = var.deployer_cidrs
  }
}

resource "azurerm_role_assignment" "deployer" {
  role_definition_name = "Key Vault Secrets Officer"
  scope                = azurerm_key_vault.this.id
  principal_id         = data.azurerm_client_config.this.object_id

  lifecycle {
    ignore_changes = [principal_id] # a colleague's apply must not take the role from the pipeline
  }
}

resource "azurerm_key_vault_secret" "this" {
  #checkov:skip=CKV_AZURE_41:A gateway that nobody has changed for a while must still be able to start.
  for_each     = toset(concat(local.secret_names, keys(module.folder.parts), ["LANDFALL_FLEET_URL"]))
  name         = lower(replace(each.key, "_", "-"))
  key_vault_id = azurerm_key_vault.this.id
  value        = local.secrets[each.key]
  content_type = "text/plain"

  # A role takes minutes to come into force, and the database takes longer to make.
  depends_on = [azurerm_role_assignment.deployer, azurerm_postgresql_flexible_server.fleet]
}
