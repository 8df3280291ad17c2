output "settings" {
  description = "What the container has as landfall.json."
  value       = local.settings
}

output "parts" {
  description = "The packed folder, by environment variable."
  value = {
    for i in range(local.part_count) :
    "LANDFALL_FOLDER_${i}" => substr(local.packed, i * local.part_bytes, local.part_bytes)
  }

  precondition {
    condition     = length(local.buffered) == 0
    error_message = "A restart throws this container's disk away, and with it any records in a buffer. Take \"buffer\" and \"format\": \"delta\" off these sinks, or use the Helm chart: ${join(", ", local.buffered)}."
  }
  precondition {
    condition     = !can(local.written.tls)
    error_message = "The load balancer ends TLS, so take \"tls\" out of landfall.json."
  }
  precondition {
    condition     = length(local.unset) == 0
    error_message = "The folder names variables that are in neither `secrets` nor `environment`: ${join(", ", local.unset)}."
  }
  precondition {
    condition     = length(local.outside) == 0
    error_message = "Only what is inside the gateway's folder is deployed, so move these into it: ${join(", ", local.outside)}."
  }
  precondition {
    condition     = local.part_bytes <= local.part_max_bytes
    error_message = "The folder packs into ${length(local.packed)} bytes, and at most ${local.part_count * local.part_max_bytes} fit. Take large schemas from a URL, or split the gateway."
  }
}

output "paths" {
  description = "The files that are packed."
  value       = keys(local.files)
}

output "entry_point" {
  description = "The command that takes Landfall's arguments. A checkout on Windows may have changed its line ends."
  value       = ["/bin/sh", "-c", replace(file("${path.module}/start.sh"), "\r", ""), "start"]
}

output "environment" {
  description = "What the entry point needs. The image's user may write under /gateway."
  value       = { LANDFALL_CONFIG = "/gateway/deployed/landfall.json" }
}
