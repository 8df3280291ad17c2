/* Prints how many records a second one thread parses and validates, with formats asserted.
 * Usage: validate SCHEMA RECORDS.jsonl SECONDS */
#include <stdio.h>

#include "lib/base/clock.h"
#include "lib/base/file.h"
#include "lib/record/reader.h"
#include "lib/schema/schema.h"

struct totals {
    size_t records, invalid;
};

static bool run_once(const struct schema *schema, struct slice text, struct totals *totals, struct error *err)
{
    const struct reader_options reading = {.max_depth = 128, .array_is_record = true};
    const struct validate_options validating = {.formats = true};
    SCOPED(reader_release) struct reader *reader = reader_open(text, &reading);
    struct record record;
    enum read_result result;
    for (; (result = reader_next(reader, &record, err)) == READ_RECORD; totals->records++)
        totals->invalid += !schema_validate(schema, record.root, &validating, NULL);
    return result == READ_END;
}

static bool measure(const char *schema_path, const char *records_path, double seconds, struct error *err)
{
    const struct schema_loader_options options = {0};
    struct schema_loader *loader = schema_loader_new(&options);
    SCOPED(schema_release) struct schema *schema = schema_compile_file(loader, schema_path, err);
    schema_loader_free(loader);
    SCOPED(buf_release) struct buf text = {0};
    struct totals warm_up = {0}, totals = {0};
    if (!schema || !file_read(records_path, &text, err) || !run_once(schema, buf_slice(&text), &warm_up, err))
        return false;
    if (warm_up.invalid)
        fprintf(stderr, "%zu of the %zu records are invalid\n", warm_up.invalid, warm_up.records);

    int64_t start_us = clock_steady_us();
    double elapsed = 0;
    while (elapsed < seconds) {
        if (!run_once(schema, buf_slice(&text), &totals, err))
            return false;
        elapsed = (double)(clock_steady_us() - start_us) / 1e6;
    }
    printf("%.0f\n", (double)totals.records / elapsed);
    return true;
}

int main(int argc, char **argv)
{
    double seconds = argc == 4 ? strtod(argv[3], NULL) : 0;
    if (!(seconds > 0)) {
        fputs("usage: validate SCHEMA RECORDS.jsonl SECONDS\n", stderr);
        return 2;
    }
    struct error err;
    if (measure(argv[1], argv[2], seconds, &err))
        return 0;
    fprintf(stderr, "%s\n", err.message);
    return 1;
}
