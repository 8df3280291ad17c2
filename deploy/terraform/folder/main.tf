# Makes a gateway's folder fit for a container that has no lasting disk, and packs it into variables that a
# secret store can hold. start.sh unpacks them. The cloud modules share this one, and it makes no resource.

terraform {
  required_version = ">= 1.9"
}

locals {
  written_text = trimprefix(file("${var.folder}/landfall.json"), "\ufeff")
  written      = jsondecode(local.written_text)
  sinks        = try(local.written.sinks, { landing = { type = "local" } })

  # Each local sink moves into the store, where its path becomes its folder.
  local_paths = {
    for name, sink in local.sinks : name => trim(trimprefix(try(sink.path, "landing"), "./"), "/")
    if sink.type == "local"
  }
  moved_sinks = {
    for name, path in local.local_paths : name => merge(
      { for key, value in local.sinks[name] : key => value if key != "path" },
      var.store,
      { (var.store_folder.key) = "${var.store_folder.root}${path}" },
    )
  }

  settings = merge(
    { public_url = "$${LANDFALL_PUBLIC_URL}", loops = ceil(var.cpu) },
    local.written,
    {
      listen          = "0.0.0.0:8080"
      state           = "state"
      sinks           = merge(local.sinks, local.moved_sinks)
      limits          = merge({ memory_bytes = "${floor(var.memory_gib * 512)}MiB" }, try(local.written.limits, {}))
      trusted_proxies = flatten([var.proxies, try(local.written.trusted_proxies, [])])
      fleet = merge(
        { for key, value in try(local.written.fleet, {}) : key => value if contains(["schema", "lease"], key) },
        { postgres = "$${LANDFALL_FLEET_URL}" },
      )
    },
  )
}

# The schemas and policies go along, and whatever else the settings or a policy name. Data never does.
locals {
  policies = trim(trimprefix(try(local.written.policies, "policies"), "./"), "/")
  text = join("\n", concat(
    [jsonencode(local.settings)],
    [for path in fileset(var.folder, "${local.policies}/*.json") : file("${var.folder}/${path}")],
  ))
  named = toset(flatten(regexall("[\":](?:\\.\\.?/)*([^\":}]+)", local.text)))

  # Only these settings bring a whole folder. A sink's or a table's name may be that of a folder of data.
  folders = compact(flatten([
    try(local.written.schemas, "schemas"), local.policies, try(local.written.swagger_ui, ""),
    values(try(local.written.refs, {})), [for sink in local.sinks : try(sink.avro_schemas, "")],
  ]))
  data = concat([try(local.written.state, "state")], values(local.local_paths))
  prefixes = {
    for kind, folders in { wanted = local.folders, data = local.data } :
    kind => compact([for folder in folders : trimprefix("${trimsuffix(folder, "/")}/", "./")])
  }
  paths = [
    for path in fileset(var.folder, "**") : path
    if(contains(local.named, path) || anytrue([for prefix in local.prefixes.wanted : startswith(path, prefix)])) &&
    !anytrue([for prefix in local.prefixes.data : startswith(path, prefix)]) && !strcontains("/${path}", "/.")
  ]

  # In base64, since Terraform would normalise the Unicode in a schema that it read as text.
  files = merge(
    { for path in local.paths : path => filebase64("${var.folder}/${path}") },
    { "landfall.json" = base64encode(jsonencode(local.settings)) },
  )
  packed = base64gzip(join("", [for path, content in local.files : "${content}:${path}\n"]))

  # Always as many, as a secret cannot be removed while a running release uses it. Key Vault takes 25 kB in one.
  part_count     = 8
  part_max_bytes = 24000
  part_bytes     = ceil(length(local.packed) / local.part_count)
}

# What outputs.tf refuses.
locals {
  buffered = [
    for name, sink in local.sinks : name
    if try(tostring(sink.buffer), can(sink.buffer) ? "true" : "false") != "false" || try(sink.format, "") == "delta"
  ]
  unset = setsubtract(
    flatten(regexall("\\$\\{([^:}]+)\\}", replace(local.text, "/\\$\\$\\{/", ""))),
    concat(var.variables, ["LANDFALL_PUBLIC_URL", "LANDFALL_FLEET_URL"]),
  )
  outside = [
    for path in flatten([try(local.written.schemas, []), try(local.written.policies, []), values(try(local.written.refs, {}))]) :
    path if startswith(path, "..") || startswith(path, "/")
  ]
}
