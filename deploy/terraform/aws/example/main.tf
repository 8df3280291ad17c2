terraform {
  required_version = ">= 1.9"

  required_providers {
    aws = { source = "hashicorp/aws", version = "~> 6.46" }
  }
}

provider "aws" {
  region = "eu-west-1"
}

module "landfall" {
  source = "./.."

  folder          = "${path.module}/../../../gateway"
  image           = "111122223333.dkr.ecr.eu-west-1.amazonaws.com/landfall:0.2.0"
  hostname        = "ingest.example.org"
  certificate_arn = "arn:aws:acm:eu-west-1:111122223333:certificate/your-certificate"
  public          = true
}

output "point_the_hostname_at" {
  value = module.landfall.load_balancer.dns_name
}
