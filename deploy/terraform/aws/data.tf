# The bucket and the database. Both are encrypted with keys that AWS keeps, so that no destroy can take a key
# away from data that is still there.

resource "aws_s3_bucket" "landing" {
  #checkov:skip=CKV_AWS_145:A key of our own could be destroyed before the data. The service's own key encrypts it.
  #checkov:skip=CKV_AWS_18:Who reads the bucket is for the account's CloudTrail, in a bucket that this module does not own.
  #checkov:skip=CKV2_AWS_62:A bucket has one set of notifications, which is left to the jobs that read it.
  #checkov:skip=CKV_AWS_144:Whether records may leave the region is for their owner to say.
  bucket = local.bucket
  tags   = var.tags

  lifecycle {
    prevent_destroy = true
  }
}

resource "aws_s3_bucket_public_access_block" "landing" {
  bucket                  = aws_s3_bucket.landing.id
  block_public_acls       = true
  block_public_policy     = true
  ignore_public_acls      = true
  restrict_public_buckets = true
}

resource "aws_s3_bucket_server_side_encryption_configuration" "landing" {
  bucket = aws_s3_bucket.landing.id

  rule {
    apply_server_side_encryption_by_default {
      sse_algorithm = "AES256"
    }
  }
}

resource "aws_s3_bucket_versioning" "landing" {
  bucket = aws_s3_bucket.landing.id

  versioning_configuration {
    status = "Enabled"
  }
}

# A week to undo a mistake. After that, what was deleted on purpose is really gone.
resource "aws_s3_bucket_lifecycle_configuration" "landing" {
  bucket     = aws_s3_bucket.landing.id
  depends_on = [aws_s3_bucket_versioning.landing]

  rule {
    id     = "forget-deleted-files"
    status = "Enabled"

    filter {}
    noncurrent_version_expiration {
      noncurrent_days = 7
    }
    expiration {
      expired_object_delete_marker = true
    }
    abort_incomplete_multipart_upload {
      days_after_initiation = 1
    }
  }
}

resource "aws_s3_bucket_policy" "landing" {
  bucket     = aws_s3_bucket.landing.id
  depends_on = [aws_s3_bucket_public_access_block.landing]

  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Sid       = "OnlyOverTls"
      Effect    = "Deny"
      Principal = "*"
      Action    = "s3:*"
      Resource  = [aws_s3_bucket.landing.arn, "${aws_s3_bucket.landing.arn}/*"]
      Condition = { Bool = { "aws:SecureTransport" = "false" } }
    }]
  })
}

resource "random_password" "database" {
  length  = 40
  special = false
}

resource "aws_db_subnet_group" "fleet" {
  name       = var.name
  subnet_ids = aws_subnet.private[*].id
  tags       = var.tags
}

resource "aws_db_parameter_group" "fleet" {
  name   = var.name
  family = "postgres17"
  tags   = var.tags

  parameter {
    name         = "rds.force_ssl"
    value        = "1"
    apply_method = "pending-reboot"
  }
}

resource "aws_cloudwatch_log_group" "database" {
  #checkov:skip=CKV_AWS_158:A key of our own could be destroyed before the data. The service's own key encrypts it.
  name              = "/aws/rds/instance/${var.name}/postgresql"
  retention_in_days = var.log_days
  tags              = var.tags
}

resource "aws_db_instance" "fleet" {
  #checkov:skip=CKV_AWS_353:Query tuning is not needed for the few fixed statements that Landfall runs.
  #checkov:skip=CKV_AWS_118:The standard metrics cover a database of this size.
  #checkov:skip=CKV_AWS_161:Landfall signs in with a password, and does not make IAM tokens.
  identifier     = var.name
  engine         = "postgres"
  engine_version = "17"
  instance_class = var.database_class
  db_name        = "landfall"
  username       = "landfall"
  password       = random_password.database.result

  # The standby is synchronous, so a failover loses no idempotency key.
  multi_az               = true
  publicly_accessible    = false
  db_subnet_group_name   = aws_db_subnet_group.fleet.name
  vpc_security_group_ids = [aws_security_group.database.id]
  parameter_group_name   = aws_db_parameter_group.fleet.name

  storage_type          = "gp3"
  storage_encrypted     = true
  allocated_storage     = 20
  max_allocated_storage = 200

  auto_minor_version_upgrade      = true
  enabled_cloudwatch_logs_exports = ["postgresql"]
  backup_retention_period         = 14
  copy_tags_to_snapshot           = true
  deletion_protection             = true
  delete_automated_backups        = false
  final_snapshot_identifier       = "${var.name}-final"
  tags                            = var.tags
  depends_on                      = [aws_cloudwatch_log_group.database]

  lifecycle {
    prevent_destroy = true
  }
}

locals {
  # No system trusts RDS's certificate authority. Channel binding proves the server by the password instead.
  fleet_url = format(
    "postgresql://landfall:%s@%s/landfall?sslmode=require&channel_binding=require",
    random_password.database.result, aws_db_instance.fleet.endpoint,
  )
}
