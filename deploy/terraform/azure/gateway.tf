resource "azurerm_container_app_environment" "this" {
  name                           = var.name
  resource_group_name            = local.group
  location                       = var.location
  infrastructure_subnet_id       = azurerm_subnet.apps.id
  internal_load_balancer_enabled = !var.public
  zone_redundancy_enabled        = var.zone_redundant
  logs_destination               = "log-analytics"
  log_analytics_workspace_id     = azurerm_log_analytics_workspace.this.id
  tags                           = var.tags

  infrastructure_resource_group_name = "${var.name}-managed"

  workload_profile {
    name                  = "Consumption"
    workload_profile_type = "Consumption"
  }
}

locals {
  url = "https://${var.name}.${azurerm_container_app_environment.this.default_domain}"

  environment = merge(var.environment, module.folder.environment, {
    LANDFALL_PUBLIC_URL = local.url
    AZURE_CLIENT_ID     = azurerm_user_assigned_identity.gateway.client_id
    # A changed secret alone makes no new revision.
    LANDFALL_SECRET_VERSIONS = sha256(join(" ", [for secret in azurerm_key_vault_secret.this : secret.id]))
  })
}

resource "azurerm_container_app" "this" {
  name                         = var.name
  resource_group_name          = local.group
  container_app_environment_id = azurerm_container_app_environment.this.id
  workload_profile_name        = "Consumption"
  revision_mode                = "Single"
  tags                         = var.tags

  identity {
    type         = "UserAssigned"
    identity_ids = [azurerm_user_assigned_identity.gateway.id]
  }

  dynamic "registry" {
    for_each = var.registry[*]

    content {
      server   = registry.value.login_server
      identity = azurerm_user_assigned_identity.gateway.id
    }
  }

  dynamic "secret" {
    for_each = azurerm_key_vault_secret.this

    content {
      name                = secret.value.name
      key_vault_secret_id = secret.value.id
      identity            = azurerm_user_assigned_identity.gateway.id
    }
  }

  ingress {
    external_enabled           = true # outside the environment, which is itself private unless `public`
    target_port                = 8080
    transport                  = "http"
    allow_insecure_connections = false

    traffic_weight {
      latest_revision = true
      percentage      = 100
    }

    dynamic "ip_security_restriction" {
      for_each = contains(var.allowed_cidrs, "0.0.0.0/0") ? [] : var.allowed_cidrs

      content {
        name             = "senders-${ip_security_restriction.key}"
        action           = "Allow"
        ip_address_range = ip_security_restriction.value
      }
    }
  }

  template {
    min_replicas                     = var.replicas.min
    max_replicas                     = var.replicas.max
    termination_grace_period_seconds = 60

    custom_scale_rule {
      name             = "cpu"
      custom_rule_type = "cpu"
      metadata         = { type = "Utilization", value = "60" }
    }

    container {
      name    = "landfall"
      image   = var.image
      command = module.folder.entry_point
      args    = ["serve"]
      cpu     = var.cpu
      memory  = "${2 * var.cpu}Gi"

      dynamic "env" {
        for_each = local.environment

        content {
          name  = env.key
          value = env.value
        }
      }

      dynamic "env" {
        for_each = azurerm_key_vault_secret.this

        content {
          name        = env.key
          secret_name = env.value.name
        }
      }

      startup_probe {
        transport               = "HTTP"
        port                    = 8080
        path                    = "/healthz"
        interval_seconds        = 6
        failure_count_threshold = 10
      }

      liveness_probe {
        transport = "HTTP"
        port      = 8080
        path      = "/healthz"
        timeout   = 5
      }

      readiness_probe {
        transport               = "HTTP"
        port                    = 8080
        path                    = "/readyz"
        interval_seconds        = 5
        timeout                 = 5
        success_count_threshold = 1
      }
    }
  }

  depends_on = [
    azurerm_role_assignment.gateway, azurerm_private_endpoint.this,
    azurerm_private_dns_zone_virtual_network_link.this,
  ]
}
