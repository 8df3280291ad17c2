/* A replay lands nothing twice because it first writes a claim, put-if-absent, that fixes the id under which
 * the records will land. Whoever comes after uses the same id, and so finds the file there. */
#include "lib/jobs/replay.h"

#include "lib/base/clock.h"
#include "lib/base/digest.h"
#include "lib/config/document.h"
#include "lib/sink/files.h"
#include "lib/state/lock.h"

enum { CLAIM_FORMAT = 1, MOST_RESULTS = 1000 };

/* Kafka cannot tell a repeat, so for such a table a claim from elsewhere is left alone until it is this old.
 */
#define CLAIM_LASTS_MS (10 * MINUTE_MS)

enum replay_outcome { LANDED, STILL_INVALID, ALREADY_REPLAYED, FAILED, OUTCOME_COUNT };

static const char *const outcome_names[] = {"landed", "still_invalid", "already_replayed", "failed"};

struct batch {
    const struct replay *replay;
    struct store *store;
    const char *owner; /* the same for all who share this one's lock, and for no one else */
    size_t counts[OUTCOME_COUNT], records, rejected, done;
    json_t *results;
};

struct rerun {
    struct batch *batch;
    const struct reject_entry *entry;
    struct arena arena;
    struct buf body;
    struct ingest ingest;
};

static const char *reason_text(const struct reject_entry *entry, const char *field)
{
    return json_string_value(json_object_get(entry->reason, field));
}

static const char *key_beside(struct rerun *rerun, const char *suffix)
{
    return arena_printf(&rerun->arena, "%s%s", rerun->entry->stem, suffix);
}

static const struct table_version *choose_version(const struct replay *replay,
                                                  const struct reject_entry *entry, struct error *err)
{
    const struct table_version *version = table_version(
        replay->table, replay->version ? replay->version : reason_text(entry, "schema_version"), err);
    return version || replay->version || err->kind != ERROR_NOT_FOUND
               ? version
               : table_version(replay->table, NULL, err);
}

static bool load(struct rerun *rerun, struct error *err)
{
    const struct replay *replay = rerun->batch->replay;
    const struct buf *body = replay->corrected ? replay->corrected : &rerun->body;
    if (!replay->corrected && !(store_read(rerun->batch->store, key_beside(rerun, BODY_SUFFIX),
                                           (struct byte_range){0}, &rerun->body, err) &&
                                (buf_reserve(&rerun->body, 0) || buf_check(&rerun->body, err))))
        return false;
    int64_t now = clock_now_ms();
    rerun->ingest = (struct ingest){
        .gateway = replay->gateway,
        .table = replay->table,
        .version = choose_version(replay, rerun->entry, err),
        .origin = {uuid_new(now), now, rerun->entry->client},
        .body = buf_slice(body),
        .content_type =
            replay->corrected ? replay->corrected_type : reason_text(rerun->entry, "content_type"),
        .content_encoding =
            replay->corrected ? replay->corrected_encoding : reason_text(rerun->entry, "content_encoding"),
        .arena = &rerun->arena,
        .direct = true,
    };
    return rerun->ingest.version != NULL;
}

static bool lands_only_in_files(const struct table *table)
{
    for (size_t i = 0; i < table->sink_count; i++)
        if (!table->sinks[i]->store)
            return false;
    return true;
}

static bool adopt_claim(struct rerun *rerun, const char *key, const char *body_hash, struct error *err)
{
    SCOPED(buf_release) struct buf text = {0};
    if (!store_read(rerun->batch->store, key, (struct byte_range){0}, &text, err))
        return false;
    json_auto_t *claim = document_parse(buf_slice(&text), key, err);
    const char *id, *hash, *owner;
    json_int_t format, claimed_ms;
    if (json_unpack(claim, "{s:I, s:s, s:I, s:s, s:s}", "format", &format, "id", &id, "claimed_ms",
                    &claimed_ms, "sha256", &hash, "owner", &owner) != 0 ||
        format != CLAIM_FORMAT || !uuid_parse(slice_of(id), &rerun->ingest.origin.id))
        return fail(err, ERROR_INVALID, "%s is damaged, or from a later release", key);
    rerun->ingest.origin.time_ms = uuid_time_ms(&rerun->ingest.origin.id);
    if (strcmp(hash, body_hash) != 0)
        return fail(err, ERROR_CONFLICT,
                    "an unfinished replay used another body, which may have landed as %s", id);
    return strcmp(owner, rerun->batch->owner) == 0 || lands_only_in_files(rerun->ingest.table) ||
           clock_now_ms() > claimed_ms + CLAIM_LASTS_MS ||
           fail(err, ERROR_CONFLICT,
                "another replica is replaying it; if that was interrupted, try again in ten minutes");
}

static bool put_beside(struct rerun *rerun, const char *suffix, json_t *content, struct put *put,
                       struct error *err)
{
    SCOPED(buf_release) struct buf text = {0};
    document_write(&text, content);
    json_decref(content);
    *put = (struct put){.key = key_beside(rerun, suffix), .content.bytes = buf_slice(&text)};
    return store_put(rerun->batch->store, put) || fail(err, put->error.kind, "%s", put->error.message);
}

static bool claim(struct rerun *rerun, struct error *err)
{
    /* A pull's refused part lands under its own name, so that pulling the bucket again replaces it. */
    if (slice_starts_with(slice_of(rerun->entry->client), SLICE("pull.")) && !rerun->ingest.result.rejected &&
        !json_is_true(json_object_get(rerun->entry->reason, "split"))) {
        rerun->ingest.origin.id = rerun->entry->id;
        rerun->ingest.origin.time_ms = uuid_time_ms(&rerun->entry->id);
    }
    struct digest_hex hash = digest_to_hex(sha256(rerun->ingest.body));
    struct put put;
    return put_beside(rerun, CLAIM_SUFFIX,
                      json_pack("{s:i, s:s, s:I, s:s, s:s}", "format", CLAIM_FORMAT, "id",
                                rerun->ingest.origin.id.text, "claimed_ms", (json_int_t)clock_now_ms(),
                                "sha256", hash.text, "owner", rerun->batch->owner),
                      &put, err) &&
           (put.result == PUT_CREATED || adopt_claim(rerun, put.key, hash.text, err));
}

static enum replay_outcome run_pipeline(struct rerun *rerun, bool dry_run, struct error *err)
{
    rerun->ingest.dry_run = dry_run;
    ingest_run(&rerun->ingest);
    *err = rerun->ingest.result.error;
    switch (rerun->ingest.result.verdict) {
    case INGEST_FAILED:
        return FAILED;
    case INGEST_UNREADABLE:
    case INGEST_INVALID:
        return STILL_INVALID;
    default:
        return LANDED;
    }
}

static enum replay_outcome replay_body(struct rerun *rerun, struct error *err)
{
    const struct replay *replay = rerun->batch->replay;
    if (!load(rerun, err))
        return FAILED;
    enum replay_outcome outcome = run_pipeline(rerun, true, err);
    if (outcome != LANDED || replay->dry_run)
        return outcome;
    if (!claim(rerun, err))
        return FAILED;
    /* Only a split makes a new reject, of what is still wrong. */
    rerun->ingest.keep_nothing = !rerun->ingest.result.rejected;
    arena_release(&rerun->arena); /* or the trial's memory would count against the real run */
    outcome = run_pipeline(rerun, false, err);
    /* The only sink has refused it for good, so nothing has landed, and a corrected body may be tried. */
    if (outcome == STILL_INVALID && replay->table->sink_count == 1)
        store_remove(rerun->batch->store, key_beside(rerun, CLAIM_SUFFIX), err);
    if (outcome != LANDED)
        return outcome;

    struct put put;
    if (!put_beside(rerun, REPLAYED_SUFFIX,
                    json_pack("{s:i, s:s, s:s}", "format", CLAIM_FORMAT, "id", rerun->ingest.origin.id.text,
                              "time", time_format_ms(clock_now_ms()).text),
                    &put, err))
        return FAILED;
    index_note_replayed(quarantine_index(replay->gateway->quarantine, err), rerun->entry->stem);
    if (put.result == PUT_EXISTED)
        return ALREADY_REPLAYED;
    usage_record_ingest(replay->usage, &rerun->ingest, USAGE_REPLAY);
    return LANDED;
}

static json_t *describe(const struct rerun *rerun, enum replay_outcome outcome, const struct error *err)
{
    const struct ingest_result *result = &rerun->ingest.result;
    json_t *described =
        json_pack("{s:s, s:s, s:I}", "id", rerun->entry->id.text, "outcome", outcome_names[outcome],
                  "accepted", (json_int_t)(outcome == LANDED ? result->accepted : 0));
    if (outcome == LANDED && !rerun->ingest.dry_run)
        json_object_set_new(described, "landed_as", json_string(rerun->ingest.origin.id.text));
    if (outcome == FAILED || outcome == STILL_INVALID || result->rejected)
        json_object_set_new(described, "detail",
                            document_text(outcome == FAILED ? err->message : result->error.message));
    if (result->violations.count)
        json_object_set_new(described, "errors", violations_to_json(&result->violations));
    return described;
}

static bool replay_one(void *context, const struct reject_entry *entry, struct error *unused)
{
    (void)unused;
    struct batch *batch = context;
    struct lease lease = {&batch->replay->gateway->budget};
    struct rerun rerun = {batch, entry, .arena.lease = &lease, .body.lease = &lease};
    struct error err;
    enum replay_outcome outcome = entry->replayed ? ALREADY_REPLAYED : replay_body(&rerun, &err);
    batch->counts[outcome]++;
    batch->records += outcome == LANDED ? rerun.ingest.result.accepted : 0;
    batch->rejected += outcome == LANDED ? rerun.ingest.result.rejected : 0;
    if (json_array_size(batch->results) < MOST_RESULTS)
        json_array_append_new(batch->results, describe(&rerun, outcome, &err));
    arena_release(&rerun.arena);
    buf_release(&rerun.body);
    if (batch->replay->progress)
        batch->replay->progress(++batch->done);
    return true;
}

/* The lock's file holds a name for this state folder, made on first use. */
static bool read_owner(int lock, struct uuid *owner, struct error *err)
{
    *owner = uuid_new(clock_now_ms());
    char stored[UUID_LENGTH];
    return (fd_read_at(lock, stored, sizeof stored, 0) &&
            uuid_parse((struct slice){stored, sizeof stored}, owner)) ||
           fd_write(lock, slice_of(owner->text)) ||
           fail(err, ERROR_UNAVAILABLE, "cannot write the replay's lock: %m");
}

json_t *replay_run(const struct replay *replay, struct error *err)
{
    SCOPED(heap_release) char *lock_name = must_printf("replay-%s", replay->table->name);
    SCOPED(fd_release)
    int lock = replay->dry_run ? -1 : lock_take(replay->gateway->settings->state, lock_name, err);
    struct uuid owner = {0};
    if ((!replay->dry_run && (lock < 0 || !read_owner(lock, &owner, err))) ||
        (replay->version && !table_version(replay->table, replay->version, err)))
        return NULL;
    json_auto_t *results = json_array();
    struct batch batch = {replay, replay->gateway->quarantine_sink->store, owner.text, .results = results};
    if (!rejects_each(replay->gateway, &replay->selection, replay_one, &batch, err))
        return NULL;
    json_t *summary = json_pack("{s:b, s:I, s:I}", "dry_run", replay->dry_run, "records",
                                (json_int_t)batch.records, "rejected", (json_int_t)batch.rejected);
    for (size_t i = 0; i < OUTCOME_COUNT; i++)
        json_object_set_new(summary, outcome_names[i], json_integer((json_int_t)batch.counts[i]));
    json_object_set(summary, "results", results);
    return summary;
}
