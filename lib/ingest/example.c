#include "lib/ingest/example.h"

#include "lib/base/encode.h"
#include "lib/ingest/validation.h"
#include "lib/schema/contract.h"

/* The key that a step of a JSON Pointer names. */
static struct slice key_of_step(struct slice step, struct arena *arena)
{
    char *key = arena_text(arena, step), *end = key;
    for (const char *c = key; *c; c++)
        *end++ = (char)(*c != '~' ? *c : *++c == '1' ? '/' : '~');
    return (struct slice){key, (size_t)(end - key)};
}

/* `envelope` is the rest of the table's pointer to its records. */
typedef void body_writer(struct buf *out, const struct node *record, struct slice envelope,
                         struct arena *arena);

static void write_json(struct buf *out, const struct node *record, struct slice envelope, struct arena *arena)
{
    struct slice step;
    if (!pointer_next_step(&envelope, &step)) {
        node_write(out, record);
        return;
    }
    buf_add_char(out, '{');
    json_add_key(out, key_of_step(step, arena));
    bool is_batch = !envelope.len && record->type != NODE_ARRAY;
    buf_add_text(out, is_batch ? "[" : "");
    write_json(out, record, envelope, arena);
    buf_add_text(out, is_batch ? "]}" : "}");
}

static void write_element(struct buf *out, struct slice name, const struct node *value)
{
    if (value->type == NODE_ARRAY && value->length) {
        NODE_EACH_CHILD (item, value)
            write_element(out, name, item);
        return;
    }
    buf_printf(out, "<%.*s>", SLICE_ARG(name));
    NODE_EACH_CHILD (member, value)
        if (member->type != NODE_NULL)
            write_element(out, node_key(member), member);
    for (size_t i = 0; value->type < NODE_ARRAY && i < value->length; i++) {
        if (strchr("<>&", value->text[i]))
            buf_printf(out, "&#%d;", value->text[i]);
        else
            buf_add_char(out, value->text[i]);
    }
    buf_printf(out, "</%.*s>", SLICE_ARG(name));
}

static void write_xml(struct buf *out, const struct node *record, struct slice envelope, struct arena *arena)
{
    struct slice step;
    if (!pointer_next_step(&envelope, &step)) {
        write_element(out, SLICE("record"), record);
        return;
    }
    struct slice name = key_of_step(step, arena);
    buf_printf(out, "<%.*s>", SLICE_ARG(name));
    write_xml(out, record, envelope, arena);
    buf_printf(out, "</%.*s>", SLICE_ARG(name));
}

static void write_xml_document(struct buf *out, const struct node *record, struct slice envelope,
                               struct arena *arena)
{
    write_xml(out, record, slice_of(envelope.len ? arena_printf(arena, "/envelope%s", envelope.ptr) : ""),
              arena);
}

/* Not csv_quote(), whose guard against formulas would change the value. */
static void write_cell(struct buf *row, struct slice text, struct arena *arena)
{
    bool is_quoted = strpbrk(arena_text(arena, text), "\",;\t\r\n") != NULL;
    buf_add_text(row, is_quoted ? ",\"" : ",");
    for (size_t i = 0; i < text.len; i++)
        buf_add(row, text.ptr[i] == '"' ? SLICE("\"\"") : (struct slice){text.ptr + i, 1});
    buf_add_text(row, is_quoted ? "\"" : "");
}

static void write_cells(struct buf *header, struct buf *row, const char *prefix, const struct node *object,
                        struct arena *arena)
{
    NODE_EACH_CHILD (member, object) {
        const char *name = arena_printf(arena, "%s%.*s", prefix, SLICE_ARG(node_key(member)));
        if (member->type == NODE_OBJECT) {
            write_cells(header, row, arena_printf(arena, "%s.", name), member, arena);
            continue;
        }
        SCOPED(buf_release) struct buf json = {0};
        if (member->type != NODE_NULL)
            node_write(&json, member);
        write_cell(header, slice_of(name), arena);
        write_cell(row, member->type == NODE_STRING ? node_text(member) : buf_slice(&json), arena);
    }
}

static void write_csv(struct buf *out, const struct node *record, struct slice envelope, struct arena *arena)
{
    (void)envelope;
    SCOPED(buf_release) struct buf header = {0}, row = {0};
    if (record->type == NODE_OBJECT)
        write_cells(&header, &row, "", record, arena);
    if (header.len) /* each cell has a comma before it */
        buf_printf(out, "%s\n%s", buf_text(&header) + 1, buf_text(&row) + 1);
}

static bool is_taken(struct ingest ingest)
{
    struct error ignored;
    SCOPED(validation_release) struct validation validation = {&ingest, &(struct plan){0}};
    ingest.result.violations.arena = ingest.arena;
    return validation_decode(&validation, &ignored) && validate_records(&validation, NULL, 0, &ignored) &&
           validation.good_count == 1 && !validation.bad_count;
}

json_t *example_bodies(struct gateway *gateway, const struct table *table,
                       const struct table_version *version)
{
    static const struct {
        const char *type;
        body_writer *write;
    } formats[] = {
        {"application/json", write_json},
        {"application/x-ndjson", write_json},
        {"text/csv", write_csv},
        {"application/xml", write_xml_document},
    };
    SCOPED(arena_release) struct arena arena = {0};
    const struct node *records[EXAMPLE_KINDS];
    for (enum example_kind kind = 0; kind < EXAMPLE_KINDS; kind++)
        records[kind] = contract_example(version->schema, &table->validation, kind, &arena);
    json_t *bodies = json_object();
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        for (size_t k = 0; k < EXAMPLE_KINDS && !json_object_get(bodies, formats[i].type); k++) {
            if (!records[k])
                continue;
            SCOPED(buf_release) struct buf body = {0};
            formats[i].write(&body, records[k], slice_of(table->body.envelope.records), &arena);
            buf_add_char(&body, '\n');
            if (is_taken((struct ingest){gateway, table, version, .origin.client = "",
                                         .body = buf_slice(&body), .content_type = formats[i].type,
                                         .arena = &arena, .dry_run = true}))
                json_object_set_new(bodies, formats[i].type, json_stringn(body.ptr, body.len));
        }
    }
    return bodies;
}
