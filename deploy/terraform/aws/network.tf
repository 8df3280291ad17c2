# Two zones. In each, an edge subnet has the load balancer and the way out, and a private one has the rest.

data "aws_availability_zones" "this" {
  #checkov:skip=CKV_AWS_394:Only the first two are taken, and the subnets ignore a later change.
  state = "available"

  filter {
    name   = "opt-in-status"
    values = ["opt-in-not-required"]
  }
}

locals {
  zone_count    = 2
  edge_cidrs    = [for i in range(local.zone_count) : cidrsubnet(var.network_cidr, 4, i)]
  private_cidrs = [for i in range(local.zone_count) : cidrsubnet(var.network_cidr, 2, i + 1)]
  named         = merge({ Name = var.name }, var.tags)
}

resource "aws_vpc" "this" {
  #checkov:skip=CKV2_AWS_11:Flow logs belong to the account's own logging. The output `network` has the id for them.
  cidr_block           = var.network_cidr
  enable_dns_hostnames = true
  tags                 = local.named
}

# With no rules, so that nothing is let in by default.
resource "aws_default_security_group" "this" {
  vpc_id = aws_vpc.this.id
  tags   = var.tags
}

resource "aws_subnet" "edge" {
  count             = local.zone_count
  vpc_id            = aws_vpc.this.id
  cidr_block        = local.edge_cidrs[count.index]
  availability_zone = data.aws_availability_zones.this.names[count.index]
  tags              = merge(var.tags, { Name = "${var.name}-edge" })

  lifecycle {
    ignore_changes = [availability_zone]
  }
}

resource "aws_subnet" "private" {
  count             = local.zone_count
  vpc_id            = aws_vpc.this.id
  cidr_block        = local.private_cidrs[count.index]
  availability_zone = aws_subnet.edge[count.index].availability_zone
  tags              = merge(var.tags, { Name = "${var.name}-private" })
}

resource "aws_internet_gateway" "this" {
  vpc_id = aws_vpc.this.id
  tags   = local.named
}

resource "aws_route_table" "edge" {
  vpc_id = aws_vpc.this.id
  tags   = merge(var.tags, { Name = "${var.name}-edge" })
}

resource "aws_route" "edge" {
  route_table_id         = aws_route_table.edge.id
  destination_cidr_block = "0.0.0.0/0"
  gateway_id             = aws_internet_gateway.this.id
}

resource "aws_route_table_association" "edge" {
  count          = local.zone_count
  subnet_id      = aws_subnet.edge[count.index].id
  route_table_id = aws_route_table.edge.id
}

resource "aws_eip" "nat" {
  count  = local.zone_count
  domain = "vpc"
  tags   = local.named
}

resource "aws_nat_gateway" "this" {
  count         = local.zone_count
  allocation_id = aws_eip.nat[count.index].id
  subnet_id     = aws_subnet.edge[count.index].id
  tags          = local.named
  depends_on    = [aws_internet_gateway.this]
}

resource "aws_route_table" "private" {
  count  = local.zone_count
  vpc_id = aws_vpc.this.id
  tags   = merge(var.tags, { Name = "${var.name}-private" })
}

resource "aws_route" "private" {
  count                  = local.zone_count
  route_table_id         = aws_route_table.private[count.index].id
  destination_cidr_block = "0.0.0.0/0"
  nat_gateway_id         = aws_nat_gateway.this[count.index].id
}

resource "aws_route_table_association" "private" {
  count          = local.zone_count
  subnet_id      = aws_subnet.private[count.index].id
  route_table_id = aws_route_table.private[count.index].id
}

# Records reach S3 without passing the NAT gateways, which charge by the byte.
resource "aws_vpc_endpoint" "s3" {
  vpc_id          = aws_vpc.this.id
  service_name    = "com.amazonaws.${local.region}.s3"
  route_table_ids = aws_route_table.private[*].id
  tags            = local.named
}

resource "aws_security_group" "load_balancer" {
  name        = "${var.name}-load-balancer"
  description = "Landfall load balancer"
  vpc_id      = aws_vpc.this.id
  tags        = var.tags
}

resource "aws_security_group" "gateway" {
  name        = "${var.name}-gateway"
  description = "Landfall tasks"
  vpc_id      = aws_vpc.this.id
  tags        = var.tags
}

resource "aws_security_group" "database" {
  name        = "${var.name}-database"
  description = "Landfall database"
  vpc_id      = aws_vpc.this.id
  tags        = var.tags
}

resource "aws_vpc_security_group_ingress_rule" "senders" {
  for_each          = toset(var.allowed_cidrs)
  description       = "Senders"
  security_group_id = aws_security_group.load_balancer.id
  cidr_ipv4         = each.key
  ip_protocol       = "tcp"
  from_port         = 443
  to_port           = 443
}

resource "aws_vpc_security_group_egress_rule" "https" {
  description       = "AWS services, the registry, token issuers and portals"
  security_group_id = aws_security_group.gateway.id
  cidr_ipv4         = "0.0.0.0/0"
  ip_protocol       = "tcp"
  from_port         = 443
  to_port           = 443
}

locals {
  hops = {
    gateway  = { from = aws_security_group.load_balancer.id, to = aws_security_group.gateway.id, port = 8080 }
    database = { from = aws_security_group.gateway.id, to = aws_security_group.database.id, port = 5432 }
  }
}

resource "aws_vpc_security_group_egress_rule" "hop" {
  for_each                     = local.hops
  description                  = "To the ${each.key}"
  security_group_id            = each.value.from
  referenced_security_group_id = each.value.to
  ip_protocol                  = "tcp"
  from_port                    = each.value.port
  to_port                      = each.value.port
}

resource "aws_vpc_security_group_ingress_rule" "hop" {
  for_each                     = local.hops
  description                  = "Into the ${each.key}"
  security_group_id            = each.value.to
  referenced_security_group_id = each.value.from
  ip_protocol                  = "tcp"
  from_port                    = each.value.port
  to_port                      = each.value.port
}
