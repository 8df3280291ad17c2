output "url" {
  description = "Where senders post."
  value       = local.url
}

output "storage" {
  description = "Where records land, unless that is a Databricks volume."
  value = one([
    for account in azurerm_storage_account.landing :
    { id = account.id, account = account.name, container = azurerm_storage_container.landing[0].name }
  ])
}

output "identity" {
  description = "The gateway's managed identity. Databricks knows it by its client id."
  value = {
    client_id    = azurerm_user_assigned_identity.gateway.client_id
    principal_id = azurerm_user_assigned_identity.gateway.principal_id
  }
}

output "network" {
  description = "For peering, and for linking a private gateway's DNS zone to the senders' network."
  value = {
    resource_group     = local.group
    virtual_network_id = azurerm_virtual_network.this.id
    dns_zone           = one(azurerm_private_dns_zone.gateway[*].name)
  }
}

output "files" {
  description = "The files of the folder that are deployed."
  value       = module.folder.paths
}
