#include "lib/erase/order.h"

#include "lib/audit/audit.h"
#include "lib/base/digest.h"
#include "lib/config/document.h"
#include "lib/publish/publish.h"
#include "lib/record/spelling.h"
#include "lib/schema/decimal.h"
#include "lib/schema/shape.h"

static bool is_chosen(const struct erasure_order *order, const struct table *table)
{
    for (size_t i = 0; i < order->tables.count; i++)
        if (slice_equal_nocase(slice_of(order->tables.items[i]), slice_of(table->name)))
            return true;
    return !order->tables.count;
}

#define EACH_CHOSEN(table, order, catalog) \
    for (const struct table *table = (catalog)->tables; \
         table && table < (catalog)->tables + (catalog)->table_count; table++) \
        if (is_chosen(order, table))

static bool check_order(const struct erasure_order *order, const struct catalog *catalog, struct error *err)
{
    if (!order->value_count || order->value_count > ERASURE_MAX_VALUES)
        return fail(err, ERROR_INVALID, "give from 1 to %d values", ERASURE_MAX_VALUES);
    for (size_t i = 0; i < order->value_count; i++)
        if (!slice_trim(order->values[i]).len || order->values[i].len > SUBJECT_MAX_BYTES)
            return fail(err, ERROR_INVALID,
                        "value %zu must be a number, or a string of 1 to %d bytes that is not blank", i + 1,
                        SUBJECT_MAX_BYTES);
    for (size_t i = 0; i < order->tables.count; i++) {
        struct slice name = slice_of(order->tables.items[i]);
        const struct table *table = catalog_table(catalog, name);
        /* The name is not repeated, as it may be a value in the wrong place. */
        if (!table)
            return fail(err, ERROR_INVALID, "there is no such table%s", catalog_hint(catalog, name).text);
        if (!table->subject)
            return fail(err, ERROR_INVALID, "the table %s has no \"subject\" in its settings", table->name);
    }
    return true;
}

static void add_key(struct buf *keys, const struct hash_key *key)
{
    const struct slice *known = (const void *)keys->ptr;
    for (size_t i = 0; key && i < keys->len / sizeof *known; i++)
        if (slice_equal(known[i], key->secret))
            return;
    if (key)
        buf_add(keys, (struct slice){(const char *)&key->secret, sizeof key->secret});
}

/* Under every key that the tables have, since a rule may have hashed the subject before it was taken out. */
static void add_hashed(struct order_reading *out, const struct buf *keys, struct slice value,
                       struct arena *arena)
{
    const struct slice *secrets = (const void *)keys->ptr;
    for (size_t i = 0; i < keys->len / sizeof *secrets; i++)
        out->spellings[out->spelling_count++] =
            slice_of(arena_text(arena, slice_of(digest_to_hex(hmac_sha256(secrets[i], value)).text)));
}

enum { OTHER_SPELLINGS = 6 };

/* A transform hashes a number as it was spelled. These are the ways in which languages print a whole number
 * that they hold as a float or a decimal. */
static void add_other_spellings(struct order_reading *out, const struct buf *keys, struct slice number,
                                struct arena *arena)
{
    SCOPED(arena_release) struct arena scratch = {0};
    const char *plain = arena_text(&scratch, number), *digits = plain + (*plain == '-');
    int exponent = (int)strlen(digits) - 1;
    struct slice rest = slice_strip_end(slice_of(digits + 1), "0");
    const char *mantissa = arena_printf(&scratch, "%.*s%s%.*s", (int)(digits + 1 - plain), plain,
                                        rest.len ? "." : "", SLICE_ARG(rest));
    const char *const spellings[OTHER_SPELLINGS] = {
        arena_printf(&scratch, "%s.0", plain),
        arena_printf(&scratch, "%s.00", plain),
        arena_printf(&scratch, "%se%d", mantissa, exponent),
        arena_printf(&scratch, "%s%sE%d", mantissa, rest.len ? "" : ".0", exponent),
        arena_printf(&scratch, "%se+%02d", mantissa, exponent),
        arena_printf(&scratch, "%sE+%02d", mantissa, exponent),
    };
    for (size_t i = 0; i < OTHER_SPELLINGS; i++)
        add_hashed(out, keys, slice_of(spellings[i]), arena);
}

static void spell(const struct erasure_order *order, const struct buf *keys, struct arena *arena,
                  struct order_reading *out)
{
    const struct slice *end = order->values + order->value_count;
    size_t most = 1 + (1 + OTHER_SPELLINGS) * keys->len / sizeof(struct slice);
    out->spellings = arena_alloc(arena, order->value_count * most * sizeof *out->spellings);
    for (const struct slice *value = order->values; value < end; value++) {
        out->spellings[out->spelling_count++] = *value;
        add_hashed(out, keys, *value, arena);
    }
    out->usual_count = out->spelling_count;
    for (const struct slice *value = order->values; keys->len && value < end; value++)
        if (is_json_number(*value) && number_is_plain(*value))
            add_other_spellings(out, keys, *value, arena);
}

bool order_read(const struct erasure_order *order, const struct catalog *catalog, struct arena *arena,
                struct order_reading *out, struct error *err)
{
    if (!check_order(order, catalog, err))
        return false;
    *out = (struct order_reading){{arena_alloc(arena, (catalog->table_count + 1) * sizeof(char *))}};
    SCOPED(buf_release) struct buf keys = {0};
    EACH_CHOSEN (table, order, catalog) {
        const struct transform *transform = table->transform;
        if (!table->subject)
            continue;
        out->tables.items[out->tables.count++] = arena_text(arena, slice_of(table->name));
        add_key(&keys, transform ? transform->key : NULL);
        for (size_t i = 0; transform && i < transform->rule_count; i++)
            add_key(&keys, transform->rules[i].key);
    }
    spell(order, &keys, arena, out);
    return buf_check(&keys, err) &&
           (out->tables.count ||
            fail(err, ERROR_INVALID,
                 "no table says whom its records are about: give one a \"subject\", such as \"/user_id\""));
}

static void add_gap(json_t *gaps, const struct table *table, const char *where, const char *reason)
{
    json_array_append_new(gaps, json_pack("{s:s?, s:s?, s:s}", "table", table ? table->name : NULL, "where",
                                          where, "reason", reason));
}

/* A subject in "defaults" is for all tables, and some have no such field. */
static bool may_have_subject(const struct table *table)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct slice pointer = slice_of(table->subject), step, key;
    pointer_next_step(&pointer, &step);
    for (size_t i = 0; table->subject_is_inherited && i < table->version_count; i++) {
        struct shape *shape =
            table->versions[i].schema ? shape_of_schema(table->versions[i].schema, &arena) : NULL;
        for (size_t k = 0; (key = shape_declared_key(shape, k)).ptr; k++)
            if (pointer_step_is_key(step, key))
                return true;
    }
    return !table->subject_is_inherited;
}

static bool has_number(const struct erasure_order *order)
{
    for (size_t i = 0; i < order->value_count; i++)
        if (is_json_number(order->values[i]))
            return true;
    return false;
}

static void add_table_gaps(json_t *gaps, const struct erasure_order *order, const struct table *table)
{
    if (!table->subject) {
        add_gap(gaps, table, NULL, "it has no \"subject\"");
        return;
    }
    if (!may_have_subject(table))
        add_gap(gaps, table, NULL,
                "its schema does not declare the \"subject\" of the defaults, so its records may name people "
                "elsewhere");
    const struct transform *transform = table->transform;
    uint64_t rules = transform_rules_over(transform, slice_of(table->subject));
    size_t depth = 0;
    for (struct slice rest = slice_of(table->subject), step; pointer_next_step(&rest, &step);)
        depth++;
    for (; rules; rules &= rules - 1) {
        const struct transform_rule *rule = &transform->rules[__builtin_ctzll(rules)];
        if (rule->action == TRANSFORM_DROP || (rule->action == TRANSFORM_HASH && rule->length < depth))
            add_gap(gaps, table, NULL, "its transform takes the subject out of the records that land");
        else if (rule->action == TRANSFORM_HASH && rule->key->confirmed)
            add_gap(gaps, table, NULL,
                    "records that were hashed under an earlier hash_key: give that hash as a value");
        if (rule->action == TRANSFORM_HASH && rule->length == depth && has_number(order))
            add_gap(gaps, table, NULL,
                    "a number that was hashed in a rare spelling, such as 420e-1: give that as a string");
    }
    for (size_t i = 0; i < table->sink_count; i++)
        if (!table->sinks[i]->store)
            add_gap(gaps, table, table->sinks[i]->name,
                    strcmp(sink_type(table->sinks[i]), "pinot") == 0
                        ? "Pinot's segments must be purged there"
                        : "Kafka's messages must be deleted there");
}

/* Only the latest are looked at, and older ones are taken to hold some. */
static bool backups_may_hold_records(struct audit *audit)
{
    enum { LATEST = 1000 };
    struct audit_filter filter = {.action = audit_action_names[AUDIT_STATE_BACKUP], .newest_first = true};
    json_auto_t *page = audit_page(audit, &filter, LATEST, &(struct error){0});
    bool may_hold = !json_is_null(json_object_get(page, "next"));
    size_t i;
    json_t *entry;
    json_array_foreach (json_object_get(page, "entries"), i, entry)
        may_hold |=
            json_integer_value(json_object_get(json_object_get(entry, "details"), "record_bytes")) > 0;
    return may_hold;
}

static json_t *list_gaps(const struct erasure_order *order, const struct eraser *eraser,
                         const struct catalog *catalog)
{
    const struct gateway *gateway = eraser->gateway;
    json_t *gaps = json_array();
    EACH_CHOSEN (table, order, catalog)
        add_table_gaps(gaps, order, table);
    if (!gateway->quarantine_sink->store)
        add_gap(gaps, NULL, gateway->quarantine_sink->name, "Kafka's dead letters must be deleted there");
    for (size_t i = 0; i < gateway->sink_count; i++)
        if (gateway->sinks[i]->store && !gateway->sinks[i]->store->driver->measure)
            add_gap(gaps, NULL, gateway->sinks[i]->name,
                    "old versions and soft-deleted files, if the bucket keeps them, must be deleted there");
    if (publisher_portal(eraser->publisher))
        add_gap(gaps, NULL, "portal",
                "copies that the portal has made, and datasets that come from a SQL source");
    if (backups_may_hold_records(gateway->audit))
        add_gap(
            gaps, NULL, "backups",
            "those that hold records from a buffer must be deleted: `landfall audit --action state.backup "
            "--json` lists them");
    if (gateway->state->fleet)
        add_gap(gaps, NULL, "fleet",
                order->only_counts
                    ? "other replicas' buffers, set-aside folders and spools are erased from, but not counted"
                    : "PostgreSQL keeps changed rows until it vacuums, and in its write-ahead log");
    return gaps;
}

json_t *order_first_status(const struct erasure_order *order, const struct eraser *eraser,
                           const struct catalog *catalog, const struct order_reading *reading,
                           const struct uuid *id)
{
    json_t *tables = json_array();
    for (size_t i = 0; i < reading->tables.count; i++)
        json_array_append_new(tables, json_string(reading->tables.items[i]));
    return must_have(json_pack("{ss ss sb sb sI so so so sn s{sn si si} si s[] so}", "id", id->text, "state",
                               "queued", "dry_run", order->only_counts, "block", order->blocks, "subjects",
                               (json_int_t)order->value_count, "tables", tables, "actor",
                               document_text(order->actor.name), "created", document_time(uuid_time_ms(id)),
                               "finished", "progress", "step", "files", 0, "bytes", 0, "records", 0, "places",
                               "unreachable", list_gaps(order, eraser, catalog)));
}
