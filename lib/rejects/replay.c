/* The pipeline claims each reject, which is what lets it land only once. */
#include "lib/rejects/replay.h"

#include "lib/base/clock.h"
#include "lib/config/document.h"
#include "lib/idempotency/key_store.h"
#include "lib/ingest/answer.h"
#include "lib/ingest/kept.h"
#include "lib/ingest/plan.h"
#include "lib/quarantine/claim.h"
#include "lib/sink/files.h"
#include "lib/state/lease.h"
#include "lib/state/lock.h"

enum { MAX_RESULTS = 1000 };

enum replay_outcome { LANDED, STILL_INVALID, ALREADY_REPLAYED, FAILED, OUTCOME_COUNT };

static const char *const outcome_names[] = {"landed", "still_invalid", "already_replayed", "failed"};

struct batch {
    const struct replay *replay;
    struct store *store;
    const char *owner;   /* the same for all who share this one's lock or lease, and for no one else */
    struct lease *lease; /* in a fleet */
    size_t counts[OUTCOME_COUNT], records, rejected, blocked, done;
    json_t *results;
    int64_t last_landed_ms;
    struct key_store *key_store; /* opened on first use */
};

struct rerun {
    struct batch *batch;
    const struct reject_entry *entry;
    struct arena arena;
    struct buf body;
    struct replay_source source;
    struct ingest ingest;
};

static const char *reason_text(const struct reject_entry *entry, const char *field)
{
    return json_string_value(json_object_get(entry->reason, field));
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

static bool read_body(struct rerun *rerun, struct error *err)
{
    const char *key = arena_printf(&rerun->arena, "%s" BODY_SUFFIX, rerun->entry->stem);
    struct buf *body = &rerun->body;
    if (!store_read(rerun->batch->store, key, (struct byte_range){0}, body, err) ||
        !(buf_reserve(body, 0) || buf_check(body, err)))
        return false;
    json_int_t kept = json_integer_value(json_object_get(rerun->entry->reason, "bytes"));
    return (json_int_t)body->len == kept ||
           fail(err, ERROR_INVALID,
                "%s has %zu bytes, but %lld were kept: restore it, or name a corrected body with --file", key,
                body->len, kept);
}

/* Readers order files by their ids, which tell only the millisecond. */
static struct uuid next_id(const struct batch *batch)
{
    while (clock_now_ms() == batch->last_landed_ms)
        usleep(100);
    return uuid_new(clock_now_ms());
}

/* A pull's part does, so that pulling the bucket again replaces it. So does a body that release 0.1 kept
 * without saying which sinks had it: those find its name taken. */
static bool lands_under_own_id(const struct reject_entry *entry)
{
    return (slice_starts_with(slice_of(entry->client), SLICE("pull.")) &&
            !json_is_true(json_object_get(entry->reason, "split"))) ||
           slice_starts_with(slice_of(reason_text(entry, "detail")),
                             SLICE("the table's other sinks may have"));
}

static bool load(struct rerun *rerun, struct error *err)
{
    const struct replay *replay = rerun->batch->replay;
    const struct reject_entry *entry = rerun->entry;
    struct uuid id = lands_under_own_id(entry) ? entry->id : next_id(rerun->batch);
    struct replay_source *source = &rerun->source;
    struct ingest *ingest = &rerun->ingest;
    *source = (struct replay_source){
        .stem = entry->stem,
        .owner = rerun->batch->owner,
        .id = entry->id,
        .is_corrected = replay->corrected != NULL,
    };
    *ingest = (struct ingest){
        .gateway = replay->gateway,
        .table = replay->table,
        .origin = {id, uuid_time_ms(&id), entry->client},
        .arena = &rerun->arena,
        .dry_run = replay->dry_run,
        .skipped_errors = replay->skipped_errors,
        .direct = true,
        .cancel = replay->selection.cancel,
    };
    if (!ingest_as_kept(ingest, source, entry->reason, err))
        return false;
    if (replay->corrected && source->sinks.count && replay->table->transform)
        return fail(err, ERROR_INVALID,
                    "its records have been transformed, so no corrected body can stand in for them: mend "
                    "sink %s and replay them as they are",
                    source->sinks.items[0]);
    if (replay->corrected) {
        ingest->content_type = replay->corrected_type;
        ingest->content_encoding = replay->corrected_encoding;
    } else if (!read_body(rerun, err)) {
        return false;
    }
    ingest->body = buf_slice(replay->corrected ? replay->corrected : &rerun->body);
    ingest->wants_receipt =
        !source->is_split && !source->sinks.count; /* other rejects have ids of their own */
    ingest->version = choose_version(replay, entry, err);
    return ingest->version != NULL;
}

static struct key_store *key_store_of(struct batch *batch, struct error *err)
{
    const struct gateway *gateway = batch->replay->gateway;
    return batch->key_store =
               batch->key_store ?: key_store_open(gateway->state, gateway->settings->idempotency_ttl_ms, err);
}

static struct key_store_entry request_of(const struct rerun *rerun)
{
    const struct sender *sender = rerun->ingest.sender;
    return (struct key_store_entry){.id = rerun->entry->id,
                                    .time_ms = uuid_time_ms(&rerun->entry->id),
                                    .extra_ms = sender ? sender->retries_for_ms : 0};
}

/* In a fleet, what was refused may be a retry, whose first try has come back with its replica's log. The
 * pipeline is then left a finished claim. */
static bool yield_to_first_try(struct rerun *rerun, struct error *err)
{
    struct key_store *key_store = key_store_of(rerun->batch, err);
    struct key_store_job job = {KEY_STORE_FIND_LOGGED, request_of(rerun)};
    if (!key_store || !key_store_run(key_store, &job, err))
        return false;
    struct store *store = rerun->batch->store;
    const struct reject_entry *entry = rerun->entry;
    struct claim claim = {entry->id, "", "", clock_now_ms(), plan_write(&(struct plan){0}, &rerun->arena)};
    return !job.found || (claim_write(store, entry->stem, &claim, false, err) != PUT_FAILED &&
                          claim_finish(store, entry->stem, &entry->id, err) != PUT_FAILED);
}

/* The claim tells a sender's retry that the body has landed, but a purge takes the claim away. */
static void answer_its_key(struct rerun *rerun)
{
    struct key_store *key_store = key_store_of(rerun->batch, &(struct error){0});
    struct key_store_entry request = request_of(rerun);
    request.answer = answer_write(&rerun->ingest.result, &rerun->arena);
    if (key_store)
        key_store_note(key_store, KEY_STORE_REPLAYED, &request, NULL);
}

static enum replay_outcome replay_body(struct rerun *rerun, struct error *err)
{
    if (!reject_check_format(rerun->entry, err))
        return FAILED;
    if (rerun->entry->replayed)
        return ALREADY_REPLAYED;
    bool is_keyed =
        !rerun->batch->replay->dry_run && json_is_true(json_object_get(rerun->entry->reason, "keyed"));
    if (!load(rerun, err) || (is_keyed && rerun->batch->lease && !yield_to_first_try(rerun, err)))
        return FAILED;
    ingest_run(&rerun->ingest);
    const struct ingest_result *result = &rerun->ingest.result;
    *err = result->error;
    if (result->repeated)
        return ALREADY_REPLAYED;
    if (result->verdict == INGEST_FAILED || (result->partly_stored && !result->kept))
        return FAILED;
    if (result->verdict == INGEST_UNREADABLE || (result->verdict == INGEST_INVALID && !result->partly_stored))
        return STILL_INVALID;
    if (is_keyed)
        answer_its_key(rerun);
    if (!rerun->ingest.dry_run)
        rerun->batch->last_landed_ms = rerun->ingest.origin.time_ms;
    ingest_report(&rerun->ingest, VIA_REPLAY);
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
    if (outcome == FAILED || outcome == STILL_INVALID || (outcome == LANDED && result->rejected))
        json_object_set_new(described, "detail",
                            document_text(outcome == FAILED ? err->message : result->error.message));
    if (result->violations.count)
        json_object_set_new(described, "errors", violations_to_json(&result->violations));
    return described;
}

static bool replay_one(void *context, const struct reject_entry *entry, struct error *stopped)
{
    struct batch *batch = context;
    if (batch->lease && lease_is_lost(batch->lease))
        return fail(stopped, ERROR_UNAVAILABLE, "the replay has lost its lease: run it again for the rest");
    struct reservation reservation = {&batch->replay->gateway->budget};
    struct rerun rerun = {batch, entry, .arena.reservation = &reservation, .body.reservation = &reservation};
    struct error err;
    enum replay_outcome outcome = replay_body(&rerun, &err);
    batch->counts[outcome]++;
    batch->records += outcome == LANDED ? rerun.ingest.result.accepted : 0;
    batch->blocked += outcome == LANDED ? rerun.ingest.result.blocked : 0;
    batch->rejected += outcome == LANDED ? rerun.ingest.result.rejected : 0;
    if (json_array_size(batch->results) < MAX_RESULTS)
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
    struct state *state = replay->gateway->state;
    bool needs_lease = state->fleet && !replay->dry_run;
    SCOPED(lease_release) struct lease *lease = needs_lease ? lease_take(state, lock_name, err) : NULL;
    if (needs_lease && !lease)
        return NULL;
    struct audit *audit = replay->dry_run ? NULL : replay->gateway->audit;
    struct audit_event event = {replay->selection.actor, AUDIT_REJECTS_REPLAY, replay->table->name};
    if (audit && !audit_begin(audit, &event, selection_describe(&replay->selection), err))
        return NULL;
    json_auto_t *results = json_array();
    struct batch batch = {replay, replay->gateway->quarantine_sink->store, lease ? "the fleet" : owner.text,
                          lease, .results = results};
    bool finished = rejects_each(replay->gateway, &replay->selection, replay_one, &batch, err);
    key_store_close(batch.key_store);
    json_auto_t *summary = json_pack("{s:b, s:I, s:I}", "dry_run", replay->dry_run, "records",
                                     (json_int_t)batch.records, "rejected", (json_int_t)batch.rejected);
    for (size_t i = 0; i < OUTCOME_COUNT; i++)
        json_object_set_new(summary, outcome_names[i], json_integer((json_int_t)batch.counts[i]));
    if (audit) {
        json_t *details = json_copy(summary);
        json_object_del(details, "dry_run");
        json_object_set_new(details, "corrected", json_boolean(replay->corrected));
        audit_end(audit, &event, finished && !batch.counts[FAILED], details);
    }
    if (batch.blocked)
        json_object_set_new(summary, "blocked", json_integer((json_int_t)batch.blocked));
    json_object_set(summary, "results", results);
    return finished ? json_incref(summary) : NULL;
}
