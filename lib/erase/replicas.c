/* Each replica has copies that only it can reach. The one who runs an erasure calls a round, and each does
 * its part and writes down what it found. A gateway on its own is a fleet of one. */
#include "lib/config/document.h"
#include "lib/erase/ledger.h"
#include "lib/gateway/roster.h"
#include "lib/state/lock.h"

/* A replica times its own waits, of which it may have several. */
enum { TIMEOUTS_A_ROUND = 5 };

#define ROUND_SPARE_MS MINUTE_MS

bool replica_do_duty(struct eraser *eraser, struct db *db, const struct erasure *erasure, struct error *err)
{
    struct state *state = eraser->gateway->state;
    struct uuid replica;
    json_auto_t *done = NULL;
    SCOPED(fd_release) int lock = lock_take(state->folder, "erasure-round", err);
    if (lock < 0)
        return err->kind == ERROR_CONFLICT;
    if (!state_replica_id(state, &replica, err) || !ledger_read_duty(db, erasure, replica.text, &done, err))
        return false;
    if (done)
        return true;
    struct erasure own = *erasure;
    SCOPED(job_release) struct job job = {0};
    if (!job_open(&job, eraser, &own, db, err))
        return false;
    if (ROUND_DRAINS(erasure->round)) {
        drain_buffers(&job);
    } else {
        erase_set_aside(&job);
        erase_spools(&job);
        erase_state(&job);
    }
    return job_advance(&job, 0, 0, err) && ledger_note_duty(db, erasure, replica.text, job.places, err);
}

static void adopt_places(struct job *job, const json_t *places, const char *replica)
{
    for (size_t i = 0; i < json_array_size(places); i++) {
        const json_t *row = json_array_get(places, i);
        const char *where = json_string_value(json_object_get(row, "where"));
        struct place place = {json_string_value(json_object_get(row, "table")), document_string(row, "place"),
                              where};
        if (replica)
            place.where = where ? arena_printf(&job->arena, "%s on %s", where, replica) : replica;
        job_found(job, place, (uint64_t)json_integer_value(json_object_get(row, "records")),
                  (uint64_t)json_integer_value(json_object_get(row, "files")));
        struct error err;
        error_set(&err, ERROR_UNAVAILABLE, "%s", document_string(row, "error"));
        if (err.message[0])
            job_failed(job, place, &err);
    }
}

/* As roster_list() has them, with this one among them, and marked as "own". */
static json_t *list_replicas(struct job *job, struct error *err)
{
    struct state *state = job->gateway->state;
    struct uuid own;
    json_auto_t *roster = state->fleet ? roster_list(state, err) : json_pack("{s:[]}", "replicas");
    if (!roster || !state_replica_id(state, &own, err))
        return NULL;
    json_t *replicas = json_object_get(roster, "replicas"), *replica;
    size_t index;
    json_array_foreach (replicas, index, replica)
        if (strcmp(document_string(replica, "id"), own.text) == 0 &&
            json_object_set_new(replica, "own", json_true()) == 0)
            return json_incref(replicas);
    json_array_append_new(replicas, json_pack("{s:s, s:b}", "id", own.text, "own", true));
    return json_incref(replicas);
}

/* Adds to `heard`, by id, each replica that has reported or never will. */
static bool gather(struct job *job, json_t *heard, bool is_late, bool *is_complete, struct error *err)
{
    json_auto_t *replicas = list_replicas(job, err);
    *is_complete = true;
    for (size_t i = 0; i < json_array_size(replicas); i++) {
        const json_t *replica = json_array_get(replicas, i);
        const char *id = document_string(replica, "id"),
                   *name = json_string_value(json_object_get(replica, "name"));
        json_auto_t *places = NULL;
        if (json_object_get(heard, id))
            continue;
        if (!ledger_read_duty(job->db, job->erasure, id, &places, err))
            return false;
        bool is_up = json_object_get(replica, "own") || strcmp(document_string(replica, "state"), "up") == 0;
        if (!places && is_up && !is_late) {
            *is_complete = false;
            continue;
        }
        json_object_set_new(heard, id, json_true());
        adopt_places(job, places, name);
        struct error silence;
        error_set(&silence, ERROR_UNAVAILABLE,
                  is_up
                      ? "it has not answered"
                      : "it is not up: start it, or delete its state folder and run `landfall fleet forget`");
        if (!places)
            job_failed(job, (struct place){NULL, "replica", name}, &silence);
    }
    return replicas != NULL;
}

void replicas_do_round(struct job *job, bool drains)
{
    struct erasure *erasure = job->erasure;
    erasure->round += ROUND_DRAINS(erasure->round + 1) == drains ? 1 : 2;
    job_step(job, drains ? "draining the buffers" : "the state folder");
    json_auto_t *heard = json_object();
    struct error err;
    bool ok = job_advance(job, 0, 0, &err) && ledger_save(job->db, job->lease, erasure, &err);
    int64_t deadline_ms = clock_steady_ms() + TIMEOUTS_A_ROUND * erasure->timeout_ms + ROUND_SPARE_MS;
    for (bool is_complete = false, is_late = false; ok && !is_complete;) {
        ok = replica_do_duty(job->eraser, job->db, erasure, &err) &&
             gather(job, heard, is_late, &is_complete, &err);
        is_late = ok && !is_complete && !job_pause(job, deadline_ms);
    }
    if (!ok && job_advance(job, 0, 0, &(struct error){0}))
        job_failed(job, (struct place){NULL, "replica"}, &err);
}
