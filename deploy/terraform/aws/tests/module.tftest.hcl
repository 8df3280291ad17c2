# The provider checks the shape of an ARN even when it is a mock.
mock_provider "aws" {
  mock_data "aws_caller_identity" { defaults = { account_id = "111122223333" } }
  mock_data "aws_partition" { defaults = { partition = "aws" } }
  mock_data "aws_region" { defaults = { region = "eu-west-1" } }
  mock_data "aws_availability_zones" { defaults = { names = ["eu-west-1a", "eu-west-1b"] } }
  mock_resource "aws_s3_bucket" { defaults = { arn = "arn:aws:s3:::landing" } }
  mock_resource "aws_db_instance" { defaults = { endpoint = "db.invalid:5432" } }
  mock_resource "aws_iam_role" { defaults = { arn = "arn:aws:iam::111122223333:role/mock" } }
  mock_resource "aws_lb" { defaults = { arn = "arn:aws:elasticloadbalancing:eu-west-1:111122223333:loadbalancer/app/mock/1" } }
  mock_resource "aws_lb_target_group" { defaults = { arn = "arn:aws:elasticloadbalancing:eu-west-1:111122223333:targetgroup/mock/1" } }
}

mock_provider "random" {
  mock_resource "random_password" { defaults = { result = "MadeUpPassword" } }
}

variables {
  folder          = "../../gateway"
  image           = "111122223333.dkr.ecr.eu-west-1.amazonaws.com/data/landfall:0.2.0"
  hostname        = "ingest.example.org"
  certificate_arn = "arn:aws:acm:eu-west-1:111122223333:certificate/mock"
  secrets         = { HASH_KEY = "made up for this test" }
}

run "defaults" {
  command = plan

  assert {
    condition = (
      aws_lb.this.internal && !aws_db_instance.fleet.publicly_accessible &&
      !aws_ecs_service.this.network_configuration[0].assign_public_ip &&
      aws_s3_bucket_public_access_block.landing.restrict_public_buckets
    )
    error_message = "Nothing may be public unless that is asked for."
  }
  assert {
    condition     = aws_db_instance.fleet.storage_encrypted && aws_lb_listener.https.protocol == "HTTPS"
    error_message = "The database and the way in must be encrypted."
  }
  assert {
    condition     = aws_db_instance.fleet.deletion_protection && aws_s3_bucket.landing.force_destroy != true
    error_message = "The data must outlast the module."
  }
  assert {
    condition = { for each in jsondecode(aws_iam_role_policy.task.policy).Statement : each.Resource => each.Action } == {
      "arn:aws:s3:::landing/*" = ["s3:PutObject", "s3:GetObject", "s3:DeleteObject"]
      "arn:aws:s3:::landing"   = ["s3:ListBucket"]
    }
    error_message = "The gateway may use its bucket, and nothing else."
  }
  assert {
    condition     = strcontains(aws_iam_role_policy.execution.policy, "arn:aws:ecr:eu-west-1:111122223333:repository/data/landfall\"")
    error_message = "ECS must be allowed to pull from the image's repository."
  }
  assert {
    condition = alltrue([
      for secret in [var.secrets.HASH_KEY, random_password.database.result] :
      !strcontains(aws_ecs_task_definition.this.container_definitions, secret)
    ])
    error_message = "A task definition is no place for a secret."
  }
}

run "public" {
  command = plan

  variables {
    public        = true
    allowed_cidrs = ["203.0.113.0/24"]
    image         = "registry.example/landfall:0.2.0"
  }

  assert {
    condition     = !aws_lb.this.internal && keys(aws_vpc_security_group_ingress_rule.senders) == ["203.0.113.0/24"]
    error_message = "A public gateway must take only the senders that are named."
  }
  assert {
    condition     = !strcontains(aws_iam_role_policy.execution.policy, "ecr:")
    error_message = "An image from elsewhere needs no rights in ECR."
  }
}
