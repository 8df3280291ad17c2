#include "lib/buffer/recovery.h"

#include "lib/buffer/checkpoint.h"
#include "lib/buffer/scanner.h"

/* So that memory does not grow with the backlog. */
enum { RECEIPTS_A_SAVE = 4096 };

/* Cuts the oldest segment to where its plan ends, as nothing past that was acknowledged. */
static bool list_log(const char *folder, struct arena *arena, struct segments *out, uint64_t *delivered,
                     struct error *err)
{
    *delivered = 0;
    if (!segments_list(folder, arena, out, err))
        return false;
    if (!out->count)
        return true;
    SCOPED(checkpoint_release) struct checkpoint checkpoint = {0};
    if (!checkpoint_load(folder, &out->items[0], &checkpoint, err))
        return false;
    out->items[0].size = checkpoint.segment.size;
    *delivered = checkpoint.delivered;
    return true;
}

static bool replay_receipts(const struct backlog_config *config, struct scanner *scanner, struct error *err)
{
    struct receipt_keeper *keeper = config->receipts;
    size_t noted = 0;
    for (struct find find; scanner_next(scanner, &find, err);) {
        if (find.kind == FOUND_END)
            return keeper->save(keeper, err);
        if (find.kind != FOUND_ENTRY || !find.parcel.receipt.len)
            continue;
        keeper->note(keeper, config->sink->name, &find.parcel);
        if (++noted % RECEIPTS_A_SAVE == 0 && !keeper->save(keeper, err))
            break;
    }
    return false;
}

static bool recover_segment(const struct backlog_config *config, const struct segment *segment,
                            struct error *err)
{
    SCOPED(scanner_release) struct scanner scanner = SCANNER_CLOSED;
    if (!scanner_open(&scanner, config->folder, segment, err))
        return false;
    /* A killed process leaves writes in the page cache, and a retry may now be answered from them. */
    if (fdatasync(scanner.fd) < 0)
        return fail(err, ERROR_UNAVAILABLE, "cannot sync %s: %m", scanner.path);
    return !config->receipts || replay_receipts(config, &scanner, err);
}

bool recover_log(const struct backlog_config *config, struct arena *arena, struct segments *out,
                 struct error *err)
{
    uint64_t delivered;
    if (!folder_make(config->folder, err) || !list_log(config->folder, arena, out, &delivered, err))
        return false;
    for (size_t i = 0; i < out->count; i++)
        if (!recover_segment(config, &out->items[i], err))
            return false;
    return true;
}

bool measure_log(const char *folder, int64_t begun_by_ms, uint64_t *bytes, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct segments segments;
    uint64_t delivered;
    if (!list_log(folder, &arena, &segments, &delivered, err))
        return false;
    *bytes = 0;
    for (size_t i = 0; i < segments.count; i++)
        if (uuid_time_ms(&segments.items[i].id) <= begun_by_ms)
            *bytes += segments.items[i].size - (i == 0 ? delivered : 0);
    return true;
}
