# The storage account and the database. Both are encrypted with keys that Azure keeps, so that no destroy can
# take a key away from data that is still there.

resource "azurerm_storage_account" "landing" {
  #checkov:skip=CKV2_AZURE_1:A key of our own could be destroyed before the data. The service's own key encrypts it.
  count                    = local.has_storage ? 1 : 0
  name                     = local.unique_name
  resource_group_name      = local.group
  location                 = var.location
  account_tier             = "Standard"
  account_replication_type = var.zone_redundant ? "ZRS" : "LRS"
  is_hns_enabled           = true
  tags                     = var.tags

  public_network_access_enabled     = false
  allow_nested_items_to_be_public   = false
  shared_access_key_enabled         = false
  local_user_enabled                = false
  https_traffic_only_enabled        = true
  min_tls_version                   = "TLS1_2"
  infrastructure_encryption_enabled = true

  # A week to undo a mistake. After that, what was deleted on purpose is really gone.
  blob_properties {
    delete_retention_policy {
      days = 7
    }
    container_delete_retention_policy {
      days = 7
    }
  }

  lifecycle {
    prevent_destroy = true
  }
}

resource "azurerm_storage_container" "landing" {
  #checkov:skip=CKV2_AZURE_21:Reads are logged by a diagnostic setting, in main.tf. This check looks for the older storage insights.
  count                 = local.has_storage ? 1 : 0
  name                  = "raw"
  storage_account_id    = azurerm_storage_account.landing[0].id
  container_access_type = "private"

  lifecycle {
    prevent_destroy = true
  }
}

resource "random_password" "database" {
  length      = 40
  special     = false
  min_lower   = 1
  min_upper   = 1
  min_numeric = 1
}

resource "azurerm_postgresql_flexible_server" "fleet" {
  #checkov:skip=CKV_AZURE_136:Whether data may leave the region is for its owner to say.
  #checkov:skip=CKV2_AZURE_57:It is in a subnet of its own, and so has no public address either.
  name                   = local.unique_name
  resource_group_name    = local.group
  location               = var.location
  version                = "17"
  sku_name               = var.database_sku
  administrator_login    = "landfall"
  administrator_password = random_password.database.result
  storage_mb             = 32768
  auto_grow_enabled      = true
  backup_retention_days  = 14
  tags                   = var.tags

  public_network_access_enabled = false
  delegated_subnet_id           = azurerm_subnet.database.id
  private_dns_zone_id           = azurerm_private_dns_zone.this["database"].id

  # The standby is synchronous, so a failover loses no idempotency key.
  dynamic "high_availability" {
    for_each = startswith(var.database_sku, "B_") ? [] : [var.zone_redundant ? "ZoneRedundant" : "SameZone"]

    content {
      mode = high_availability.value
    }
  }

  depends_on = [
    azurerm_private_dns_zone_virtual_network_link.this,
    azurerm_subnet_network_security_group_association.database,
  ]

  lifecycle {
    prevent_destroy = true
    # A failover swaps the zones, and the disk grows by itself.
    ignore_changes = [zone, high_availability[0].standby_availability_zone, storage_mb]
  }
}

resource "azurerm_postgresql_flexible_server_database" "fleet" {
  name      = "landfall"
  server_id = azurerm_postgresql_flexible_server.fleet.id

  lifecycle {
    prevent_destroy = true
  }
}

locals {
  fleet_url = format(
    "postgresql://landfall:%s@%s/%s?sslmode=verify-full&sslrootcert=/etc/ssl/certs/ca-certificates.crt",
    random_password.database.result, azurerm_postgresql_flexible_server.fleet.fqdn,
    azurerm_postgresql_flexible_server_database.fleet.name,
  )
}
