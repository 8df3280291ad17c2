/* A retry is safe because it runs under the first try's id and time: a file finds its name taken, and a
 * buffer learns from the keybook that its log has had the request. So the id must be durable before any
 * write. A lone buffer needs no such claim, since the receipt in its log is one. */
#include "lib/ingest/idempotency.h"

#include "lib/buffer/buffer.h"
#include "lib/ingest/answer.h"
#include "lib/record/body.h"
#include "lib/state/keybook.h"

/* A larger body would hold up the loop while it is hashed. */
enum { MOST_INLINE_BYTES = 32 << 10 };

struct idempotency {
    struct receipt_keeper keeper;
    struct gateway *gateway;
    struct keybook *keybook;
    pthread_mutex_t mutex;
    struct map in_flight; /* key digest to keyed run */
};

/* Lives in the request's arena. */
struct keyed_run {
    struct idempotency *keys;
    struct ingest *request;
    struct ingest run; /* the pipeline's copy of it, with our callbacks */
    enum idempotency_outcome *outcome;
    struct digest key, body;
    struct task task;
    struct keybook_job job;
    bool has_claimed, may_have_landed;
};

/* A receipt is this, then an answer that ends in a NUL. The answer is empty unless the log that has the
 * receipt is the table's only sink. */
struct receipt_head {
    struct digest key, body;
};

static bool read_receipt(const struct parcel *parcel, struct keybook_entry *out)
{
    struct receipt_head head;
    struct slice receipt = parcel->receipt;
    if (parcel->zone != ZONE_INCOMING || receipt.len <= sizeof head || receipt.ptr[receipt.len - 1] != '\0')
        return false;
    memcpy(&head, receipt.ptr, sizeof head);
    const char *answer = receipt.ptr + sizeof head;
    *out = (struct keybook_entry){head.key, head.body, parcel->origin.id, parcel->origin.time_ms,
                                  *answer ? answer : NULL};
    return true;
}

static bool has_lone_buffer(const struct ingest *ingest)
{
    return ingest->table->sink_count == 1 && ingest->table->sinks[0]->wrapped && !ingest->direct;
}

static struct slice write_receipt(const struct keyed_run *keyed)
{
    struct ingest_result promised = keyed->run.result;
    promised.verdict = INGEST_BUFFERED;
    const char *answer = has_lone_buffer(&keyed->run) ? answer_write(&promised, keyed->run.arena) : "";
    struct receipt_head head = {keyed->key, keyed->body};
    size_t answer_size = strlen(answer) + 1;
    char *receipt = arena_alloc(keyed->run.arena, sizeof head + answer_size);
    memcpy(receipt, &head, sizeof head);
    memcpy(receipt + sizeof head, answer, answer_size);
    return (struct slice){receipt, sizeof head + answer_size};
}

static struct idempotency *keys_of(struct receipt_keeper *keeper)
{
    return CONTAINER_OF(keeper, struct idempotency, keeper);
}

static void note_receipt(struct receipt_keeper *keeper, const char *sink, const struct parcel *parcel)
{
    struct keybook_entry entry;
    if (read_receipt(parcel, &entry)) {
        entry.held_by = sink;
        keybook_note(keys_of(keeper)->keybook, &entry);
    }
}

static bool receipt_was_noted(struct receipt_keeper *keeper, const char *sink, const struct parcel *parcel)
{
    struct idempotency *keys = keys_of(keeper);
    struct keybook_entry entry;
    if (!read_receipt(parcel, &entry))
        return false;
    LOCKED(&keys->mutex);
    const struct keyed_run *keyed = map_get(&keys->in_flight, digest_slice(&entry.key));
    return keyed && keybook_entry_is_held_by(&keyed->job.entry, sink);
}

static bool save_receipts(struct receipt_keeper *keeper, struct error *err)
{
    return keybook_save(keys_of(keeper)->keybook, err);
}

struct idempotency *idempotency_open(struct gateway *gateway, struct error *err)
{
    struct keybook *keybook =
        keybook_open(gateway->settings->state, gateway->settings->idempotency_ttl_ms, err);
    if (!keybook)
        return NULL;
    struct idempotency *keys = must_alloc(sizeof *keys);
    keys->keeper = (struct receipt_keeper){note_receipt, receipt_was_noted, save_receipts};
    keys->gateway = gateway;
    keys->keybook = keybook;
    for (size_t i = 0; i < gateway->sink_count; i++)
        if (gateway->sinks[i]->wrapped)
            buffer_keep_receipts(gateway->sinks[i], &keys->keeper);
    return keys;
}

void idempotency_close(struct idempotency *keys)
{
    if (!keys)
        return;
    /* A drain must not let go of a receipt that nobody keeps. */
    for (size_t i = 0; i < keys->gateway->sink_count; i++)
        if (keys->gateway->sinks[i]->wrapped)
            buffer_stop_draining(keys->gateway->sinks[i]);
    keybook_close(keys->keybook);
    map_release(&keys->in_flight);
    free(keys);
}

static bool enter(struct keyed_run *keyed)
{
    struct idempotency *keys = keyed->keys;
    LOCKED(&keys->mutex);
    return !map_get(&keys->in_flight, digest_slice(&keyed->key)) &&
           !map_put(&keys->in_flight, digest_slice(&keyed->key), keyed);
}

static void finish(struct keyed_run *keyed)
{
    {
        LOCKED(&keyed->keys->mutex);
        map_remove(&keyed->keys->in_flight, digest_slice(&keyed->key));
    }
    keyed->request->done(keyed->request);
}

/* Whether or not this commit worked, the result stands: a retry would find the claim, and store nothing. */
static void on_recorded(struct keybook_job *job)
{
    finish(CONTAINER_OF(job, struct keyed_run, job));
}

static void submit_job(struct keyed_run *keyed, enum keybook_action action, const char *answer,
                       void (*done)(struct keybook_job *job))
{
    const struct ingest *request = keyed->request;
    keyed->job = (struct keybook_job){
        .action = action,
        .entry = {keyed->key, keyed->body, request->origin.id, request->origin.time_ms, answer},
        .arena = request->arena,
        .done = done,
    };
    keybook_submit(keyed->keys->keybook, &keyed->job);
}

static void on_ingested(struct ingest *run)
{
    struct keyed_run *keyed = run->context;
    keyed->request->result = run->result;
    enum ingest_verdict verdict = run->result.verdict;
    bool succeeded = verdict == INGEST_STORED || verdict == INGEST_BUFFERED || verdict == INGEST_SPLIT;
    bool log_has_answer = has_lone_buffer(run) && run->result.accepted > 0;
    if (succeeded && !log_has_answer)
        submit_job(keyed, KEYBOOK_MERGE, answer_write(&run->result, run->arena), on_recorded);
    else if (!succeeded && keyed->has_claimed && !keyed->may_have_landed)
        submit_job(keyed, KEYBOOK_FORGET, NULL, on_recorded); /* the key is free for a corrected body */
    else
        finish(keyed);
}

static bool on_admit(struct ingest *run, size_t records, struct error *err)
{
    struct keyed_run *keyed = run->context;
    struct ingest *request = keyed->request;
    request->result = run->result;
    if (request->admit && !request->admit(request, records, err))
        return false;
    keyed->may_have_landed = true;
    run->receipt = write_receipt(keyed);
    return true;
}

static void run_pipeline(struct keyed_run *keyed)
{
    keyed->run = *keyed->request;
    keyed->run.admit = on_admit;
    keyed->run.done = on_ingested;
    keyed->run.context = keyed;
    ingest_start(&keyed->run);
}

static void on_looked_up(struct keybook_job *job)
{
    struct keyed_run *keyed = CONTAINER_OF(job, struct keyed_run, job);
    struct ingest *request = keyed->request;
    struct error *err = &request->result.error;
    if (!job->ok) {
        *err = job->error;
    } else if (!digest_equal(&job->entry.body, &keyed->body)) {
        *keyed->outcome = IDEMPOTENCY_KEY_REUSED;
        error_set(err, ERROR_INVALID, "this Idempotency-Key was already used with another body");
    } else {
        request->origin.id = job->entry.id;
        request->origin.time_ms = job->entry.time_ms;
        keyed->has_claimed = job->action == KEYBOOK_CLAIM && !job->found;
        if (!job->entry.answer) {
            run_pipeline(keyed);
            return;
        }
        if (answer_read(job->entry.answer, request->arena, &request->result, err))
            *keyed->outcome = IDEMPOTENCY_REPEATED;
    }
    finish(keyed);
}

static struct digest digest_within(const char *scope, struct slice bytes)
{
    EVP_MD_CTX *state = sha256_begin();
    sha256_add(state, slice_of(scope));
    sha256_add(state, bytes);
    return sha256_end(state);
}

/* Of the inflated body, since gzip stamps the time on its output and a retry may compress afresh. A body
 * that will not inflate is the pipeline's to refuse. */
static bool digest_body(const struct ingest *request, struct digest *out, struct error *err)
{
    SCOPED(buf_release) struct buf plain = {.lease = request->arena->lease};
    enum body_encoding encoding;
    struct error why = {0};
    bool inflated = body_encoding_parse(request->content_encoding, &encoding, &why) &&
                    encoding != ENCODING_NONE &&
                    body_inflate(request->body, encoding, (size_t)request->table->body_bytes, &plain, &why);
    *out = digest_within(arena_printf(request->arena, "%s/", request->version->name),
                         inflated ? buf_slice(&plain) : request->body);
    return buf_check(&plain, err);
}

static void look_up(struct task *task)
{
    struct keyed_run *keyed = CONTAINER_OF(task, struct keyed_run, task);
    struct ingest *request = keyed->request;
    /* Under "split", the rejects are a write of their own. */
    bool must_claim = !has_lone_buffer(request) || request->table->on_invalid == ON_INVALID_SPLIT;
    if (digest_body(request, &keyed->body, &request->result.error))
        submit_job(keyed, must_claim ? KEYBOOK_CLAIM : KEYBOOK_FIND, NULL, on_looked_up);
    else
        finish(keyed);
}

void idempotency_start(struct idempotency *keys, struct ingest *ingest, struct slice key,
                       enum idempotency_outcome *outcome)
{
    *outcome = IDEMPOTENCY_FRESH;
    ingest->result = (struct ingest_result){.verdict = INGEST_FAILED, .violations.arena = ingest->arena};
    const char *scope = arena_printf(ingest->arena, "%s/%s/", ingest->origin.client, ingest->table->name);
    struct keyed_run *keyed = arena_alloc(ingest->arena, sizeof *keyed);
    *keyed = (struct keyed_run){.keys = keys,
                                .request = ingest,
                                .outcome = outcome,
                                .key = digest_within(scope, key),
                                .task.run = look_up};
    if (!enter(keyed)) {
        error_set(&ingest->result.error, ERROR_CONFLICT,
                  "a request with this Idempotency-Key is still in flight");
        ingest->done(ingest);
    } else if (ingest->body.len <= MOST_INLINE_BYTES && !ingest->content_encoding) {
        look_up(&keyed->task);
    } else if (!pool_submit(keys->gateway->workers, &keyed->task)) {
        error_set(&ingest->result.error, ERROR_BUSY, "too many large bodies are waiting to be read");
        finish(keyed);
    }
}
