/* landfall init */
#include "cli/command.h"

static const char settings_text[] = "{\n  \"listen\": \"127.0.0.1:8080\"\n}\n";

static const char schema_text[] =
    "{\n"
    "  \"$schema\": \"https://json-schema.org/draft/2020-12/schema\",\n"
    "  \"title\": \"An example table: replace it with your own\",\n"
    "  \"type\": \"object\",\n"
    "  \"required\": [\"name\", \"at\"],\n"
    "  \"additionalProperties\": false,\n"
    "  \"properties\": {\n"
    "    \"name\": {\"type\": \"string\", \"minLength\": 1},\n"
    "    \"at\": {\"type\": \"string\", \"format\": \"date-time\"},\n"
    "    \"value\": {\"type\": \"number\"}\n"
    "  },\n"
    "  \"examples\": [{\"name\": \"hello\", \"at\": \"2026-03-01T08:15:00Z\", \"value\": 1.5}]\n"
    "}\n";

/* The folder is meant for version control, but these hold records and the secret that signs links. */
static const char ignore_text[] = "/state/\n/landing/\n";

static bool lay_out(struct arena *arena, const char *config, struct error *err)
{
    const char *folder = path_parent(arena, config), *schemas = path_join(arena, folder, "schemas");
    struct strings present;
    if (access(config, F_OK) == 0)
        return fail(err, ERROR_CONFIG, "%s is there already, and has been left as it is", config);
    if (!folder_make(schemas, err) || !folder_make(path_join(arena, folder, "policies"), err) ||
        !folder_list(schemas, arena, &present, err))
        return false;
    if (!present.count &&
        !file_replace(path_join(arena, schemas, "event.json"), slice_of(schema_text), 0666, err))
        return false;
    const char *ignore = path_join(arena, folder, ".gitignore");
    if (access(ignore, F_OK) != 0 && !file_replace(ignore, slice_of(ignore_text), 0666, err))
        return false;
    return file_replace(config, slice_of(settings_text), 0666, err);
}

static enum exit_code run(struct call *call)
{
    const char *config = call->arguments.count
                             ? path_join(&call->arena, call->arguments.items[0], "landfall.json")
                             : call->config;
    struct error err;
    if (!lay_out(&call->arena, config, &err))
        return call_failed(&err);
    print_line(stdout, "Made %s, with schemas/ and policies/ beside it. Next, in that folder:", config);
    puts("\n"
         "  KEY=$(landfall key add acme --grant event)\n"
         "  landfall serve &\n"
         "  curl -H \"X-API-Key: $KEY\" -d '{\"name\": \"hello\", \"at\": \"2026-03-01T08:15:00Z\"}' \\\n"
         "    http://127.0.0.1:8080/api/event");
    return EXIT_OK;
}

const struct command init_command = {
    .name = "init",
    .arguments = "[FOLDER]",
    .max_arguments = 1,
    .summary = "Make a gateway's folder, with an example table.",
    .description = "It replaces nothing, and makes no key: no credential works until you add one.",
    .example = "landfall init my-gateway",
    .run = run,
};
