# The provider checks the shape of an id even when it is a mock.
mock_provider "azurerm" {
  mock_data "azurerm_client_config" {
    defaults = {
      subscription_id = "00000000-0000-0000-0000-000000000001"
      tenant_id       = "00000000-0000-0000-0000-000000000002"
      object_id       = "00000000-0000-0000-0000-000000000003"
    }
  }
  mock_resource "azurerm_virtual_network" {
    defaults = { id = "/subscriptions/0/resourceGroups/g/providers/Microsoft.Network/virtualNetworks/n" }
  }
  mock_resource "azurerm_subnet" {
    defaults = { id = "/subscriptions/0/resourceGroups/g/providers/Microsoft.Network/virtualNetworks/n/subnets/s" }
  }
  mock_resource "azurerm_network_security_group" {
    defaults = { id = "/subscriptions/0/resourceGroups/g/providers/Microsoft.Network/networkSecurityGroups/n" }
  }
  mock_resource "azurerm_private_dns_zone" {
    defaults = { id = "/subscriptions/0/resourceGroups/g/providers/Microsoft.Network/privateDnsZones/z" }
  }
  mock_resource "azurerm_log_analytics_workspace" {
    defaults = { id = "/subscriptions/0/resourceGroups/g/providers/Microsoft.OperationalInsights/workspaces/w" }
  }
  mock_resource "azurerm_key_vault" {
    defaults = { id = "/subscriptions/0/resourceGroups/g/providers/Microsoft.KeyVault/vaults/v" }
  }
  mock_resource "azurerm_storage_account" {
    defaults = { id = "/subscriptions/0/resourceGroups/g/providers/Microsoft.Storage/storageAccounts/a" }
  }
  mock_resource "azurerm_storage_container" {
    defaults = { id = "/subscriptions/0/resourceGroups/g/providers/Microsoft.Storage/storageAccounts/a/blobServices/default/containers/raw" }
  }
  mock_resource "azurerm_postgresql_flexible_server" {
    defaults = {
      id   = "/subscriptions/0/resourceGroups/g/providers/Microsoft.DBforPostgreSQL/flexibleServers/s"
      fqdn = "db.invalid"
    }
  }
  mock_resource "azurerm_user_assigned_identity" {
    defaults = {
      id           = "/subscriptions/0/resourceGroups/g/providers/Microsoft.ManagedIdentity/userAssignedIdentities/i"
      client_id    = "00000000-0000-0000-0000-000000000004"
      principal_id = "00000000-0000-0000-0000-000000000005"
    }
  }
  mock_resource "azurerm_container_app_environment" {
    defaults = {
      id                = "/subscriptions/0/resourceGroups/g/providers/Microsoft.App/managedEnvironments/e"
      default_domain    = "apps.invalid"
      static_ip_address = "10.80.0.9"
    }
  }
  mock_resource "azurerm_key_vault_secret" {
    defaults = { id = "https://vault.invalid/secrets/s/00000000000000000000000000000000" }
  }
}

mock_provider "random" {
  mock_resource "random_password" { defaults = { result = "MadeUpPassword" } }
}

variables {
  folder         = "../../gateway"
  image          = "registry.example/landfall:0.2.0"
  location       = "westeurope"
  deployer_cidrs = ["203.0.113.7/32"]
  secrets        = { HASH_KEY = "made up for this test" }
}

run "defaults" {
  command = plan

  assert {
    condition = (
      azurerm_container_app_environment.this.internal_load_balancer_enabled &&
      !azurerm_storage_account.landing[0].public_network_access_enabled &&
      !azurerm_postgresql_flexible_server.fleet.public_network_access_enabled &&
      azurerm_key_vault.this.network_acls[0].default_action == "Deny" &&
      keys(azurerm_private_endpoint.this) == ["blob", "vault"]
    )
    error_message = "Nothing may be public unless that is asked for."
  }
  assert {
    condition     = !azurerm_storage_account.landing[0].shared_access_key_enabled && !azurerm_container_app.this.ingress[0].allow_insecure_connections
    error_message = "There must be no account key, and no way in without TLS."
  }
  assert {
    condition = { for role, each in azurerm_role_assignment.gateway : role => each.scope } == {
      "Key Vault Secrets User"        = azurerm_key_vault.this.id
      "Storage Blob Data Contributor" = azurerm_storage_container.landing[0].id
    }
    error_message = "The gateway may use its container and read its secrets, and nothing else."
  }
  assert {
    condition = alltrue([
      for secret in [var.secrets.HASH_KEY, random_password.database.result] :
      !strcontains(jsonencode(azurerm_container_app.this.template), secret)
    ])
    error_message = "An app's template is no place for a secret."
  }
}

run "databricks" {
  command = plan

  variables {
    databricks    = { host = "adb-1.invalid", volume = "/Volumes/main/raw/gateway/" }
    registry      = { id = "/subscriptions/0/resourceGroups/g/providers/Microsoft.ContainerRegistry/registries/r", login_server = "registry.example" }
    public        = true
    allowed_cidrs = ["203.0.113.0/24"]
  }

  assert {
    condition     = module.folder.settings.sinks.landing.path == "/Volumes/main/raw/gateway/landing"
    error_message = "The local sink must move into the volume."
  }
  assert {
    condition     = length(azurerm_storage_account.landing) == 0 && keys(azurerm_role_assignment.gateway) == ["AcrPull", "Key Vault Secrets User"]
    error_message = "A gateway that lands in a volume needs no storage, and no role on any."
  }
  assert {
    condition = (
      !azurerm_container_app_environment.this.internal_load_balancer_enabled &&
      one(azurerm_container_app.this.ingress[0].ip_security_restriction).ip_address_range == "203.0.113.0/24"
    )
    error_message = "A public gateway must take only the senders that are named."
  }
}
