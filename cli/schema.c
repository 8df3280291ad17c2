#include "cli/schema.h"

static const struct command *const schema_commands[] = {&schema_infer_command, &schema_diff_command, NULL};

const struct command schema_command = {
    .name = "schema",
    .summary = "Write a schema from samples, or compare two schemas.",
    .example = "landfall schema infer samples.jsonl > schemas/meal.json",
    .children = schema_commands,
};
