/* A delivery's story, from its bytes to its reply. Each stage does its work and names the next. One that must
 * wait for a sink or the store of keys returns SUSPENDED, and the callback resumes the run.
 *
 * A second try, be it a retry under a key or a replay, is safe because the first made its plan durable before
 * it wrote anything: see plan.h. */
#include "lib/ingest/ingest.h"

#include <assert.h>

#include <stdatomic.h>
#include <sys/param.h>

#include "lib/base/clock.h"
#include "lib/base/trouble.h"
#include "lib/decode/unpack.h"
#include "lib/idempotency/idempotency.h"
#include "lib/ingest/answer.h"
#include "lib/ingest/preview.h"
#include "lib/ingest/validation.h"
#include "lib/quarantine/claim.h"
#include "lib/quarantine/index.h"
#include "lib/sink/files.h"

/* Reading this much takes about as long as handing it to another thread and back. */
enum { MAX_BYTES_ON_LOOP = 16 << 10 };

/* A small body can still be slow to validate. After this long it is begun again on a worker. */
enum { MAX_US_ON_LOOP = 1000 };

/* Kafka cannot tell a repeat, so for such a table another's claim is left alone until it is this old. */
#define CLAIM_LASTS_MS (10 * MINUTE_MS)

enum stage {
    DECODE,
    FIND_KEY,   /* with a key */
    RECALL,     /* likewise */
    READ_CLAIM, /* for a body that is in the quarantine */
    VALIDATE,
    PREPARE,
    ADMIT,
    AWAIT_ADMISSION,
    WRITE_CLAIM,
    SAVE_KEY,
    KEEP_REMAINDER, /* of a split */
    OPEN_RECEIPT,
    DELIVER,
    REVIEW,
    KEEP_FOR_SINKS, /* when only some sinks refused it */
    REFUSE,
    KEEP_BODY,
    NOTE_RECEIPT,
    SETTLE_CLAIM,
    SETTLE_KEY,
    REPLY,
    SUSPENDED,
};

/* What the present thread may be used for. Each allows those before it. */
enum thread_use { MAY_HAND_ON, MAY_COMPUTE, MAY_WAIT };

/* One of the table's sinks. Until it has the parcel, or has refused it, the outcome is OUTCOME_RETRY. */
struct target {
    struct sink *sink;
    struct destination *destination;
    struct parcel parcel;
    struct delivery delivery;
};

/* What only a delivery that may be tried again needs. */
struct memory {
    struct run *run;
    struct digest key, body;
    struct digest content; /* what a claim knows the body by */
    struct digest payload; /* what `content` was on a try before the table's `records` was set or mended */
    struct digest former;  /* likewise for `body` */
    bool id_was_used;      /* for other records, so these go by a key of their own, to the quarantine */
    struct key_store_job job;
    bool holds_key;
    const char *held_by; /* the buffers whose logs took an earlier try */
    bool has_entry;      /* the store of keys has the plan, or had an earlier try */
    bool is_refusal;     /* what it is told is about the body's reject, and leaves the key free */
    bool was_kept;       /* an earlier try may have made that reject */

    const char *stem; /* of the reject that this delivery settles, or NULL */
    bool has_claim;

    enum stage after_saving;
};

struct run {
    struct ingest *ingest;
    enum stage stage;
    enum thread_use thread_may;
    struct task task;
    struct latch *caller; /* under ingest_run(), which does every stage on its own thread */

    struct validation validation;
    bool is_unreadable;
    struct buf refusals; /* of struct refusal */
    size_t explained;    /* how many of the current sink's refusals have their text */
    bool validated_again;

    struct plan plan;
    struct memory *memory; /* NULL with neither a key nor a source */
    bool is_resumed;       /* the plan is an earlier try's */
    bool is_abandoned;     /* nothing of the plan was stored, so the next try starts afresh */
    bool is_final;         /* every record is in every sink or in the quarantine */

    struct receipt_waiter receipt;
    enum stage after_noting;

    struct target *targets;
    size_t target_count;
    atomic_size_t pending;
};

#define EACH_TARGET(target, run) \
    for (struct target *target = (run)->targets; target < (run)->targets + (run)->target_count; target++)

static void advance(struct run *run);

/* For callbacks, which run on other modules' threads. */
static void resume(struct run *run, enum stage stage)
{
    run->stage = stage;
    if (run->caller) {
        latch_set(run->caller);
        return;
    }
    run->thread_may = MAY_HAND_ON;
    advance(run);
}

static enum stage first_to_settle(const struct run *run)
{
    if (!run->memory || run->ingest->dry_run)
        return REPLY;
    return run->memory->has_claim || (run->memory->stem && run->is_final) ? SETTLE_CLAIM : SETTLE_KEY;
}

static bool gets_receipt(const struct run *run)
{
    return run->ingest->wants_receipt && !run->ingest->dry_run;
}

static enum stage conclude(struct run *run, enum ingest_verdict verdict)
{
    run->ingest->result.verdict = verdict;
    run->after_noting = first_to_settle(run);
    return gets_receipt(run) && verdict != INGEST_FAILED ? NOTE_RECEIPT : run->after_noting;
}

static enum stage give_up(struct run *run, const struct error *err)
{
    run->ingest->result.error = *err;
    run->is_final = false;
    return conclude(run, INGEST_FAILED);
}

static enum stage refuse_key(struct run *run)
{
    run->ingest->result.key_reused = true;
    error_set(&run->ingest->result.error, ERROR_INVALID, "an earlier try had another body");
    run->ingest->result.verdict = INGEST_FAILED;
    return REPLY;
}

static struct parcel parcel_of(const struct ingest *ingest, enum zone zone, struct slice content)
{
    return (struct parcel){
        .origin = ingest->origin,
        .zone = zone,
        .table = ingest->table->name,
        .version = ingest->version->name,
        .key_pointer = ingest->table->key,
        .schema = ingest->version->schema,
        .columns = zone == ZONE_INCOMING ? ingest->version->columns : NULL,
        .content.bytes = content,
        .replace = ingest->replace,
        .cancel = ingest->cancel,
    };
}

/* So that a later try writes the same name, whatever the layout is by then. */
static void pin_folder(const struct run *run, struct destination *destination, struct sink *sink,
                       enum zone zone)
{
    if (!run->memory || !sink->store || destination->folder)
        return;
    struct parcel parcel = parcel_of(run->ingest, zone, SLICE(""));
    destination->folder = files_folder(sink, &parcel, run->ingest->arena);
}

static void take_id(struct ingest *ingest, struct uuid id)
{
    ingest->origin.id = id;
    ingest->origin.time_ms = uuid_time_ms(&id);
}

static int64_t extra_memory_ms(const struct ingest *ingest)
{
    return ingest->sender ? ingest->sender->retries_for_ms : 0;
}

static enum stage submit_key_job(struct run *run, enum key_store_action action, struct key_store_entry entry,
                                 void (*done)(struct key_store_job *job))
{
    struct memory *memory = run->memory;
    entry.key = memory->key;
    entry.body = memory->body;
    entry.id = run->ingest->origin.id;
    entry.time_ms = run->ingest->origin.time_ms;
    entry.extra_ms = extra_memory_ms(run->ingest);
    memory->job =
        (struct key_store_job){.action = action, .entry = entry, .arena = run->ingest->arena, .done = done};
    if (action == KEY_STORE_FIND && !digest_equal(&memory->former, &memory->body))
        memory->job.other_body = &memory->former;
    idempotency_submit(run->ingest->keys, &memory->job);
    return SUSPENDED;
}

/* DECODE. A body that cannot be read is refused only later, as its key may have an answer. */

static enum stage decode(struct run *run)
{
    struct ingest *ingest = run->ingest;
    run->is_unreadable = !validation_decode(&run->validation, &ingest->result.error);
    if (run->is_unreadable && ingest->result.error.kind != ERROR_INVALID)
        return REPLY;
    const struct buf *events = &run->validation.events;
    if (events->len && ingest->spread) {
        ingest->spread(ingest, run->validation.received, (const struct sent_event *)(void *)events->ptr,
                       events->len / sizeof(struct sent_event));
        return SUSPENDED;
    }
    if (run->validation.delivery_id.len && ingest->keys && !ingest->dry_run) {
        /* With a prefix that no other key can have. */
        struct digest_hex id = digest_to_hex(sha256(run->validation.delivery_id));
        ingest->key = slice_of(arena_printf(ingest->arena, "\n\n%s", id.text));
    }
    if (!ingest->key.len && !ingest->source)
        return VALIDATE;
    run->memory = arena_alloc(ingest->arena, sizeof *run->memory);
    run->memory->run = run;
    run->memory->stem = ingest->source ? ingest->source->stem : NULL;
    struct error err;
    if (ingest->sender && !validation_digest(&run->validation, run->is_unreadable, &run->memory->content,
                                             &run->memory->payload, &err)) {
        ingest->result.error = err;
        return REPLY;
    }
    return ingest->key.len ? FIND_KEY : READ_CLAIM;
}

/* FIND_KEY, RECALL and READ_CLAIM: has this been tried before? */

static void on_key_found(struct key_store_job *job)
{
    struct run *run = CONTAINER_OF(job, struct memory, job)->run;
    if (!run->validation.patience_us) {
        resume(run, RECALL);
        return;
    }
    /* What a loop would have done itself is as quick here, and not worth another change of thread. */
    run->stage = RECALL;
    advance(run);
}

/* What must be the same on each try under one key. */
static struct slice substance(const struct run *run, const struct digest *content)
{
    /* Once inflated, since gzip stamps the time on its output and a retry may compress afresh. */
    if (!run->validation.delivery_id.len)
        return run->validation.received;
    return run->ingest->sender->records_may_change ? SLICE("") : digest_slice(content);
}

static struct digest_hex claimed_content(const struct run *run)
{
    return digest_to_hex(run->ingest->sender ? run->memory->content : sha256(run->validation.received));
}

static enum stage find_key(struct run *run)
{
    struct ingest *ingest = run->ingest;
    struct memory *memory = run->memory;
    const char *version = ingest->version->name;
    memory->former = memory->body = idempotency_body_digest(version, substance(run, &memory->content));
    if (run->validation.delivery_id.len)
        memory->former = idempotency_body_digest(version, substance(run, &memory->payload));
    struct slice key = slice_equal(ingest->key, KEY_OF_BODY) ? digest_slice(&memory->body) : ingest->key;
    memory->key = idempotency_key_digest(ingest->origin.client, ingest->table->name, key);
    /* The same body under other headers makes other records. */
    struct fields headers =
        slice_equal(ingest->key, KEY_OF_BODY) ? ingest->origin.headers : (struct fields){0};
    for (size_t i = 0; i < headers.count; i++)
        memory->key = hmac_sha256(digest_slice(&memory->key), slice_of(headers.items[i].value));
    if (memory->id_was_used)
        memory->key = hmac_sha256(digest_slice(&memory->key), digest_slice(&memory->body));
    memory->holds_key = idempotency_hold(ingest->keys, &memory->key, &ingest->result.error);
    if (!memory->holds_key)
        return REPLY;
    return idempotency_is_new(ingest->keys, &memory->key)
               ? VALIDATE
               : submit_key_job(run, KEY_STORE_FIND, (struct key_store_entry){0}, on_key_found);
}

static enum stage recall(struct run *run)
{
    struct ingest *ingest = run->ingest;
    struct ingest_result *result = &ingest->result;
    struct memory *memory = run->memory;
    const struct key_store_entry *entry = &memory->job.entry;
    if (!memory->job.ok)
        return give_up(run, &memory->job.error);
    if (!memory->job.found)
        return VALIDATE;
    if (digest_equal(&entry->body, &memory->former))
        memory->body = memory->former;
    if (!digest_equal(&entry->body, &memory->body)) {
        if (!ingest->sender || memory->id_was_used)
            return refuse_key(run);
        /* A sender cannot be asked for a new id, and only the operator can tell whether these are new. */
        idempotency_release(ingest->keys, &memory->key);
        memory->id_was_used = true;
        return FIND_KEY;
    }
    if (entry->answer || !entry->refused) {
        ingest->origin.id = entry->id;
        ingest->origin.time_ms = entry->time_ms;
    }
    if (entry->answer) {
        result->repeated = answer_read(entry->answer, ingest->arena, result, &result->error);
        return REPLY;
    }
    if (entry->plan && !plan_read(document_keep(ingest->arena, json_loads(entry->plan, 0, NULL)),
                                  ingest->arena, &run->plan, &result->error))
        return REPLY;
    memory->has_entry = !entry->refused;
    memory->held_by = entry->held_by;
    const struct destination *reject = &run->plan.reject;
    if (!reject->folder || reject->progress == PROGRESS_FAILED || !ingest->gateway->quarantine_sink->store)
        return VALIDATE;
    memory->stem = arena_printf(ingest->arena, "%s/%s", reject->folder, run->plan.reject_id.text);
    return READ_CLAIM;
}

static const char *owner_of(const struct run *run)
{
    const struct ingest *ingest = run->ingest;
    return ingest->source ? ingest->source->owner : "a retry";
}

static bool may_take_over(const struct run *run, const struct claim *claim)
{
    const struct table *table = run->ingest->table;
    bool all_named = true; /* a sink that can withdraw a parcel keeps it by name, and so only once */
    for (size_t i = 0; i < table->sink_count; i++)
        all_named = all_named && sink_direct(table->sinks[i])->driver->withdraw;
    return all_named || !claim->owner[0] || strcmp(claim->owner, owner_of(run)) == 0 ||
           clock_now_ms() > claim->claimed_ms + CLAIM_LASTS_MS;
}

static enum stage read_claim(struct run *run)
{
    struct ingest *ingest = run->ingest;
    struct ingest_result *result = &ingest->result;
    struct memory *memory = run->memory;
    struct claim claim;
    struct error err;
    if (!claim_read(ingest->gateway->quarantine_sink->store, memory->stem, ingest->arena, &claim, &err))
        return err.kind == ERROR_NOT_FOUND ? VALIDATE : give_up(run, &err);
    struct plan plan = {0};
    if (claim.plan && !plan_read(claim.plan, ingest->arena, &plan, &err))
        return give_up(run, &err);
    if (claim.is_finished) {
        take_id(ingest, claim.id);
        result->verdict = INGEST_STORED;
        if (plan.answer && !answer_read(plan.answer, ingest->arena, result, &err))
            return give_up(run, &err);
        result->repeated = run->is_final = true;
        run->after_noting = SETTLE_KEY;
        return gets_receipt(run) ? NOTE_RECEIPT : SETTLE_KEY;
    }
    if (strcmp(claim.sha256, claimed_content(run).text) != 0) {
        error_set(&err, ERROR_CONFLICT, "an unfinished replay used another body, which may have landed as %s",
                  claim.id.text);
        return give_up(run, &err);
    }
    if (!may_take_over(run, &claim)) {
        error_set(&err, ERROR_CONFLICT,
                  "someone else is replaying it; if that was interrupted, try again in ten minutes");
        return give_up(run, &err);
    }
    take_id(ingest, claim.id);
    plan.reject_id = run->plan.reject_id;
    plan.reject = run->plan.reject;
    run->plan = plan;
    memory->has_claim = true;
    return VALIDATE;
}

/* VALIDATE, which transforms the good records as it goes. */

static int compare_refusals(const void *left, const void *right)
{
    const struct refusal *a = left, *b = right;
    return (a->place > b->place) - (a->place < b->place);
}

static void describe_violations(struct run *run)
{
    struct ingest_result *result = &run->ingest->result;
    const struct violation *first = result->violations.items;
    size_t total = run->validation.good_count + run->validation.bad_count;
    if (result->violations.count)
        fail(&result->error, ERROR_INVALID, "record %zu%s%.*s: %s", first->record,
             first->pointer.len ? " at " : "", SLICE_ARG(first->pointer), first->message);
    else
        fail(&result->error, ERROR_INVALID, "there are no errors past those that were skipped");
    if (validation_splits(&run->validation))
        fail_within(&result->error, "%zu of %zu records were refused", run->validation.bad_count, total);
}

/* The same bytes can still be other records, under another Content-Type. Some may have been blocked since. */
static enum stage follow_first_judgement(struct run *run)
{
    struct ingest *ingest = run->ingest;
    struct ingest_result first;
    struct error err;
    if (!answer_read(run->plan.answer, ingest->arena, &first, &err))
        return give_up(run, &err);
    const struct validation *now = &run->validation;
    if (run->is_unreadable || now->good_count > first.accepted || now->bad_count > first.rejected ||
        now->good_count + now->bad_count + now->blocked_count !=
            first.accepted + first.rejected + first.blocked)
        return refuse_key(run);
    ingest->result.violations = first.violations;
    ingest->result.error = first.error;
    return PREPARE;
}

static enum stage hand_over(struct run *run, enum thread_use needed);

static int64_t first_arrival_ms(const struct run *run)
{
    const struct ingest *ingest = run->ingest;
    const struct uuid *reject = ingest->source ? &ingest->source->id : &run->plan.reject_id;
    return reject->text[0] ? MIN(ingest->origin.time_ms, uuid_time_ms(reject)) : ingest->origin.time_ms;
}

static enum stage validate(struct run *run)
{
    struct ingest *ingest = run->ingest;
    struct validation *validation = &run->validation;
    struct error *err = &ingest->result.error;
    /* A command's dry run lands nothing, and must work with no database. */
    if (ingest->table->subject && !validation->screen.is_open && !(ingest->dry_run && run->caller)) {
        struct error cause;
        bool may_wait = run->thread_may == MAY_WAIT;
        if (!screen_open(&validation->screen, ingest->gateway->blocklist, ingest->table,
                         first_arrival_ms(run), may_wait, &cause))
            return may_wait ? give_up(run, &cause) : hand_over(run, MAY_WAIT);
    }
    struct refusal *refusals = (struct refusal *)(void *)run->refusals.ptr;
    size_t count = run->refusals.len / sizeof *refusals;
    if (count)
        qsort(refusals, count, sizeof *refusals, compare_refusals);
    ingest->result.violations.skip = ingest->skipped_errors;
    if (!run->is_unreadable && !validate_records(validation, refusals, count, err)) {
        if (validation->gave_up) {
            run->thread_may = MAY_HAND_ON;
            return VALIDATE;
        }
        if (err->kind != ERROR_INVALID)
            return conclude(run, INGEST_FAILED);
        run->is_unreadable = true;
    }
    run->is_resumed = run->plan.answer != NULL;
    if (run->is_resumed)
        return follow_first_judgement(run);
    if (run->is_unreadable)
        return REFUSE;
    if (run->memory && run->memory->id_was_used) {
        fail(err, ERROR_INVALID,
             "this delivery's id came before with other records; replay these if they are new");
        run->ingest->result.violations.count = run->ingest->result.violations.record = 0;
        violations_add(&run->ingest->result.violations, SLICE(""), "delivery", "%s", err->message);
        return REFUSE;
    }
    if (validation->bad_count)
        describe_violations(run);
    return validation->bad_count && !(validation_splits(validation) && validation->good_count) ? REFUSE
                                                                                               : PREPARE;
}

/* PREPARE: each sink that lacks the records looks them over, and stores nothing yet. */

static void note_refusal(struct delivery *delivery, size_t record, struct slice pointer, const char *keyword,
                         const char *message)
{
    struct run *run = delivery->context;
    if (run->is_resumed) { /* other sinks may have these records, so it is too late to split them */
        fail(&delivery->error, ERROR_INVALID, "%s", message);
        delivery->outcome = OUTCOME_REFUSED;
        return;
    }
    struct refusal refusal = {record, SLICE(""), keyword, ""};
    if (run->explained++ < VIOLATIONS_LISTED) {
        refusal.pointer = (struct slice){arena_text(delivery->arena, pointer), pointer.len};
        refusal.message = arena_text(delivery->arena, slice_of(message));
    }
    buf_add(&run->refusals, (struct slice){(const char *)&refusal, sizeof refusal});
}

static void on_delivered(struct delivery *delivery)
{
    struct run *run = delivery->context;
    if (--run->pending == 0)
        resume(run, REVIEW);
}

static bool is_wanted_by(const struct ingest *ingest, const struct sink *sink)
{
    struct strings only = ingest->source ? ingest->source->sinks : (struct strings){0};
    for (size_t i = 0; i < only.count; i++)
        if (strcmp(only.items[i], sink->name) == 0)
            return true;
    return !only.count;
}

static void add_target(struct run *run, struct sink *sink)
{
    struct ingest *ingest = run->ingest;
    const struct memory *memory = run->memory;
    struct target *target = &run->targets[run->target_count++];
    struct destination *destination = plan_destination(&run->plan, sink->name, ingest->arena);
    /* Only a file's name tells a repeat to those who share a claim, or after a first try with no buffer. */
    bool is_repeat = ingest->direct || destination->folder || (memory && memory->stem);
    if (is_repeat)
        sink = sink_direct(sink);
    if (!sink->wrapped)
        pin_folder(run, destination, sink, ZONE_INCOMING);
    target->sink = sink;
    target->destination = destination;
    target->parcel = parcel_of(ingest, ZONE_INCOMING, run->validation.good);
    target->parcel.records = run->validation.good_count;
    target->parcel.folder = destination->folder;
    target->parcel.is_repeat = is_repeat;

    struct delivery *delivery = &target->delivery;
    *delivery = (struct delivery){.parcel = &target->parcel,
                                  .arena = ingest->arena,
                                  .done = on_delivered,
                                  .context = run,
                                  .may_wait = run->thread_may == MAY_WAIT,
                                  .refuse = note_refusal,
                                  .outcome = OUTCOME_RETRY};
    if (memory &&
        key_store_entry_is_held_by(&(struct key_store_entry){.held_by = memory->held_by}, sink->name)) {
        delivery->outcome = OUTCOME_BUFFERED;
    } else if (destination->progress == PROGRESS_STORED) {
        delivery->outcome = OUTCOME_ALREADY_THERE;
    } else if (destination->progress == PROGRESS_REFUSED) {
        delivery->outcome = OUTCOME_REFUSED;
        fail(&delivery->error, ERROR_INVALID, "sink %s refused an earlier try", sink->name);
    }
}

static enum stage fail_for_sink(struct run *run, const struct target *target)
{
    const struct error *why = &target->delivery.error;
    fail(&run->ingest->result.error, why->kind == ERROR_BUSY ? ERROR_BUSY : ERROR_UNAVAILABLE, "sink %s: %s",
         target->sink->name, why->message);
    return conclude(run, INGEST_FAILED);
}

static enum stage prepare(struct run *run)
{
    struct ingest *ingest = run->ingest;
    struct error *err = &ingest->result.error;
    run->target_count = run->refusals.len = 0;
    if (!run->validation.good_count)
        return ADMIT;
    for (size_t i = 0; i < ingest->table->sink_count; i++)
        if (is_wanted_by(ingest, ingest->table->sinks[i]))
            add_target(run, ingest->table->sinks[i]);
    if (ingest->source && run->target_count < ingest->source->sinks.count) {
        fail(err, ERROR_CONFIG,
             "it waits for a sink that the table no longer has: see \"sinks\" in its reason");
        return conclude(run, INGEST_FAILED);
    }
    EACH_TARGET(target, run)
    {
        const struct sink_driver *driver = target->sink->driver;
        if (!driver->prepare || target->delivery.outcome != OUTCOME_RETRY)
            continue;
        run->explained = 0;
        enum preparation preparation = driver->prepare(target->sink, &target->delivery);
        if (preparation == PREPARATION_MUST_WAIT)
            return hand_over(run, MAY_WAIT);
        if (preparation == PREPARATION_FAILED) {
            trouble_report(SINK_TROUBLE(target->sink->name, ingest->table->name), &target->delivery.error);
            return fail_for_sink(run, target);
        }
    }
    if (!buf_check(&run->refusals, err))
        return conclude(run, INGEST_FAILED);
    if (!run->refusals.len)
        return ADMIT;
    /* Records that a sink refuses are rare, so they are dealt with by validating the body once more. */
    if (!run->validated_again) {
        run->validated_again = true;
        return VALIDATE;
    }
    fail(err, ERROR_BUSY, "what a sink takes changed during this request");
    return conclude(run, INGEST_FAILED);
}

/* ADMIT, WRITE_CLAIM and SAVE_KEY: the last say, and then the plan is made durable. */

static enum stage save_plan(struct run *run, enum stage next)
{
    if (!run->memory)
        return next;
    run->memory->after_saving = next;
    return run->memory->stem ? WRITE_CLAIM : SAVE_KEY;
}

/* Its log takes the key and the answer in the same write as the records. */
static bool has_lone_buffer(const struct run *run)
{
    return run->target_count == 1 && run->targets[0].sink->wrapped;
}

static enum stage admit(struct run *run)
{
    struct ingest *ingest = run->ingest;
    struct ingest_result *result = &ingest->result;
    result->accepted = run->validation.good_count;
    result->rejected = run->validation.bad_count;
    result->bytes = run->validation.good.len;
    result->blocked = run->validation.blocked_count;
    run->is_final = !result->accepted && !result->rejected;
    struct error err;
    if (ingest->preview_rows && !preview_write(ingest, run->validation.good, &err))
        return give_up(run, &err);
    if (ingest->dry_run || run->is_final)
        return conclude(run, result->rejected ? INGEST_SPLIT : INGEST_STORED);
    enum admission admission =
        ingest->admit ? ingest->admit(ingest, result->accepted, run->stage == AWAIT_ADMISSION, &result->error)
                      : ADMITTED;
    if (admission == ADMISSION_MUST_WAIT)
        return AWAIT_ADMISSION;
    if (admission == ADMISSION_REFUSED)
        return conclude(run, INGEST_FAILED);
    if (!run->memory)
        return KEEP_REMAINDER;

    if (ingest->key.len) {
        struct ingest_result promised = *result;
        promised.verdict = INGEST_BUFFERED;
        struct slice key_tag = idempotency_key_tag(
            &(struct key_store_entry){run->memory->key, run->memory->body,
                                      .extra_ms = extra_memory_ms(ingest)},
            has_lone_buffer(run) ? answer_write(&promised, ingest->arena) : NULL, ingest->arena);
        EACH_TARGET(target, run)
        target->parcel.key_tag = key_tag;
    }
    if (has_lone_buffer(run) && !result->rejected)
        return DELIVER;
    if (result->rejected)
        pin_folder(run, &run->plan.remainder, ingest->gateway->quarantine_sink, ZONE_BAD_RECORDS);
    run->plan.answer = answer_write(result, ingest->arena);
    return save_plan(run, KEEP_REMAINDER);
}

static enum put_result put_claim(struct run *run, const char *owner, struct error *err)
{
    struct ingest *ingest = run->ingest;
    struct digest_hex hash = claimed_content(run);
    struct claim claim = {ingest->origin.id, hash.text, owner, clock_now_ms(),
                          plan_write(&run->plan, ingest->arena)};
    return claim_write(ingest->gateway->quarantine_sink->store, run->memory->stem, &claim,
                       run->memory->has_claim, err);
}

static enum stage write_claim(struct run *run)
{
    struct memory *memory = run->memory;
    struct error err;
    enum put_result put = put_claim(run, owner_of(run), &err);
    if (put == PUT_FAILED)
        return give_up(run, &err);
    if (put == PUT_EXISTED && !memory->has_claim) {
        run->refusals.len = 0;
        return READ_CLAIM;
    }
    memory->has_claim = true;
    return run->ingest->key.len ? SAVE_KEY : memory->after_saving;
}

static const char *plan_text(const struct run *run)
{
    char *text = must_have(json_dumps(plan_write(&run->plan, run->ingest->arena), JSON_COMPACT));
    arena_defer(run->ingest->arena, free, text);
    return text;
}

static void on_key_saved(struct key_store_job *job)
{
    struct memory *memory = CONTAINER_OF(job, struct memory, job);
    if (job->ok)
        memory->has_entry = true;
    resume(memory->run, job->ok ? memory->after_saving : give_up(memory->run, &job->error));
}

static enum stage save_key(struct run *run)
{
    struct key_store_entry entry = {.plan = plan_text(run), .refused = run->memory->is_refusal};
    return submit_key_job(run, KEY_STORE_MERGE, entry, on_key_saved);
}

/* KEEP_REMAINDER, before anything lands, since a 207 promises that the rest was kept. */

/* A reject that finds its way back to the run. */
struct run_reject {
    struct reject reject;
    struct run *run;
    struct destination *destination;
};

static struct reject *new_reject(struct run *run, enum zone zone, struct slice content,
                                 struct destination *destination, void (*done)(struct reject *))
{
    struct ingest *ingest = run->ingest;
    struct run_reject *made = arena_alloc(ingest->arena, sizeof *made);
    made->run = run;
    made->destination = destination;
    struct reject *reject = &made->reject;
    reject->parcel = parcel_of(ingest, zone, content);
    reject->parcel.folder = destination->folder;
    /* A pull's part is replayed under its own id, which is then taken in the quarantine. */
    if (ingest->source && strcmp(ingest->source->id.text, ingest->origin.id.text) == 0)
        reject->parcel.origin.id = uuid_derive(ingest->origin.time_ms, slice_of(ingest->origin.id.text));
    reject->content_type = "application/x-ndjson";
    reject->sender = ingest->sender ? ingest->sender->name : NULL;
    reject->detail = ingest->result.error.message;
    reject->violations = &ingest->result.violations;
    reject->arena = ingest->arena;
    reject->done = done;
    return reject;
}

/* A redelivery has the same records as the try that may be there, but need not have the same bytes. */
static void mark_as_repeat(const struct run *run, struct reject *reject)
{
    reject->is_repeat = true;
    reject->parcel.replace |= run->validation.delivery_id.len > 0;
}

static struct run *note_kept(struct reject *reject)
{
    struct run_reject *made = CONTAINER_OF(reject, struct run_reject, reject);
    struct ingest_result *result = &made->run->ingest->result;
    result->kept = reject->kept;
    result->over_cap = !reject->kept && reject->error.kind == ERROR_THROTTLED;
    if (reject->kept || !reject->is_repeat)
        made->destination->progress = reject->kept ? PROGRESS_STORED : PROGRESS_FAILED;
    return made->run;
}

static void on_remainder_kept(struct reject *reject)
{
    struct run *run = note_kept(reject);
    struct ingest_result *result = &run->ingest->result;
    if (!reject->kept) {
        run->is_abandoned = result->over_cap && !run->is_resumed;
        fail(&result->error, result->over_cap ? ERROR_BUSY : ERROR_UNAVAILABLE,
             "nothing landed, because the refused records could not be kept: %s", reject->error.message);
    }
    resume(run, reject->kept ? OPEN_RECEIPT : conclude(run, INGEST_FAILED));
}

static enum stage keep_remainder(struct run *run)
{
    struct ingest *ingest = run->ingest;
    struct destination *remainder = &run->plan.remainder;
    ingest->result.kept = remainder->progress == PROGRESS_STORED;
    if (!run->validation.bad_count || ingest->result.kept)
        return OPEN_RECEIPT;
    struct reject *reject =
        new_reject(run, ZONE_BAD_RECORDS, buf_slice(&run->validation.bad), remainder, on_remainder_kept);
    reject->is_split = true;
    reject->records = run->validation.records;
    if (run->is_resumed && remainder->progress == PROGRESS_UNKNOWN)
        mark_as_repeat(run, reject);
    if (ingest->source)
        reject->sinks = ingest->source->sinks;
    quarantine_keep(ingest->gateway->quarantine, reject);
    return SUSPENDED;
}

/* OPEN_RECEIPT and NOTE_RECEIPT. Both come before the answer is kept under a key, so that whoever is given
 * that answer again has a receipt too. */

static enum receipt_state state_in(const struct target *target)
{
    static const enum receipt_state states[] = {
        [OUTCOME_STORED] = RECEIPT_LANDED,     [OUTCOME_ALREADY_THERE] = RECEIPT_LANDED,
        [OUTCOME_BUFFERED] = RECEIPT_BUFFERED, [OUTCOME_REFUSED] = RECEIPT_REFUSED,
        [OUTCOME_RETRY] = RECEIPT_AWAITED,
    };
    return states[target->delivery.outcome];
}

static void on_noted(struct receipt_waiter *waiter)
{
    struct run *run = CONTAINER_OF(waiter, struct run, receipt);
    resume(run, run->after_noting);
}

static enum stage note_receipt(struct run *run)
{
    const struct ingest *ingest = run->ingest;
    const struct ingest_result *result = &ingest->result;
    bool is_refused = result->verdict == INGEST_UNREADABLE || result->verdict == INGEST_INVALID;
    /* A replay amends the receipt of the request that was refused, or leaves it as it is. */
    struct origin origin = ingest->origin;
    if (ingest->source && is_refused)
        return run->after_noting;
    if (ingest->source)
        origin.id = ingest->source->id;
    struct receipt_note notes[TABLE_MAX_SINKS + 1];
    struct receipt_note whole = {&origin, ingest->table->name,
                                 .state = is_refused ? RECEIPT_REFUSED : RECEIPT_LANDED,
                                 .accepted = result->accepted, .rejected = result->rejected};
    size_t count = 0;
    EACH_TARGET(target, run)
    {
        struct receipt_note *note = &notes[count++];
        *note = whole;
        note->sink = target->sink->name;
        note->state = state_in(target);
        note->file = note->state == RECEIPT_LANDED ? target->delivery.file : NULL;
    }
    if (!count || is_refused || ingest->source)
        notes[count++] = whole;
    /* Where the log has all that the note says, a restart makes the note again. */
    bool must_wait = !has_lone_buffer(run) || result->verdict != INGEST_BUFFERED;
    run->receipt.done = on_noted;
    receipts_note(ingest->gateway->receipts, notes, count, must_wait ? &run->receipt : NULL);
    return must_wait ? SUSPENDED : run->after_noting;
}

/* A buffer speaks only for itself, and must not be taken for the whole while another sink lacks the records.
 */
static enum stage open_receipt(struct run *run)
{
    bool has_buffer = false;
    EACH_TARGET(target, run)
    has_buffer |= target->sink->wrapped != NULL;
    run->after_noting = DELIVER;
    return gets_receipt(run) && has_buffer && run->target_count > 1 ? note_receipt(run) : DELIVER;
}

/* DELIVER, to all the sinks at once, and REVIEW what they said. */

static enum stage deliver(struct run *run)
{
    struct error err;
    if (run->ingest->key.len && !idempotency_check_hold(run->ingest->keys, &run->memory->key, &err))
        return give_up(run, &err);
    run->pending = 1; /* keeps the run here until every sink has had it */
    EACH_TARGET(target, run)
    {
        if (target->delivery.outcome != OUTCOME_RETRY)
            continue;
        run->pending++;
        target->sink->driver->submit(target->sink, &target->delivery);
    }
    return --run->pending ? SUSPENDED : REVIEW;
}

static const struct target *first_with(const struct run *run, enum outcome outcome)
{
    EACH_TARGET(target, run)
    if (target->delivery.outcome == outcome)
        return target;
    return NULL;
}

static enum stage review(struct run *run)
{
    struct ingest_result *result = &run->ingest->result;
    const struct target *failed = first_with(run, OUTCOME_RETRY), *refused = first_with(run, OUTCOME_REFUSED);
    bool is_buffered = first_with(run, OUTCOME_BUFFERED),
         is_anywhere = is_buffered || run->validation.bad_count;
    EACH_TARGET(target, run)
    if (target->delivery.outcome == OUTCOME_STORED || target->delivery.outcome == OUTCOME_ALREADY_THERE)
        target->destination->progress = PROGRESS_STORED;
    if (failed)
        return fail_for_sink(run, failed);
    if (!refused) {
        run->is_final = true;
        return conclude(run, run->validation.bad_count ? INGEST_SPLIT
                             : is_buffered             ? INGEST_BUFFERED
                                                       : INGEST_STORED);
    }

    const char *why = refused->delivery.error.message;
    fail(&result->error, ERROR_INVALID, "the destination will not take these records: %s", why);
    result->violations.record = 0;
    violations_add(&result->violations, SLICE(""), "sink", "%s", why);
    for (const struct destination *each = run->plan.sinks; each; each = each->next)
        result->partly_stored |= each->progress == PROGRESS_STORED;
    result->partly_stored |= is_anywhere;
    run->is_abandoned = !result->partly_stored;
    if (run->is_abandoned)
        return REFUSE;
    /* Once the quarantine may have the records for these sinks, no later try may send them there. */
    EACH_TARGET(target, run)
    if (target->delivery.outcome == OUTCOME_REFUSED)
        target->destination->progress = PROGRESS_REFUSED;
    pin_folder(run, &run->plan.remainder, run->ingest->gateway->quarantine_sink, ZONE_BAD_RECORDS);
    return save_plan(run, KEEP_FOR_SINKS);
}

/* KEEP_FOR_SINKS. The body as it was sent would repeat what is stored already, so this keeps the parcel. */

static void on_kept_for_sinks(struct reject *reject)
{
    struct run *run = note_kept(reject);
    run->is_final = reject->kept;
    resume(run, conclude(run, INGEST_INVALID));
}

static enum stage keep_for_sinks(struct run *run)
{
    struct ingest *ingest = run->ingest;
    struct ingest_result *result = &ingest->result;
    result->rejected += result->accepted;
    result->accepted = result->bytes = 0;
    if (run->target_count > 1)
        fail_within(&result->error, "they are kept for only the sinks that refused them");
    struct destination *beside = arena_alloc(ingest->arena, sizeof *beside);
    beside->folder = run->plan.remainder.folder;
    struct reject *reject =
        new_reject(run, ZONE_BAD_RECORDS, run->validation.good, beside, on_kept_for_sinks);
    struct origin *origin = &reject->parcel.origin;
    if (run->validation.bad_count) /* the remainder has the id */
        origin->id = uuid_derive(origin->time_ms, slice_of(origin->id.text));
    reject->sinks.items = arena_alloc(ingest->arena, run->target_count * sizeof *reject->sinks.items);
    EACH_TARGET(target, run)
    if (target->delivery.outcome == OUTCOME_REFUSED)
        reject->sinks.items[reject->sinks.count++] = target->sink->name;
    quarantine_keep(ingest->gateway->quarantine, reject);
    return SUSPENDED;
}

/* REFUSE and KEEP_BODY: nothing has landed. A key and body have one reject, however often they come. */

static enum zone zone_of_refusal(const struct run *run)
{
    return run->is_unreadable ? ZONE_BAD_FILES : ZONE_BAD_RECORDS;
}

static enum stage conclude_refusal(struct run *run)
{
    return conclude(run, run->is_unreadable ? INGEST_UNREADABLE : INGEST_INVALID);
}

static enum stage refuse(struct run *run)
{
    struct ingest *ingest = run->ingest;
    struct ingest_result *result = &ingest->result;
    result->accepted = result->bytes = 0;
    result->rejected = run->is_unreadable ? 0 : run->validation.good_count + run->validation.bad_count;
    if (run->is_unreadable)
        result->violations.count = 0;
    struct validation *validation = &run->validation;
    result->blocked = run->is_unreadable ? validation_names_blocked(validation) : validation->blocked_count;
    if (ingest->dry_run || ingest->source || (run->is_unreadable && result->blocked))
        return conclude_refusal(run);
    struct error err;
    if (result->blocked && !validation_gather_unblocked(validation, &err))
        return give_up(run, &err);
    if (!ingest->key.len)
        return KEEP_BODY;

    struct plan *plan = &run->plan;
    bool is_first = !plan->reject_id.text[0];
    *plan =
        (struct plan){.reject_id = is_first ? ingest->origin.id : plan->reject_id, .reject = plan->reject};
    take_id(ingest, plan->reject_id);
    pin_folder(run, &plan->reject, ingest->gateway->quarantine_sink, zone_of_refusal(run));
    run->memory->is_refusal = true;
    run->memory->was_kept = !is_first && plan->reject.progress != PROGRESS_FAILED;
    if (!run->memory->was_kept)
        plan->reject.progress = PROGRESS_UNKNOWN;
    run->memory->after_saving = KEEP_BODY;
    return SAVE_KEY;
}

static void on_body_kept(struct reject *reject)
{
    struct run *run = note_kept(reject);
    resume(run, conclude_refusal(run));
}

static enum stage keep_body(struct run *run)
{
    struct ingest *ingest = run->ingest;
    /* A topic cannot tell a repeat. A store can, and its reject may have been purged since, which is no
     * reason to keep a redelivery. */
    ingest->result.kept = run->plan.reject.progress == PROGRESS_STORED &&
                          (!run->plan.reject.folder || run->validation.delivery_id.len);
    if (ingest->result.kept)
        return conclude_refusal(run);
    struct reject *reject =
        new_reject(run, zone_of_refusal(run), run->validation.received, &run->plan.reject, on_body_kept);
    if (ingest->result.blocked) {
        reject->parcel.content.bytes = buf_slice(&run->validation.bad);
        reject->is_split = true;
        reject->records = run->validation.records;
    } else {
        reject->content_type = ingest->content_type;
        reject->content_encoding = ingest->content_encoding;
    }
    reject->is_keyed = ingest->key.len > 0;
    if (run->memory && run->memory->was_kept)
        mark_as_repeat(run, reject);
    quarantine_keep(ingest->gateway->quarantine, reject);
    return SUSPENDED;
}

/* SETTLE_CLAIM and SETTLE_KEY say how far it got. Where that cannot be written the result stands, since the
 * next try still finds the plan. Only a reject that is not marked as replayed is work left undone. */

static enum stage settle_claim(struct run *run)
{
    struct ingest *ingest = run->ingest;
    struct store *store = ingest->gateway->quarantine_sink->store;
    const char *stem = run->memory->stem;
    struct error err;
    if (run->is_final) {
        enum put_result mark = claim_finish(store, stem, &ingest->origin.id, &err);
        if (mark == PUT_FAILED)
            return give_up(run, &err);
        index_note_replayed(quarantine_index(ingest->gateway->quarantine, &err), stem);
        ingest->result.repeated = mark == PUT_EXISTED;
    } else if (run->is_abandoned) {
        claim_withdraw(store, stem, &err);
    } else if (run->plan.answer) {
        put_claim(run, "", &err);
    }
    return SETTLE_KEY;
}

static void on_key_settled(struct key_store_job *job)
{
    resume(CONTAINER_OF(job, struct memory, job)->run, REPLY);
}

static enum stage settle_key(struct run *run)
{
    struct ingest *ingest = run->ingest;
    const struct memory *memory = run->memory;
    bool log_has_answer = run->is_final && has_lone_buffer(run) && !memory->held_by;
    if (!ingest->key.len || log_has_answer || !(run->is_final || memory->has_entry))
        return REPLY;
    struct key_store_entry entry = {
        .answer = run->is_final ? answer_write(&ingest->result, ingest->arena) : NULL,
        .plan = plan_text(run),
        .refused = memory->is_refusal,
    };
    bool frees_key = run->is_abandoned && !memory->is_refusal;
    return submit_key_job(run, frees_key ? KEY_STORE_FORGET : KEY_STORE_MERGE, entry, on_key_settled);
}

static enum stage reply(struct run *run)
{
    struct ingest *ingest = run->ingest;
    if (ingest->result.verdict == INGEST_FAILED)
        ingest->result.accepted = ingest->result.rejected = ingest->result.blocked = ingest->result.bytes = 0;
    if (ingest->result.blocked && !ingest->result.repeated && !ingest->dry_run)
        screen_count(ingest->table->name, ingest->result.blocked);
    if (run->memory && run->memory->holds_key)
        idempotency_release(ingest->keys, &run->memory->key);
    if (run->caller)
        resume(run, SUSPENDED);
    else
        ingest->done(ingest);
    return SUSPENDED;
}

static const struct {
    enum stage (*run)(struct run *run);
    enum thread_use needs;
} stages[] = {
    [DECODE] = {decode, MAY_COMPUTE},
    [FIND_KEY] = {find_key, MAY_COMPUTE},
    [RECALL] = {recall, MAY_COMPUTE},
    [READ_CLAIM] = {read_claim, MAY_WAIT},
    [VALIDATE] = {validate, MAY_COMPUTE},
    [PREPARE] = {prepare, MAY_COMPUTE},
    [ADMIT] = {admit, MAY_COMPUTE},
    [AWAIT_ADMISSION] = {admit, MAY_WAIT},
    [WRITE_CLAIM] = {write_claim, MAY_WAIT},
    [SAVE_KEY] = {save_key},
    [KEEP_REMAINDER] = {keep_remainder},
    [OPEN_RECEIPT] = {open_receipt},
    [DELIVER] = {deliver},
    [REVIEW] = {review},
    [KEEP_FOR_SINKS] = {keep_for_sinks},
    [REFUSE] = {refuse},
    [KEEP_BODY] = {keep_body},
    [NOTE_RECEIPT] = {note_receipt},
    [SETTLE_CLAIM] = {settle_claim, MAY_WAIT},
    [SETTLE_KEY] = {settle_key},
    [REPLY] = {reply},
};

static void advance_in_pool(struct task *task)
{
    struct run *run = CONTAINER_OF(task, struct run, task);
    run->validation.patience_us = 0;
    run->validation.gave_up = false;
    advance(run);
}

/* Has a pool's thread do the present stage. */
static enum stage hand_over(struct run *run, enum thread_use needed)
{
    struct gateway *gateway = run->ingest->gateway;
    run->thread_may = needed;
    run->task.run = advance_in_pool;
    run->task.owner = run->ingest->arena->reservation ? run->ingest->arena->reservation->owner_held : NULL;
    if (pool_submit(needed == MAY_WAIT ? gateway->waiters : gateway->workers, &run->task))
        return SUSPENDED;
    run->thread_may = MAY_HAND_ON;
    run->is_final = false;
    run->ingest->result.verdict = INGEST_FAILED;
    fail(&run->ingest->result.error, ERROR_BUSY, "too many requests are waiting their turn");
    return REPLY;
}

/* Once a stage has returned SUSPENDED the run is another thread's, or gone. */
static void advance(struct run *run)
{
    for (enum stage stage = run->stage; stage != SUSPENDED;) {
        run->stage = stage;
        stage = run->thread_may >= stages[stage].needs ? stages[stage].run(run)
                                                       : hand_over(run, stages[stage].needs);
    }
}

static void release_run(void *object)
{
    struct run *run = object;
    validation_release(&run->validation);
    buf_release(&run->refusals);
}

static struct run *new_run(struct ingest *ingest, enum thread_use thread_may)
{
    assert(!(ingest->key.len && ingest->source));
    assert(!ingest->key.len || ingest->keys);
    struct run *run = arena_alloc(ingest->arena, sizeof *run);
    run->ingest = run->validation.ingest = ingest;
    run->thread_may = thread_may;
    run->validation.plan = &run->plan;
    run->refusals.reservation = ingest->arena->reservation;
    run->targets = arena_alloc(ingest->arena, ingest->table->sink_count * sizeof *run->targets);
    arena_defer(ingest->arena, release_run, run);
    ingest->result = (struct ingest_result){.verdict = INGEST_FAILED, .violations.arena = ingest->arena};
    return run;
}

void ingest_start(struct ingest *ingest)
{
    bool is_quick =
        ingest->body.len <= MAX_BYTES_ON_LOOP && !ingest->preview_rows &&
        !package_is_packed(&(struct package){ingest->body, ingest->content_type, ingest->content_encoding});
    struct run *run = new_run(ingest, is_quick ? MAY_COMPUTE : MAY_HAND_ON);
    run->validation.patience_us = MAX_US_ON_LOOP;
    advance(run);
}

void ingest_run(struct ingest *ingest)
{
    struct run *run = new_run(ingest, MAY_WAIT);
    while (run->stage != SUSPENDED) {
        struct latch resumed = {0};
        run->caller = &resumed;
        advance(run);
        latch_wait(&resumed);
        run->caller = NULL;
    }
}
