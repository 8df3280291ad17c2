output "url" {
  description = "Where senders post."
  value       = local.url
}

output "load_balancer" {
  description = "What the hostname's DNS record must point at."
  value       = { dns_name = aws_lb.this.dns_name, zone_id = aws_lb.this.zone_id, arn = aws_lb.this.arn }
}

output "bucket" {
  description = "Where records land."
  value       = aws_s3_bucket.landing.bucket
}

output "network" {
  description = "For peering, and for rules that let the gateway reach Kafka or a SQL source."
  value = {
    vpc_id             = aws_vpc.this.id
    private_subnet_ids = aws_subnet.private[*].id
    route_table_ids    = concat([aws_route_table.edge.id], aws_route_table.private[*].id)
    security_group_id  = aws_security_group.gateway.id
    outbound_addresses = aws_eip.nat[*].public_ip
  }
}

output "task_role" {
  description = "The name of the gateway's role, for rights on further buckets."
  value       = aws_iam_role.task.name
}

output "files" {
  description = "The files of the folder that are deployed."
  value       = module.folder.paths
}
