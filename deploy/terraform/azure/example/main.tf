terraform {
  required_version = ">= 1.9"

  required_providers {
    azurerm = { source = "hashicorp/azurerm", version = "~> 4.74" }
  }
}

provider "azurerm" {
  resource_providers_to_register = ["Microsoft.App"]

  # The storage account has no key and no public address.
  storage_use_azuread = true
  features {
    storage {
      data_plane_available = false
    }
  }
}

module "landfall" {
  source = "./.."

  folder         = "${path.module}/../../../gateway"
  image          = "registry.example/landfall:0.2.0"
  location       = "westeurope"
  deployer_cidrs = ["203.0.113.7/32"]
  public         = true
}

output "url" {
  value = module.landfall.url
}
