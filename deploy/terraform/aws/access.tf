# The secrets, and who may do what.

locals {
  secrets = merge(var.secrets, module.folder.parts, { LANDFALL_FLEET_URL = local.fleet_url })

  # The account, region and repository of an image in ECR.
  ecr = regexall("^([0-9]{12})\\.dkr\\.ecr\\.([a-z0-9-]+)\\.[a-z.]+/([^:@]+)", var.image)

  assumed_by_tasks = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Principal = { Service = "ecs-tasks.amazonaws.com" }
      Action    = "sts:AssumeRole"
      Condition = { StringEquals = { "aws:SourceAccount" = local.account } }
    }]
  })
}

resource "aws_secretsmanager_secret" "this" {
  #checkov:skip=CKV_AWS_149:A key of our own could be destroyed before the data. The service's own key encrypts it.
  #checkov:skip=CKV2_AWS_57:Terraform writes these, so a rotation is an apply.
  for_each    = toset(concat(local.secret_names, keys(module.folder.parts), ["LANDFALL_FLEET_URL"]))
  name_prefix = "${var.name}/${each.key}-"
  tags        = var.tags
}

resource "aws_secretsmanager_secret_version" "this" {
  for_each      = aws_secretsmanager_secret.this
  secret_id     = each.value.id
  secret_string = local.secrets[each.key]
}

# What the gateway itself may do.
resource "aws_iam_role" "task" {
  name_prefix        = "${var.name}-task-"
  assume_role_policy = local.assumed_by_tasks
  tags               = var.tags
}

resource "aws_iam_role_policy" "task" {
  name = "land"
  role = aws_iam_role.task.id

  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      {
        Effect   = "Allow"
        Action   = ["s3:PutObject", "s3:GetObject", "s3:DeleteObject"]
        Resource = "${aws_s3_bucket.landing.arn}/*"
      },
      { Effect = "Allow", Action = ["s3:ListBucket"], Resource = aws_s3_bucket.landing.arn },
    ]
  })
}

# What ECS may do to start it.
resource "aws_iam_role" "execution" {
  name_prefix        = "${var.name}-start-"
  assume_role_policy = local.assumed_by_tasks
  tags               = var.tags
}

resource "aws_iam_role_policy" "execution" {
  name = "start"
  role = aws_iam_role.execution.id

  policy = jsonencode({
    Version = "2012-10-17"
    Statement = concat(
      [
        {
          Effect   = "Allow"
          Action   = ["secretsmanager:GetSecretValue"]
          Resource = [for secret in aws_secretsmanager_secret.this : secret.arn]
        },
        {
          Effect   = "Allow"
          Action   = ["logs:CreateLogStream", "logs:PutLogEvents"]
          Resource = ["${aws_cloudwatch_log_group.gateway.arn}:*"]
        },
      ],
      [for image in local.ecr : {
        Effect   = "Allow"
        Action   = ["ecr:BatchCheckLayerAvailability", "ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer"]
        Resource = ["arn:${local.partition}:ecr:${image[1]}:${image[0]}:repository/${image[2]}"]
      }],
      # This action takes no resource.
      [for image in local.ecr : { Effect = "Allow", Action = ["ecr:GetAuthorizationToken"], Resource = ["*"] }],
    )
  })
}
