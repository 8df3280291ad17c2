/* The spools of pulls. One is written again together with its manifest, since the source may no longer have
 * the other rows. A crash between the two leaves a spool that fails its checksums, and is fetched afresh. */
#include <fcntl.h>
#include <stdio.h>

#include "lib/base/digest.h"
#include "lib/erase/job.h"
#include "lib/erase/mention.h"
#include "lib/pull/ledger.h"
#include "lib/pull/pull.h"
#include "lib/state/lock.h"

struct spool {
    struct job *job;
    const char *path;
    const struct pull_job *pull;
    struct pull_ledger *ledger;
    struct bucket bucket;
    struct sieve sieve;
    int lock;
};

static void spool_release(struct spool *spool)
{
    lease_release(&spool->bucket.lease);
    bucket_release(&spool->bucket);
    pull_ledger_release(&spool->ledger);
    fd_release(&spool->lock);
}

/* With `out` of -1 it only counts. ERROR_INVALID if the file is not what the manifest says. */
static bool sieve_parts(struct spool *spool, int out, struct error *err)
{
    struct bucket *bucket = &spool->bucket;
    SCOPED(fd_release) int in = open(spool->path, O_RDONLY | O_CLOEXEC);
    SCOPED(buf_release) struct buf text = {0};
    SCOPED(buf_release) struct buf rest = {0};
    struct collector collector = collector_for(&rest);
    if (!pull_ledger_load(spool->ledger, bucket, err))
        return false;
    if (bucket->state != BUCKET_SPOOLED)
        return fail(err, ERROR_INVALID, "no bucket needs it");
    spool->sieve.caught = 0;
    uint64_t offset = 0;
    for (struct part *part = bucket->parts; part < bucket->parts + bucket->part_count; part++, rest.len = 0) {
        if (!buf_reserve(&text, part->bytes))
            return buf_check(&text, err);
        struct slice lines = {text.ptr, part->bytes};
        if (!fd_read_at(in, text.ptr, lines.len, offset) || crc32_of(0, lines) != part->checksum)
            return fail(err, ERROR_INVALID, "it is damaged");
        offset += lines.len;
        if (!sieve_lines(&spool->sieve, lines, out < 0 ? NULL : &collector.consumer, err))
            return false;
        if (out < 0)
            continue;
        if (!rest.len) /* a part keeps its number, and must be JSON */
            buf_add_text(&rest, "[]\n");
        if (!fd_write(out, buf_slice(&rest)))
            return fail(err, ERROR_UNAVAILABLE, "cannot write beside %s: %m", spool->path);
        *part = (struct part){rest.len, crc32_of(0, buf_slice(&rest))};
    }
    return true;
}

static bool rewrite(struct spool *spool, struct error *err)
{
    struct arena *arena = &spool->job->arena;
    const char *folder = path_parent(arena, spool->path), *draft = path_join(arena, folder, ".replace-spool");
    SCOPED(fd_release) int out = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (out < 0)
        return fail(err, ERROR_UNAVAILABLE, "cannot write %s: %m", draft);
    if (!sieve_parts(spool, out, err) ||
        ((fdatasync(out) < 0 || rename(draft, spool->path) < 0) &&
         !fail(err, ERROR_UNAVAILABLE, "cannot replace %s: %m", spool->path))) {
        unlink(draft);
        return false;
    }
    spool->bucket.has_new_manifest = true;
    return folder_sync(folder, err) && pull_ledger_save(spool->ledger, &spool->bucket, err);
}

static bool take_turn(struct spool *spool, struct error *err)
{
    struct job *job = spool->job;
    struct state *state = job->gateway->state;
    if (spool->lock < 0)
        spool->lock =
            lock_take(state->folder, arena_printf(&job->arena, "pull-%s", spool->pull->first_name), err);
    return spool->lock >= 0 &&
           (!state->fleet ||
            (spool->bucket.lease = pull_ledger_lease(spool->ledger, spool->bucket.span, err)));
}

static bool erase_from_spool(struct spool *spool, struct error *err)
{
    struct job *job = spool->job;
    if (!(spool->ledger = pull_ledger_open(job->gateway->state, spool->pull, err)))
        return false;
    bool is_sound = sieve_parts(spool, -1, err);
    if (is_sound ? job->only_counts || !spool->sieve.caught : job->only_counts || err->kind != ERROR_INVALID)
        return is_sound;
    /* A run that has the job delivers the spool and deletes it, or else gives up. */
    spool->sieve.caught = 0;
    int64_t deadline_ms = clock_steady_ms() + job->erasure->timeout_ms;
    while (!take_turn(spool, err)) {
        if (access(spool->path, F_OK) != 0)
            return true;
        if (err->kind != ERROR_CONFLICT || !job_pause(job, deadline_ms))
            return false;
    }
    return rewrite(spool, err);
}

void erase_spools(struct job *job)
{
    struct strings files = job_state_files(job, "spool/*/*.json");
    for (size_t i = 0; i < files.count; i++) {
        const char *path = files.items[i], *name = strrchr(path, '/') + 1;
        const char *job_name = strrchr(path_parent(&job->arena, path), '/') + 1;
        SCOPED(spool_release)
        struct spool spool = {job, path, pulls_job_first_named(job->eraser->pulls, job_name), .lock = -1};
        if (!spool.pull) {
            erase_leftover(job, path, mentions);
            continue;
        }
        const struct table *table = job_table(job, slice_of(spool.pull->table));
        if (!table)
            continue;
        struct place place = {table->name, "spool", spool.pull->name};
        int64_t start_ms = strtoll(name, NULL, 10);
        spool.bucket.span = (struct span){start_ms, start_ms + spool.pull->bucket_ms};
        spool.sieve = job_sieve(job, table);
        struct error err;
        if (erase_from_spool(&spool, &err))
            job_found(job, place, spool.sieve.caught, spool.sieve.caught > 0);
        else if (err.kind == ERROR_INVALID)
            erase_leftover(job, path, mentions);
        else
            job_failed(job, place, &err);
    }
}
