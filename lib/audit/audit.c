/* From an event to a durable entry. */
#include "lib/audit/private.h"

#include <limits.h>
#include <pwd.h>

#include "lib/base/clock.h"
#include "lib/base/log.h"
#include "lib/base/metrics.h"
#include "lib/config/document.h"
#include "lib/state/owner.h"

enum { RETRY_MS = 1000 };

#define AS_NAME(id, name) [AUDIT_##id] = (name),
const char *const audit_action_names[] = {AUDIT_ACTIONS(AS_NAME)};

// clang-format off
static struct metric failures_metric = {"landfall_audit_failures_total",
    "Tries to write the audit trail, or its copy, that failed.", METRIC_COUNTER, {"step"}};
// clang-format on

/* A caller whose action may go ahead only once its draft is durable. */
struct waiter {
    struct waiter *next;
    json_t *draft;
    bool is_done, is_durable;
    struct error *err;
};

static char user_name[LOGIN_NAME_MAX];

static void find_user_name(void)
{
    struct passwd entry, *found = NULL;
    char room[4096];
    getpwuid_r(getuid(), &entry, room, sizeof room, &found);
    if (found)
        snprintf(user_name, sizeof user_name, "%s", found->pw_name);
    else
        snprintf(user_name, sizeof user_name, "uid %u", getuid());
}

struct actor actor_of_process(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_user_name);
    return (struct actor){ACTOR_USER, user_name};
}

static json_t *new_draft(const struct audit *audit)
{
    int64_t now_ms = clock_now_ms();
    return json_pack("{ss ss so}", "id", uuid_new(now_ms).text, "time", time_format_ms(now_ms).text, "host",
                     document_text(audit->host));
}

static json_t *text_if_any(const char *text)
{
    return text && *text ? document_text(text) : NULL;
}

static json_t *draft_of(const struct audit *audit, const struct audit_event *event, const char *outcome,
                        json_t *details)
{
    static const char *const types[] = {
        [ACTOR_GATEWAY] = "gateway", [ACTOR_CLIENT] = "client", [ACTOR_USER] = "user", [ACTOR_LINK] = "link"};
    const struct actor *actor = &event->actor;
    json_t *draft = new_draft(audit);
    json_object_update_new(
        draft, json_pack("{so ss so* so* so? ss so ss so* so}", "actor",
                         document_text(actor->name ?: types[actor->type]), "actor_type", types[actor->type],
                         "key", text_if_any(actor->key), "sudo_user",
                         text_if_any(actor->type == ACTOR_USER ? getenv("SUDO_USER") : NULL), "address",
                         text_if_any(actor->address), "action", audit_action_names[event->action], "object",
                         document_text(event->object ?: ""), "outcome", outcome, "started",
                         text_if_any(event->id.text), "details", details ?: json_object()));
    return draft;
}

bool audit_connect(const struct audit *audit, struct db **db, struct error *err)
{
    static const char *const made[] = {"audit.db", "audit.db-journal", "fleet.json"};
    if (!owner_make_folder(audit->state->folder, err) || !state_reconnect(audit->state, &audit_db, db, err))
        return false;
    for (size_t i = 0; i < COUNT_OF(made); i++)
        owner_give(audit->state->folder, made[i]);
    return true;
}

/* Those that have waited in the state folder go first. */
static bool write_drafts(struct audit *audit, json_t *notes, const struct waiter *waiters, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    json_auto_t *drafts = json_array();
    struct strings paths = {0};
    if (!waiting_load(audit, drafts, &arena, &paths, err))
        return false;
    json_array_extend(drafts, notes);
    for (size_t end = json_array_size(drafts); waiters; waiters = waiters->next)
        json_array_insert(drafts, end, waiters->draft);
    if (!json_array_size(drafts))
        return true;
    if (!audit_connect(audit, &audit->db, err) || !chain_append(audit->db, drafts, err)) {
        db_release(&audit->db);
        return false;
    }
    for (size_t i = 0; i < paths.count; i++)
        unlink(paths.items[i]);
    return audit->has_written = true;
}

static void report(const char *step, bool ok, bool *is_failing, const struct error *err)
{
    series_add(metric_series(&failures_metric, LABELS(step)), !ok);
    if (!ok && !*is_failing) {
        SCOPED(heap_release)
        char *message = must_printf("cannot %s the audit trail for now: %s", step, err->message);
        log_event(LOG_WARNING, "audit_failed", LOG_TEXT("step", step), LOG_TEXT("message", message));
    }
    *is_failing = !ok;
}

/* Call it with db_mutex held. All who have queued meanwhile share one transaction, and one failure. */
static bool flush(struct audit *audit, struct error *err)
{
    pthread_mutex_lock(&audit->queue_mutex);
    json_auto_t *notes = audit->queue;
    struct waiter *waiters = audit->waiters;
    audit->queue = json_array();
    audit->waiters = NULL;
    pthread_mutex_unlock(&audit->queue_mutex);

    bool ok = write_drafts(audit, notes, waiters, err);
    if (audit->writer)
        report("write", ok, &audit->is_failing, err);
    for (struct waiter *waiter = waiters; waiter; waiter = waiter->next) {
        waiter->is_done = true;
        if (!(waiter->is_durable = ok))
            error_set(waiter->err, ERROR_UNAVAILABLE, "refused, since the audit trail cannot be written: %s",
                      err->message);
    }
    if (!ok && json_array_size(notes) && !waiting_save(audit, notes, &(struct error){0})) {
        LOCKED(&audit->queue_mutex);
        json_array_extend(notes, audit->queue);
        json_decref(audit->queue);
        audit->queue = json_incref(notes);
    }
    return ok;
}

bool audit_flush(struct audit *audit, struct error *err)
{
    LOCKED(&audit->db_mutex);
    return flush(audit, err);
}

static bool enter(struct audit *audit, json_t *draft, struct error *err)
{
    struct waiter waiter = {.draft = draft, .err = err};
    pthread_mutex_lock(&audit->queue_mutex);
    waiter.next = audit->waiters;
    audit->waiters = &waiter;
    pthread_mutex_unlock(&audit->queue_mutex);
    LOCKED(&audit->db_mutex);
    if (!waiter.is_done)
        flush(audit, &(struct error){0});
    json_decref(draft);
    return waiter.is_durable; // NOLINT(clang-analyzer-core.StackAddressEscape): flush() has unlinked it
}

static void enqueue(struct audit *audit, json_t *draft)
{
    LOCKED(&audit->queue_mutex);
    json_array_append_new(audit->queue, draft);
    if (audit->writer)
        ticker_poke(audit->writer);
}

bool audit_enter(struct audit *audit, const struct audit_event *event, json_t *details, struct error *err)
{
    return enter(audit, draft_of(audit, event, "ok", details), err);
}

bool audit_begin(struct audit *audit, struct audit_event *event, json_t *details, struct error *err)
{
    event->id = (struct uuid){0};
    json_t *draft = draft_of(audit, event, "started", details);
    uuid_parse(slice_of(document_string(draft, "id")), &event->id);
    return enter(audit, draft, err);
}

bool audit_end(struct audit *audit, const struct audit_event *event, bool succeeded, json_t *details)
{
    enqueue(audit, draft_of(audit, event, succeeded ? "ok" : "failed", details));
    audit_flush(audit, &(struct error){0});
    if (event->action == AUDIT_ERASURE_RUN && audit->copier) /* a restore learns of it from the copy */
        ticker_poke(audit->copier);
    return succeeded;
}

void audit_note(struct audit *audit, const struct audit_event *event, json_t *details)
{
    enqueue(audit, draft_of(audit, event, "ok", details));
}

void audit_note_files(struct audit *audit, const json_t *files, bool all)
{
    json_t *draft = new_draft(audit);
    json_object_update_new(draft, json_pack("{so sb}", "files", json_deep_copy(files), "all", all));
    enqueue(audit, draft);
}

struct audit *audit_open(struct state *state)
{
    struct audit *audit = must_alloc(sizeof *audit);
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    audit->state = state;
    audit->host = arena_text(&audit->arena, slice_of((state->fleet ? state->fleet->name : NULL) ?: host));
    audit->waiting_folder = arena_printf(&audit->arena, "%s/audit-waiting", state->folder);
    audit->queue = json_array();
    return audit;
}

struct audit *audit_open_like(const struct audit *model, struct state *state)
{
    struct audit *audit = audit_open(state);
    audit->store = model->store;
    audit->copy_folder = model->copy_folder;
    return audit;
}

static void write_in_background(void *audit)
{
    audit_flush(audit, &(struct error){0});
}

static void copy(void *context)
{
    struct audit *audit = context;
    struct error err;
    report("copy", copy_new_entries(audit, &err), &audit->copy_is_failing, &err);
}

void audit_start(struct audit *audit)
{
    metric_series(&failures_metric, LABELS("write"));
    metric_series(&failures_metric, LABELS("copy"));
    LOCKED(&audit->db_mutex);
    audit->writer = ticker_start("audit", RETRY_MS, write_in_background, audit);
    if (audit->store)
        audit->copier = ticker_start("audit-copy", audit->copy_every_ms, copy, audit);
}

/* They are on disk before the database is tried, which may take long enough for someone to end the process.
 * Alone, whoever next uses the trail enters them; a fleet may never look in this folder. */
static void leave_notes(struct audit *audit, bool was_serving)
{
    struct error err;
    if (!json_array_size(audit->queue))
        return;
    bool is_saved = waiting_save(audit, audit->queue, &err);
    if (is_saved)
        json_array_clear(audit->queue);
    if ((!is_saved || was_serving || audit->state->fleet) && !flush(audit, &err))
        report("write", false, &audit->is_failing, &err);
}

void audit_release(struct audit **reference)
{
    struct audit *audit = *reference;
    *reference = NULL;
    if (!audit)
        return;
    bool was_serving = audit->writer != NULL;
    ticker_stop(audit->copier);
    ticker_stop(audit->writer);
    audit->writer = NULL;
    leave_notes(audit, was_serving);
    /* What is down does not get to hold up the stop as well. */
    if (audit->store && !audit->is_failing && !audit->copy_is_failing &&
        (was_serving || (audit->has_written && !owner_is_another(audit->state->folder))))
        copy(audit);
    db_release(&audit->db);
    json_decref(audit->queue);
    arena_release(&audit->arena);
    free(audit);
}
