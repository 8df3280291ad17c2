#include "cli/schema.h"

#include "lib/config/options.h"

static enum exit_code run_settings(struct call *call)
{
    print_json(options_schema(call_has(call, "policy") ? "policy" : "settings"));
    return EXIT_OK;
}

static const struct command settings_command = {
    .name = "settings",
    .summary = "Print the JSON Schema of landfall.json, for an editor.",
    .example = "landfall schema settings > landfall.schema.json",
    .flags = (const struct flag[]){{"policy", NULL, "Print that of a policy instead."}, {0}},
    .run = run_settings,
};

static const struct command *const schema_commands[] = {&schema_infer_command, &schema_diff_command,
                                                        &schema_export_command, &settings_command, NULL};

const struct command schema_command = {
    .name = "schema",
    .summary = "Write a schema from samples, compare two, export one as SQL, or print that of the settings.",
    .example = "landfall schema infer samples.jsonl > schemas/meal.json",
    .children = schema_commands,
};
