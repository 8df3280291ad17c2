/* The quarantine's store. A body and its reason cannot change together, so the reason first gets "next": what
 * it is to become, with the digest of the body that it will then describe. */
#include "lib/base/digest.h"
#include "lib/config/document.h"
#include "lib/erase/kept_body.h"
#include "lib/erase/ledger.h"
#include "lib/erase/mention.h"
#include "lib/quarantine/index.h"
#include "lib/sink/files.h"
#include "lib/state/lock.h"

/* A reason follows its body at once. */
#define REASON_PATIENCE_MS (2 * SECOND_MS)

struct kept {
    const struct walk *walk;
    struct arena arena;
    const char *stem;
    bool is_noted;
};

static void kept_release(struct kept *kept)
{
    arena_release(&kept->arena);
}

static const char *key_of(struct kept *kept, const char *suffix)
{
    return arena_printf(&kept->arena, "%s%s", kept->stem, suffix);
}

/* *out is NULL if there is no such file, and an empty object if it is damaged. */
static bool read_beside(struct kept *kept, const char *suffix, json_t **out, struct error *err)
{
    SCOPED(buf_release) struct buf text = {0};
    *out = NULL;
    if (!store_read(kept->walk->store, key_of(kept, suffix), (struct byte_range){0}, &text, err))
        return err->kind == ERROR_NOT_FOUND;
    *out = document_keep(&kept->arena, json_loadb(buf_slice(&text).ptr, text.len, JSON_ALLOW_NUL, NULL));
    if (json_is_object(*out))
        return true;
    *out = document_keep(&kept->arena, json_object());
    return !message_mentions(kept->walk->job->subjects, buf_slice(&text)) ||
           fail(err, ERROR_INVALID, "its %s is damaged, and mentions a subject: delete that file", suffix);
}

static bool note_change(struct kept *kept, struct error *err)
{
    struct job *job = kept->walk->job;
    LOCKED(&job->mutex);
    kept->is_noted = kept->is_noted || ledger_note_reject(job->db, job->erasure, kept->stem, err);
    return kept->is_noted;
}

static bool replace(struct kept *kept, const char *suffix, struct slice content, struct error *err)
{
    struct put put = {key_of(kept, suffix), {content}, .replace = true};
    if (!note_change(kept, err))
        return false;
    if (!store_put(kept->walk->store, &put))
        *err = put.error;
    return put.result != PUT_FAILED;
}

static bool replace_document(struct kept *kept, const char *suffix, const json_t *document, struct error *err)
{
    SCOPED(buf_release) struct buf text = {0};
    document_write(&text, document);
    buf_add_char(&text, '\n');
    return buf_check(&text, err) && replace(kept, suffix, buf_slice(&text), err);
}

/* In the order of a purge. */
static bool remove_all(struct kept *kept, struct error *err)
{
    static const char *const suffixes[] = {BODY_SUFFIX, CLAIM_SUFFIX, REPLAYED_SUFFIX, REASON_SUFFIX};
    bool ok = note_change(kept, err);
    for (size_t i = 0; ok && i < COUNT_OF(suffixes); i++)
        ok = store_remove(kept->walk->store, key_of(kept, suffixes[i]), err);
    return ok;
}

/* With a new body, an unfinished replay goes on under the same id, and judges its records afresh. */
static bool mend_claim(struct kept *kept, const char *new_sha256, struct error *err)
{
    json_t *claim, *mark;
    if (!read_beside(kept, CLAIM_SUFFIX, &claim, err) ||
        (claim && !read_beside(kept, REPLAYED_SUFFIX, &mark, err)))
        return false;
    bool has_changed = mask_mentions(kept->walk->job->subjects, claim);
    if (json_object_size(claim) && new_sha256) {
        json_t *plan = json_object_get(claim, "plan");
        json_object_set_new(claim, "sha256", json_string(new_sha256));
        if (!mark && json_object_del(plan, "answer") == 0)
            json_object_set_new(plan, "refused", json_string(""));
        has_changed = true;
    }
    return !has_changed || replace_document(kept, CLAIM_SUFFIX, claim, err);
}

static bool shrink(struct kept *kept, json_t *reason, const struct body_verdict *verdict, struct error *err)
{
    struct slice body = buf_slice(&verdict->body);
    if (!json_object_size(reason))
        return replace(kept, BODY_SUFFIX, body, err);
    struct digest_hex hash = digest_to_hex(sha256(body));
    json_object_set_new(reason, "next",
                        json_pack("{s:s, s:O}", "sha256", hash.text, "reason", verdict->reason));
    return replace_document(kept, REASON_SUFFIX, reason, err) && replace(kept, BODY_SUFFIX, body, err) &&
           mend_claim(kept, hash.text, err) && replace_document(kept, REASON_SUFFIX, verdict->reason, err);
}

/* Finishes a change that was cut short after the body was replaced, and otherwise forgets it. */
static bool settle_next(struct kept *kept, json_t **reason, struct slice body, struct error *err)
{
    json_t *next = document_keep(&kept->arena, json_incref(json_object_get(*reason, "next")));
    if (!next)
        return true;
    const char *hash = document_string(next, "sha256");
    bool has_happened = strcmp(hash, digest_to_hex(sha256(body)).text) == 0;
    json_object_del(*reason, "next");
    if (has_happened)
        *reason = json_object_get(next, "reason");
    return kept->walk->job->only_counts || ((!has_happened || mend_claim(kept, hash, err)) &&
                                            replace_document(kept, REASON_SUFFIX, *reason, err));
}

static bool await_reason(struct kept *kept, const struct store_entry *body, json_t **out, struct error *err)
{
    bool is_new = body->modified_ms > clock_now_ms() - MINUTE_MS;
    int64_t deadline_ms = clock_steady_ms() + REASON_PATIENCE_MS;
    while (read_beside(kept, REASON_SUFFIX, out, err)) {
        if (*out || !is_new || !job_pause(kept->walk->job, deadline_ms)) {
            *out = *out ?: document_keep(&kept->arena, json_object());
            return true;
        }
    }
    return false;
}

static bool carry_out(struct kept *kept, json_t *reason, const struct body_verdict *verdict,
                      struct error *err)
{
    if (verdict->fate == BODY_SHRINKS)
        return shrink(kept, reason, verdict, err);
    if (verdict->fate != BODY_STAYS)
        return remove_all(kept, err);
    return mend_claim(kept, NULL, err) && (!mask_mentions(kept->walk->job->subjects, reason) ||
                                           replace_document(kept, REASON_SUFFIX, reason, err));
}

static bool erase_from_body(struct kept *kept, const struct store_entry *file, struct error *err)
{
    const struct walk *walk = kept->walk;
    SCOPED(buf_release) struct buf body = {0};
    SCOPED(body_verdict_release) struct body_verdict verdict = {0};
    json_t *reason;
    if (!await_reason(kept, file, &reason, err) ||
        !store_read(walk->store, file->key, (struct byte_range){0}, &body, err) ||
        !(buf_reserve(&body, 0) || buf_check(&body, err)))
        return false;
    if (json_object_get(reason, "format") &&
        !reject_check_format(&(struct reject_entry){.reason = reason}, err))
        return !mentions(walk->job->subjects, buf_slice(&body));
    if (!settle_next(kept, &reason, buf_slice(&body), err) ||
        !judge_kept_body(walk->job, walk->table, reason, buf_slice(&body), &verdict, err) ||
        (!walk->job->only_counts && !carry_out(kept, reason, &verdict, err)))
        return false;
    struct place place = walk->place;
    if (verdict.fate == BODY_GOES_UNREAD)
        place.kind = "unparsed rejects";
    job_found(walk->job, place, verdict.records, verdict.fate != BODY_STAYS);
    return true;
}

static bool visit_file(const struct walk *walk, const struct store_entry *file, struct error *err)
{
    SCOPED(kept_release) struct kept kept = {walk};
    struct slice key = slice_of(file->key);
    bool is_body = slice_ends_with(key, SLICE(BODY_SUFFIX));
    if (!is_body && (walk->job->only_counts || !slice_ends_with(key, SLICE(REASON_SUFFIX))))
        return true;
    key.len -= strlen(is_body ? BODY_SUFFIX : REASON_SUFFIX);
    kept.stem = arena_text(&kept.arena, key);
    if (is_body)
        return erase_from_body(&kept, file, err);
    /* A reason with no body is what is left of a deletion that was cut short. */
    struct store_entry body;
    return store_stat(walk->store, key_of(&kept, BODY_SUFFIX), &body, err) ||
           (err->kind == ERROR_NOT_FOUND && remove_all(&kept, err));
}

/* Keeps replays of the table out. */
struct turn {
    int lock;
    struct lease *lease;
};

static void turn_release(struct turn *turn)
{
    lease_release(&turn->lease);
    fd_release(&turn->lock);
}

static bool take_turn(struct job *job, const struct table *table, struct turn *turn, struct error *err)
{
    struct state *state = job->gateway->state;
    const char *name = arena_printf(&job->arena, "replay-%s", table->name);
    int64_t deadline_ms = clock_steady_ms() + job->erasure->timeout_ms;
    do {
        if (turn->lock < 0)
            turn->lock = lock_take(state->folder, name, err);
        if (turn->lock >= 0 && (!state->fleet || (turn->lease = lease_take(state, name, err))))
            return true;
    } while (err->kind == ERROR_CONFLICT && job_pause(job, deadline_ms));
    return false;
}

/* In every sink, since the quarantine may have been another before. */
void erase_rejects(struct job *job, const struct table *table)
{
    SCOPED(turn_release) struct turn turn = {-1};
    struct error err;
    job_step(job, "the rejects of %s", table->name);
    if (!job->only_counts && !take_turn(job, table, &turn, &err)) {
        job_failed(job, (struct place){table->name, "rejects", job->gateway->quarantine_sink->name}, &err);
        return;
    }
    for (size_t i = 0; i < job->gateway->sink_count; i++) {
        struct sink *sink = job->gateway->sinks[i];
        for (enum zone zone = ZONE_BAD_FILES; zone <= ZONE_BAD_RECORDS; zone++)
            if (job_searches(job, i, zone, table))
                walk_files(&(struct walk){job,
                                          {table->name, "rejects", sink->name},
                                          table,
                                          sink->store,
                                          files_table_folder(sink, zone, table->name, &job->arena),
                                          visit_file});
    }
}
