/* Reading the trail. */
#include "lib/audit/private.h"

#include "lib/base/typo.h"
#include "lib/config/document.h"

static bool check_action(const char *action, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct hint hint = {slice_of(action)};
    for (size_t i = 0; i < AUDIT_ACTION_COUNT; i++) {
        const char *name = audit_action_names[i];
        const char *kind = arena_text(&arena, (struct slice){name, strcspn(name, ".")});
        if (strcmp(action, name) == 0 || strcmp(action, kind) == 0)
            return true;
        typo_consider(&hint, name);
        typo_consider(&hint, kind);
    }
    return fail(err, ERROR_INVALID, "action must be one such as key.add, or a kind such as key%s", hint.text);
}

/* "<chain>.<seq>" */
static bool read_cursor(const struct audit_filter *filter, struct chain *out, struct error *err)
{
    struct slice seq = slice_of(filter->cursor), id;
    if (!slice_split(&seq, '.', &id)) {
        *out = (struct chain){{{filter->newest_first ? '~' : '\0'}}};
        return true;
    }
    return (uuid_parse(id, &out->id) && slice_to_int(seq, &out->seq)) ||
           fail(err, ERROR_INVALID, "cursor must be the \"next\" of an earlier page");
}

json_t *audit_page(struct audit *audit, const struct audit_filter *filter, size_t max, struct error *err)
{
    struct chain past;
    if ((filter->action && *filter->action && !check_action(filter->action, err)) ||
        !read_cursor(filter, &past, err))
        return NULL;
    audit_flush(audit, err); /* a trail that cannot be written can still be read */
    SCOPED(db_release) struct db *db = NULL;
    if (!audit_connect(audit, &db, err))
        return NULL;
    const char *order = filter->newest_first ? "DESC" : "ASC";
    SCOPED(heap_release)
    char *sql = must_printf(
        "SELECT chain, seq, line FROM audit_entries WHERE (chain, seq) %c (?1, ?2) AND time_ms >= ?3"
        " AND time_ms < ?4 AND ?5 IN ('', actor, sudo_user)"
        " AND (?6 = '' OR substr(action || '.', 1, length(?6) + 1) = ?6 || '.')"
        " AND (?7 = '' OR substr(object || '/', 1, length(?7) + 1) = ?7 || '/')"
        " ORDER BY chain %s, seq %s LIMIT ?8",
        filter->newest_first ? '<' : '>', order, order);
    SCOPED(db_rows_release)
    struct db_rows rows =
        db_query(db, sql,
                 DB_ARGS(DB_TEXT(past.id.text), DB_INT(past.seq), DB_INT(filter->since_ms),
                         DB_INT(filter->until_ms ?: INT64_MAX), DB_TEXT(filter->actor ?: ""),
                         DB_TEXT(filter->action ?: ""), DB_TEXT(filter->object ?: ""), DB_INT(max + 1)));
    json_auto_t *entries = json_array(), *last = NULL;
    while (json_array_size(entries) < max && db_next(&rows)) {
        json_t *entry = json_loads(db_text(&rows, 2), JSON_ALLOW_NUL, NULL);
        json_array_append_new(entries,
                              entry
                                  ?: json_pack("{so sI ss}", "chain", document_text(db_text(&rows, 0)), "seq",
                                               (json_int_t)db_int(&rows, 1), "outcome", "unreadable"));
        json_decref(last);
        last = json_sprintf("%s.%lld", db_text(&rows, 0), (long long)db_int(&rows, 1));
    }
    bool has_more = json_array_size(entries) == max && db_next(&rows);
    return db_rows_check(&rows, err)
               ? json_pack("{sO sO?}", "entries", entries, "next", has_more ? last : NULL)
               : NULL;
}
