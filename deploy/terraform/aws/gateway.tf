resource "aws_lb" "this" {
  #checkov:skip=CKV_AWS_150:It holds no data.
  #checkov:skip=CKV_AWS_91:The gateway logs each request. This log would also keep API keys that are sent in a query.
  #checkov:skip=CKV2_AWS_28:Managed rules refuse large and unusual bodies, which are what senders post. The output has the ARN for your own.
  name                       = var.name
  internal                   = !var.public
  subnets                    = aws_subnet.edge[*].id
  security_groups            = [aws_security_group.load_balancer.id]
  drop_invalid_header_fields = true
  idle_timeout               = 60 # under the gateway's own
  tags                       = var.tags
  depends_on                 = [aws_internet_gateway.this]
}

resource "aws_lb_target_group" "this" {
  name                 = var.name
  vpc_id               = aws_vpc.this.id
  target_type          = "ip"
  protocol             = "HTTP"
  port                 = 8080
  deregistration_delay = 60
  tags                 = var.tags

  health_check {
    path              = "/readyz"
    interval          = 10
    healthy_threshold = 2
  }
}

resource "aws_lb_listener" "https" {
  load_balancer_arn = aws_lb.this.arn
  protocol          = "HTTPS"
  port              = 443
  ssl_policy        = "ELBSecurityPolicy-TLS13-1-2-Res-2021-06"
  certificate_arn   = var.certificate_arn
  tags              = var.tags

  default_action {
    type             = "forward"
    target_group_arn = aws_lb_target_group.this.arn
  }
}

resource "aws_cloudwatch_log_group" "gateway" {
  #checkov:skip=CKV_AWS_158:A key of our own could be destroyed before the data. The service's own key encrypts it.
  name              = "/ecs/${var.name}"
  retention_in_days = var.log_days
  tags              = var.tags
}

resource "aws_ecs_cluster" "this" {
  name = var.name
  tags = var.tags

  setting {
    name  = "containerInsights"
    value = "enabled"
  }
}

resource "aws_ecs_task_definition" "this" {
  family                   = var.name
  requires_compatibilities = ["FARGATE"]
  network_mode             = "awsvpc"
  cpu                      = 1024 * var.cpu
  memory                   = 2048 * var.cpu
  task_role_arn            = aws_iam_role.task.arn
  execution_role_arn       = aws_iam_role.execution.arn
  skip_destroy             = true # a failed deployment goes back to the revision before
  tags                     = var.tags

  # It takes its owner from the image's VOLUME of the same path.
  volume {
    name = "gateway"
  }

  container_definitions = jsonencode([{
    name                   = "landfall"
    image                  = var.image
    essential              = true
    entryPoint             = module.folder.entry_point
    command                = ["serve"]
    user                   = "10001:10001"
    readonlyRootFilesystem = true
    linuxParameters        = { capabilities = { add = [], drop = ["ALL"] } }
    mountPoints            = [{ sourceVolume = "gateway", containerPath = "/gateway", readOnly = false }]
    portMappings           = [{ containerPort = 8080, hostPort = 8080, protocol = "tcp" }]
    ulimits                = [{ name = "nofile", softLimit = 65535, hardLimit = 65535 }]
    stopTimeout            = 60

    environment = [
      for name, value in merge(var.environment, module.folder.environment, { LANDFALL_PUBLIC_URL = local.url }) :
      { name = name, value = value }
    ]
    # By version, so that a change is a new revision, and no task starts with half of one folder.
    secrets = [
      for name, secret in aws_secretsmanager_secret.this :
      { name = name, valueFrom = "${secret.arn}:::${aws_secretsmanager_secret_version.this[name].version_id}" }
    ]
    logConfiguration = {
      logDriver = "awslogs"
      options = {
        awslogs-group         = aws_cloudwatch_log_group.gateway.name
        awslogs-region        = local.region
        awslogs-stream-prefix = "landfall"
      }
    }
  }])
}

resource "aws_ecs_service" "this" {
  name                              = var.name
  cluster                           = aws_ecs_cluster.this.id
  task_definition                   = aws_ecs_task_definition.this.arn
  launch_type                       = "FARGATE"
  platform_version                  = "LATEST"
  desired_count                     = var.replicas.min
  health_check_grace_period_seconds = 60
  wait_for_steady_state             = true
  propagate_tags                    = "SERVICE"
  tags                              = var.tags

  deployment_circuit_breaker {
    enable   = true
    rollback = true
  }

  network_configuration {
    subnets          = aws_subnet.private[*].id
    security_groups  = [aws_security_group.gateway.id]
    assign_public_ip = false
  }

  load_balancer {
    target_group_arn = aws_lb_target_group.this.arn
    container_name   = "landfall"
    container_port   = 8080
  }

  depends_on = [
    aws_lb_listener.https, aws_iam_role_policy.task, aws_iam_role_policy.execution,
    aws_route.edge, aws_route.private, aws_route_table_association.edge, aws_route_table_association.private,
    aws_vpc_security_group_egress_rule.https, aws_vpc_security_group_egress_rule.hop,
    aws_vpc_security_group_ingress_rule.hop,
  ]

  lifecycle {
    ignore_changes = [desired_count] # the scaling policy's

    # A service that has been rolled back is steady too.
    postcondition {
      condition     = self.task_definition == aws_ecs_task_definition.this.arn
      error_message = "The new replicas did not start, and the old ones still serve the old folder, with any key that you revoked. The log group ${aws_cloudwatch_log_group.gateway.name} has the cause."
    }
  }
}

resource "aws_appautoscaling_target" "this" {
  service_namespace  = "ecs"
  scalable_dimension = "ecs:service:DesiredCount"
  resource_id        = "service/${aws_ecs_cluster.this.name}/${aws_ecs_service.this.name}"
  min_capacity       = var.replicas.min
  max_capacity       = var.replicas.max
}

resource "aws_appautoscaling_policy" "cpu" {
  name               = "${var.name}-cpu"
  policy_type        = "TargetTrackingScaling"
  service_namespace  = aws_appautoscaling_target.this.service_namespace
  scalable_dimension = aws_appautoscaling_target.this.scalable_dimension
  resource_id        = aws_appautoscaling_target.this.resource_id

  target_tracking_scaling_policy_configuration {
    target_value = 60

    predefined_metric_specification {
      predefined_metric_type = "ECSServiceAverageCPUUtilization"
    }
  }
}
