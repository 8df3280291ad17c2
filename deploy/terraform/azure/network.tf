locals {
  cidrs = {
    apps      = cidrsubnet(var.network_cidr, 2, 0)
    database  = cidrsubnet(var.network_cidr, 4, 4)
    endpoints = cidrsubnet(var.network_cidr, 4, 5)
  }

  endpoints = merge(
    { vault = { id = azurerm_key_vault.this.id, zone = "privatelink.vaultcore.azure.net" } },
    { for account in azurerm_storage_account.landing : "blob" => { id = account.id, zone = "privatelink.blob.core.windows.net" } },
  )
  zones = merge(
    { for name, endpoint in local.endpoints : name => endpoint.zone },
    { database = "${var.name}.private.postgres.database.azure.com" },
  )
}

resource "azurerm_virtual_network" "this" {
  name                = var.name
  resource_group_name = local.group
  location            = var.location
  address_space       = [var.network_cidr]
  tags                = var.tags
}

resource "azurerm_subnet" "apps" {
  #checkov:skip=CKV2_AZURE_31:Public ingress does not pass through the subnet, so allowed_cidrs is applied at the ingress.
  name                 = "apps"
  resource_group_name  = local.group
  virtual_network_name = azurerm_virtual_network.this.name
  address_prefixes     = [local.cidrs.apps]

  delegation {
    name = "apps"

    service_delegation {
      name    = "Microsoft.App/environments"
      actions = ["Microsoft.Network/virtualNetworks/subnets/join/action"]
    }
  }
}

resource "azurerm_subnet" "database" {
  name                 = "database"
  resource_group_name  = local.group
  virtual_network_name = azurerm_virtual_network.this.name
  address_prefixes     = [local.cidrs.database]
  service_endpoints    = ["Microsoft.Storage"] # for the server's own backups

  delegation {
    name = "database"

    service_delegation {
      name    = "Microsoft.DBforPostgreSQL/flexibleServers"
      actions = ["Microsoft.Network/virtualNetworks/subnets/join/action"]
    }
  }
}

resource "azurerm_subnet" "endpoints" {
  #checkov:skip=CKV2_AZURE_31:It has only private endpoints, which ask for an Entra role. Readers in peered networks use them too.
  name                 = "endpoints"
  resource_group_name  = local.group
  virtual_network_name = azurerm_virtual_network.this.name
  address_prefixes     = [local.cidrs.endpoints]
}

# Only the gateway and the standby reach the database, even from a peered network.
resource "azurerm_network_security_group" "database" {
  name                = "${var.name}-database"
  resource_group_name = local.group
  location            = var.location
  tags                = var.tags

  security_rule {
    name                       = "gateway-and-standby"
    priority                   = 100
    direction                  = "Inbound"
    access                     = "Allow"
    protocol                   = "Tcp"
    source_address_prefixes    = [local.cidrs.apps, local.cidrs.database]
    source_port_range          = "*"
    destination_address_prefix = "*"
    destination_port_range     = "5432"
  }

  security_rule {
    name                       = "nobody-else"
    priority                   = 200
    direction                  = "Inbound"
    access                     = "Deny"
    protocol                   = "Tcp"
    source_address_prefix      = "VirtualNetwork"
    source_port_range          = "*"
    destination_address_prefix = "*"
    destination_port_range     = "5432"
  }
}

resource "azurerm_subnet_network_security_group_association" "database" {
  subnet_id                 = azurerm_subnet.database.id
  network_security_group_id = azurerm_network_security_group.database.id
}

resource "azurerm_private_dns_zone" "this" {
  for_each            = local.zones
  name                = each.value
  resource_group_name = local.group
  tags                = var.tags
}

resource "azurerm_private_dns_zone_virtual_network_link" "this" {
  for_each              = azurerm_private_dns_zone.this
  name                  = var.name
  resource_group_name   = local.group
  private_dns_zone_name = each.value.name
  virtual_network_id    = azurerm_virtual_network.this.id
  tags                  = var.tags
}

resource "azurerm_private_endpoint" "this" {
  for_each            = local.endpoints
  name                = "${var.name}-${each.key}"
  resource_group_name = local.group
  location            = var.location
  subnet_id           = azurerm_subnet.endpoints.id
  tags                = var.tags

  private_service_connection {
    name                           = each.key
    private_connection_resource_id = each.value.id
    subresource_names              = [each.key]
    is_manual_connection           = false
  }

  private_dns_zone_group {
    name                 = each.key
    private_dns_zone_ids = [azurerm_private_dns_zone.this[each.key].id]
  }
}

# A private gateway's name is in no public DNS. Link this zone to each network that sends.
resource "azurerm_private_dns_zone" "gateway" {
  count               = var.public ? 0 : 1
  name                = azurerm_container_app_environment.this.default_domain
  resource_group_name = local.group
  tags                = var.tags
}

resource "azurerm_private_dns_zone_virtual_network_link" "gateway" {
  count                 = var.public ? 0 : 1
  name                  = var.name
  resource_group_name   = local.group
  private_dns_zone_name = azurerm_private_dns_zone.gateway[0].name
  virtual_network_id    = azurerm_virtual_network.this.id
  tags                  = var.tags
}

resource "azurerm_private_dns_a_record" "gateway" {
  count               = var.public ? 0 : 1
  name                = var.name
  resource_group_name = local.group
  zone_name           = azurerm_private_dns_zone.gateway[0].name
  ttl                 = 300
  records             = [azurerm_container_app_environment.this.static_ip_address]
  tags                = var.tags
}
