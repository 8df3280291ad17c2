#include "lib/decode/csv_options.h"

#include "lib/decode/body.h"
#include "lib/decode/csv_value.h"

static const struct option_spec specs[] = {
    {OPTION(struct csv_options, date_format, OPTION_STRINGS),
     .help =
         "How dates are written, such as `%d/%m/%Y`, or a list of such forms. ISO dates are always read."},
    {OPTION(struct csv_options, decimal, OPTION_STRING),
     .help = "The decimal mark, `.` or `,`. The other one then separates thousands."},
    {OPTION(struct csv_options, delimiter, OPTION_STRING),
     .help = "The character between cells. By default the header shows it: a comma, `;`, a tab or a bar."},
    {OPTION(struct csv_options, charset, OPTION_STRING),
     .help = "The charset of files that declare none, such as `windows-1252`. By default UTF-8."},
    {0},
};
DESCRIBE_OPTIONS(specs, "settings.tables.*.csv");
DESCRIBE_OPTIONS(specs, "settings.defaults.csv");

static bool check(const struct csv_options *options, const struct option_scope *scope, struct error *err)
{
    const char *delimiter = options->delimiter;
    if (delimiter && (strlen(delimiter) != 1 || !csv_may_delimit(delimiter[0])))
        return option_fail(scope, "delimiter", err, "must be one ASCII character, such as \";\" or \"\\t\"");
    if (options->decimal && !slice_in_words(slice_of(options->decimal), ". ,", slice_equal))
        return option_fail(scope, "decimal", err, "must be \".\" or \",\"");
    struct error why;
    if (!media_set_charset(&(struct media){0}, slice_of(options->charset), &why))
        return option_fail(scope, "charset", err, "%s", why.message);
    for (size_t i = 0; i < options->date_format.count; i++)
        if (!csv_is_date_format(options->date_format.items[i]))
            return option_fail(
                scope, "date_format", err,
                "must give the day (%%d), the month (%%m or %%b) and the year (%%Y or %%y), as "
                "in \"%%d/%%m/%%Y\", and no more: a time after the date is read by itself");
    return true;
}

const struct csv_options *csv_options_read(json_t *setting, const struct csv_options *inherited,
                                           const struct option_scope *scope, struct error *err)
{
    struct csv_options *options = arena_alloc(scope->arena, sizeof *options);
    if (inherited)
        *options = *inherited;
    return options_read(scope, setting, specs, options, err) && check(options, scope, err) ? options : NULL;
}

json_t *csv_options_describe(const struct csv_options *options)
{
    if (!options)
        return NULL;
    json_t *formats = options->date_format.count ? json_array() : NULL;
    for (size_t i = 0; i < options->date_format.count; i++)
        json_array_append_new(formats, json_string(options->date_format.items[i]));
    return json_pack("{s:o*, s:s*, s:s*, s:s*}", "date_format", formats, "decimal", options->decimal,
                     "delimiter", options->delimiter, "charset", options->charset);
}
