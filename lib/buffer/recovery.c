#include "lib/buffer/recovery.h"

#include "lib/base/log.h"
#include "lib/buffer/aside.h"
#include "lib/buffer/checkpoint.h"
#include "lib/buffer/column_files.h"
#include "lib/buffer/segment.h"

/* So that memory does not grow with the backlog. */
enum { KEYS_A_SAVE = 4096 };

/* Cuts the segment to where its plan ends, and gives the offset before which all is delivered. */
static bool read_progress(const char *folder, struct segments *log, size_t index, uint64_t *delivered,
                          struct error *err)
{
    SCOPED(checkpoint_release) struct checkpoint checkpoint = {0};
    if (!checkpoint_load(folder, &log->items[index], index == 0, &checkpoint, err))
        return false;
    log->items[index].size = checkpoint.segment.size;
    *delivered = checkpoint_floor(&checkpoint, NULL);
    return true;
}

/* Keeps going if the keeper cannot save: it holds on to its notes, and the segment stays until it can. */
static bool read_through(const struct backlog_config *config, struct scanner *scanner, uint64_t delivered,
                         uint64_t *sound_end, struct error *err)
{
    struct key_keeper *keeper = config->keys;
    size_t noted = 0;
    for (struct find find; scanner_next(scanner, &find, err);) {
        if (find.kind == FOUND_END)
            return true;
        /* Now, and not when the drain gets here, so that a resend lands from the first moment. */
        if (find.kind == FOUND_DAMAGE && find.extent.end > delivered && !scanner->met_bad_block)
            aside_keep_damage(config, scanner, &find, err);
        if (find.kind != FOUND_ENTRY)
            continue;
        *sound_end = find.extent.end;
        if (find.extent.end > delivered)
            note_entry(config, &find.parcel, RECEIPT_BUFFERED, NULL);
        if (!keeper || !find.parcel.key_tag.len)
            continue;
        keeper->note(keeper, config->sink->name, &find.parcel);
        if (++noted % KEYS_A_SAVE == 0)
            keeper->save(keeper, err);
    }
    return false;
}

static bool recover_segment(const struct backlog_config *config, struct segment *segment, uint64_t delivered,
                            struct error *err)
{
    SCOPED(scanner_release) struct scanner scanner = SCANNER_CLOSED;
    if (!scanner_open(&scanner, config->folder, segment, err))
        return false;
    /* A killed process leaves writes in the page cache, and a retry may now be answered from them. */
    bool is_synced = scanner.fd < 0 || fdatasync(scanner.fd) == 0;
    if (!is_synced)
        log_event(LOG_ERROR, "buffer_sync_failed", LOG_TEXT("file", scanner.path),
                  LOG_TEXT("message", "a segment of a disk buffer cannot be synced"));
    scanner.salvages = true;
    uint64_t sound_end = 0;
    if (!read_through(config, &scanner, delivered, &sound_end, err))
        return false;
    if (is_synced && sound_end > segment->acknowledged) { /* a crash left it open */
        struct seal seal;
        seal_open(&seal, config->folder, segment);
        seal_close(&seal, segment->acknowledged = sound_end, false);
    }
    return true;
}

bool recover_log(const struct backlog_config *config, struct arena *arena, struct segments *out,
                 struct error *err)
{
    file_sweep_replacements(config->folder);
    if (!folder_make(config->folder, err) || !segments_list(config->folder, arena, out, err))
        return false;
    if (!out->count)
        column_files_clear(config->folder);
    for (size_t i = 0; i < out->count; i++) {
        uint64_t delivered;
        if (!read_progress(config->folder, out, i, &delivered, err) ||
            !recover_segment(config, &out->items[i], delivered, err))
            return false;
        if (config->keys)
            config->keys->save(config->keys, err);
    }
    return true;
}

bool measure_log(const char *folder, uint64_t last_segment, struct log_size *out, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct segments log;
    if (!segments_list(folder, &arena, &log, err))
        return false;
    *out = (struct log_size){0};
    for (size_t i = 0; i < log.count && log.items[i].number <= last_segment; i++) {
        uint64_t delivered;
        if (!read_progress(folder, &log, i, &delivered, err))
            return false;
        out->bytes += log.items[i].size - delivered;
        out->last_segment = log.items[i].number;
    }
    return true;
}

bool find_first_arrival(const char *folder, const char *table, int64_t *time_ms, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct segments log;
    if (!segments_list(folder, &arena, &log, err))
        return false;
    for (size_t i = 0; i < log.count; i++) {
        SCOPED(scanner_release) struct scanner scanner = SCANNER_CLOSED;
        if (!scanner_open(&scanner, folder, &log.items[i], err))
            return false;
        for (struct find find = {FOUND_ENTRY}; find.kind != FOUND_END;) {
            if (!scanner_next(&scanner, &find, err))
                return false;
            const struct parcel *entry = &find.parcel;
            if (find.kind == FOUND_ENTRY && entry->zone == ZONE_INCOMING &&
                strcmp(entry->table, table) == 0 && entry->origin.time_ms < *time_ms)
                *time_ms = entry->origin.time_ms;
        }
    }
    return true;
}
