#include <sys/stat.h>

#include "cli/schema_flags.h"
#include "lib/base/clock.h"
#include "lib/config/document.h"
#include "lib/decode/body.h"
#include "lib/decode/unpack.h"
#include "lib/ingest/ingest.h"
#include "lib/record/reader.h"

enum { MAX_INSTANCE_DEPTH = 512 };
#define MAX_INSTANCE_BYTES ((size_t)INT32_MAX)

/* Files are judged either by a table's pipeline or by a schema alone. */
struct judge {
    struct call *call;
    struct gateway *gateway;
    const struct table *table;
    const struct table_version *version;
    const struct schema *schema;
};

struct verdict {
    bool valid;
    size_t accepted, rejected;
    struct violations violations;
};

static const char *content_type_of(const char *path, const char *charset, struct arena *arena)
{
    const struct body_format *format = body_format_named(path);
    const char *type = format ? format->content_type : UNLABELLED_TYPE;
    return charset ? arena_printf(arena, "%s; charset=%s", type, charset) : type;
}

static bool read_input(const char *path, size_t max_bytes, struct buf *out, struct error *err)
{
    struct stat status;
    bool is_large = stat(path, &status) == 0 && (size_t)status.st_size > max_bytes;
    if (!is_large && !file_read(strcmp(path, "-") == 0 ? "/dev/stdin" : path, out, err)) {
        err->kind = ERROR_CONFIG;
        return false;
    }
    if (is_large || out->len > max_bytes)
        return fail(err, ERROR_TOO_LARGE,
                    "is over the limit of %zu bytes for one body; "
                    "\"landfall send --dry-run\" checks a file in batches",
                    max_bytes);
    return buf_reserve(out, 1) || buf_check(out, err);
}

static bool judge_as_post(const struct judge *judge, const char *path, struct verdict *verdict,
                          struct error *err)
{
    SCOPED(buf_release) struct buf body = {0};
    if (!read_input(path, (size_t)judge->table->body_bytes, &body, err))
        return false;
    struct arena *arena = verdict->violations.arena;
    int64_t now_ms = clock_now_ms();
    struct ingest ingest = {
        .gateway = judge->gateway,
        .table = judge->table,
        .version = judge->version,
        .origin = {uuid_new(now_ms), now_ms, "validate"},
        .body = buf_slice(&body),
        .content_type = content_type_of(path, call_value(judge->call, "charset"), arena),
        .content_encoding = body_encoding_of_file(path),
        .arena = arena,
        .dry_run = true,
    };
    ingest_run(&ingest);
    const struct ingest_result *result = &ingest.result;
    if (result->verdict == INGEST_FAILED || result->verdict == INGEST_UNREADABLE) {
        *err = result->error;
        return false;
    }
    *verdict = (struct verdict){result->verdict == INGEST_STORED || result->verdict == INGEST_BUFFERED,
                                result->accepted, result->rejected, result->violations};
    return true;
}

static bool judge_as_instance(const struct judge *judge, const char *path, struct verdict *verdict,
                              struct error *err)
{
    SCOPED(buf_release) struct buf raw = {0};
    struct arena *arena = verdict->violations.arena;
    if (!read_input(path, MAX_INSTANCE_BYTES, &raw, err))
        return false;
    struct package package = {buf_slice(&raw), .content_encoding = body_encoding_of_file(path)};
    if (!package_unpack(&package, MAX_INSTANCE_BYTES, arena, err))
        return false;
    const struct node *instance = node_parse(arena, package.bytes, MAX_INSTANCE_DEPTH, err);
    if (!instance)
        return false;
    const struct validate_options options = {.formats = !call_has(judge->call, "no-formats")};
    verdict->valid = schema_validate(judge->schema, instance, &options, &verdict->violations);
    verdict->accepted = verdict->valid;
    verdict->rejected = !verdict->valid;
    return true;
}

static void print_verdict(const struct judge *judge, const char *path, const struct verdict *verdict)
{
    if (call_has(judge->call, "json")) {
        print_json(json_pack("{s:o, s:b, s:o}", "file", document_text(path), "valid", verdict->valid,
                             "errors", violations_to_json(&verdict->violations)));
        return;
    }
    print_violations(path, &verdict->violations);
    size_t count = verdict->valid ? verdict->accepted : verdict->rejected;
    if (judge->table && (verdict->valid || count))
        print_line(stdout, "%s: %zu record%s %s%s", path, count, count == 1 ? " is" : "s are",
                   verdict->valid ? "valid" : "invalid",
                   violations_full(&verdict->violations) ? "; only the first errors are listed" : "");
    else
        print_line(stdout, "%s: %s", path, verdict->valid ? "valid" : "invalid");
}

static enum exit_code judge_file(const struct judge *judge, const char *path)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct verdict verdict = {.violations = {.arena = &arena}};
    struct error err;
    bool judged = (judge->table ? judge_as_post : judge_as_instance)(judge, path, &verdict, &err);
    if (!judged)
        violations_add(&verdict.violations, SLICE(""), "unreadable", "%s", err.message);
    progress_end();
    print_verdict(judge, path, &verdict);
    return verdict.valid ? EXIT_OK : !judged && err.kind == ERROR_CONFIG ? EXIT_USAGE : EXIT_FAILED;
}

static enum exit_code judge_files(const struct judge *judge, size_t first)
{
    struct strings files = judge->call->arguments;
    enum exit_code worst = EXIT_OK;
    for (size_t i = first; i < files.count; i++) {
        progress_show("Validating", i - first, files.count - first);
        enum exit_code code = judge_file(judge, files.items[i]);
        worst = code > worst ? code : worst;
    }
    return worst;
}

/* A flag of the other form would otherwise be ignored in silence. */
static bool check_form(const struct call *call, bool has_schema, struct error *err)
{
    static const char *const of_schema[] = {"draft", "ref", "no-formats", NULL};
    static const char *const of_table[] = {"schema-version", "charset", NULL};
    for (const char *const *flag = has_schema ? of_table : of_schema; *flag; flag++)
        if (call_has(call, *flag))
            return fail(err, ERROR_CONFIG, "--%s goes only with %s", *flag,
                        has_schema ? "a table" : "--schema");
    return has_schema || call->arguments.count > 1 ||
           fail(err, ERROR_CONFIG, "name a table and then files, or give --schema");
}

static enum exit_code validate_for_table(struct call *call)
{
    struct error err;
    SCOPED(gateway_release) struct gateway *gateway = call_gateway(call, &err);
    if (!gateway)
        return call_failed(&err);
    SCOPED(catalog_release) struct catalog *catalog = gateway_catalog(gateway);
    struct judge judge = {call, gateway, call_table(catalog, call->arguments.items[0], &err)};
    judge.version = judge.table ? table_version(judge.table, call_value(call, "schema-version"), &err) : NULL;
    if (!judge.version) {
        err.kind = ERROR_CONFIG;
        return call_failed(&err);
    }
    print_schema_warnings(judge.version);
    return judge_files(&judge, 1);
}

static enum exit_code run_validate(struct call *call)
{
    struct error err;
    const char *path = call_value(call, "schema");
    if (!check_form(call, path != NULL, &err))
        return call_failed(&err);
    if (!path)
        return validate_for_table(call);
    SCOPED(schema_release) struct schema *schema = call_schema(call, NULL, path, &err);
    return schema ? judge_files(&(struct judge){.call = call, .schema = schema}, 0) : call_failed(&err);
}

static const struct flag validate_flags[] = {
    {"schema-version", "VERSION", "That version of the table's schema."},
    {"charset", "NAME", "The files' charset, if it is not UTF-8."},
    {"schema", "FILE", "Use this schema in place of a table."},
    FLAGS_OF_SCHEMA_FILES,
    {"no-formats", NULL, "Do not check \"format\"."},
    FLAG_JSON,
    {0},
};

const struct command validate_command = {
    .name = "validate",
    .arguments = "[TABLE] FILE...",
    .min_arguments = 1,
    .max_arguments = ANY_NUMBER,
    .summary = "Check files against a table or a schema.",
    .description =
        "Judges each file as a POST to TABLE would, and stores nothing. The endings .jsonl, .ndjson, .xml,\n"
        ".csv, .tsv, .gz and .zst stand for the content type and encoding, and \"-\" is standard input.\n"
        "With --schema it needs no gateway, and takes each file as one JSON value.",
    .example = "landfall validate meal export.jsonl",
    .flags = validate_flags,
    .run = run_validate,
};
