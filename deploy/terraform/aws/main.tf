terraform {
  required_version = ">= 1.9"

  required_providers {
    aws    = { source = "hashicorp/aws", version = "~> 6.46" }
    random = { source = "hashicorp/random", version = "~> 3.9" }
  }
}

data "aws_caller_identity" "this" {}
data "aws_partition" "this" {}
data "aws_region" "this" {}

locals {
  account   = data.aws_caller_identity.this.account_id
  partition = data.aws_partition.this.partition
  region    = data.aws_region.this.region
  url       = "https://${var.hostname}"
  bucket    = "${var.name}-${local.account}-${local.region}"

  secret_names = nonsensitive(keys(var.secrets))
}

module "folder" {
  source = "../folder"

  folder     = var.folder
  store      = { type = "s3", bucket = local.bucket, region = local.region, credentials = "container" }
  proxies    = local.edge_cidrs
  variables  = concat(local.secret_names, keys(var.environment))
  cpu        = var.cpu
  memory_gib = 2 * var.cpu
}
