#include "lib/erase/sieve.h"

#include <fcntl.h>
#include <stdio.h>

#include "lib/erase/mention.h"
#include "lib/sink/landed.h"
#include "lib/store/local.h"
#include "lib/table/rows.h"

enum { MAX_BYTES_IN_MEMORY = 2 << 20, WRITE_BEHIND_BYTES = 8 << 20, RUN_BYTES = 256 << 10 };

static bool pass_on(struct consumer *rest, const char *start, const char *end, struct error *err)
{
    return !rest || start == end || rest->consume(rest, (struct slice){start, (size_t)(end - start)}, err);
}

bool sieve_lines(struct sieve *sieve, struct slice lines, struct consumer *rest, struct error *err)
{
    struct reader_options options = {ROW_MAX_JSON_DEPTH, .array_is_record = true, .by_lines = true};
    SCOPED(reader_release) struct reader *reader = reader_open(lines, &options);
    const char *unsent = lines.ptr, *unread = lines.ptr, *end = lines.ptr + lines.len;
    struct record record;
    struct error why;
    for (enum read_result result; (result = reader_next(reader, &record, &why)) != READ_END;) {
        if (result == READ_FAILED) {
            sieve->met_bad_line |= mentions(sieve->subjects, (struct slice){unread, (size_t)(end - unread)});
            break;
        }
        unread = record.source.ptr + record.source.len;
        if (result == READ_BAD_LINE) {
            sieve->met_bad_line |= mentions(sieve->subjects, record.source);
        } else if (sieve_catches(sieve, record.root)) {
            sieve->caught++;
            if (!pass_on(rest, unsent, record.source.ptr, err))
                return false;
            unsent = unread + (unread < end && *unread == '\r');
            unsent += unsent < end && *unsent == '\n';
        }
    }
    return pass_on(rest, unsent, end, err);
}

/* A file in the making. Past a size it goes to a file with no name, of which a crash leaves nothing. */
struct draft {
    struct consumer consumer;
    const char *folder;
    bool is_in_store; /* on whose disk it will be given its name, and not be copied */
    size_t unsynced;
    struct buf bytes;
    int fd;
    char path[32];
};

static void draft_release(struct draft *draft)
{
    buf_release(&draft->bytes);
    fd_release(&draft->fd);
}

static void open_nameless(struct draft *draft)
{
    SCOPED(heap_release) char *name = must_printf("%s/.draft-XXXXXX", draft->folder);
    draft->fd = open(draft->folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0666);
    if (draft->fd < 0 && (draft->fd = mkostemp(name, O_CLOEXEC)) >= 0) /* as on NFS */
        unlink(name);
    snprintf(draft->path, sizeof draft->path, "/proc/self/fd/%d", draft->fd);
}

static bool spill(struct draft *draft, struct slice piece, struct error *err)
{
    if (draft->fd < 0)
        open_nameless(draft);
    if (draft->fd < 0 || !fd_write(draft->fd, buf_slice(&draft->bytes)) || !fd_write(draft->fd, piece))
        return fail(err, ERROR_UNAVAILABLE, "cannot write under %s: %m", draft->folder);
    draft->unsynced += draft->bytes.len + piece.len;
    draft->bytes.len = 0;
    if (draft->is_in_store &&
        draft->unsynced >= WRITE_BEHIND_BYTES) { /* the disk works while more is sieved */
        sync_file_range(draft->fd, 0, 0, SYNC_FILE_RANGE_WRITE);
        draft->unsynced = 0;
    }
    return true;
}

static bool add_to_draft(struct consumer *consumer, struct slice piece, struct error *err)
{
    struct draft *draft = CONTAINER_OF(consumer, struct draft, consumer);
    if (draft->bytes.len + piece.len > (draft->fd < 0 ? MAX_BYTES_IN_MEMORY : RUN_BYTES / 2))
        return spill(draft, piece, err);
    buf_add(&draft->bytes, piece);
    return buf_check(&draft->bytes, err);
}

/* A loader may have taken the file away, and must not be given it again. */
static bool put_draft(struct draft *draft, struct store *store, const struct store_entry *file,
                      struct error *err)
{
    struct store_entry now;
    if ((draft->fd >= 0 && !spill(draft, SLICE(""), err)) || !store_stat(store, file->key, &now, err))
        return false;
    /* A cloud's listing and its answer about one file give the time to different precisions. */
    if (now.size != file->size || llabs(now.modified_ms - file->modified_ms) >= SECOND_MS)
        return fail(err, ERROR_CONFLICT, "it keeps being replaced");
    struct put put = {
        file->key, {buf_slice(&draft->bytes), draft->fd >= 0 ? draft->path : NULL}, .replace = true};
    if (!store_put(store, &put))
        *err = put.error;
    return put.result != PUT_FAILED;
}

/* JSON Lines. As a source of lines, it gives the file's without those that are caught. */
struct line_file {
    struct file_source source;
    struct consumer runs, *rest;
    struct sieve *sieve;
    const struct file_format *format;
    struct stored_file stored;
    bool stops_at_first;
    uint64_t offset, clean_bytes; /* the first pass found nobody in those */
};

static bool take_run(struct consumer *runs, struct slice run, struct error *err)
{
    struct line_file *file = CONTAINER_OF(runs, struct line_file, runs);
    file->offset += run.len;
    if (file->offset <= file->clean_bytes)
        return file->rest->consume(file->rest, run, err);
    if (!sieve_lines(file->sieve, run, file->rest, err))
        return false;
    if (!file->stops_at_first || !file->sieve->caught)
        return true;
    file->clean_bytes = file->offset - run.len;
    return fail(err, ERROR_CONFLICT, "stopped");
}

static bool copy_rest(struct file_source *source, struct consumer *to, struct error *err)
{
    struct line_file *file = CONTAINER_OF(source, struct line_file, source);
    file->rest = to;
    return file->format->read(&file->stored.source, &file->runs, err);
}

/* Most files have nobody, so the copying starts afresh only once someone is found. */
static bool sieve_line_file(struct sieve *sieve, const struct file_format *format, struct stored_file stored,
                            struct draft *draft, struct error *err)
{
    struct line_file file = {{copy_rest}, {take_run}, NULL, sieve, format, stored, draft != NULL};
    bool is_read = copy_rest(&file.source, NULL, err);
    if (!draft || !sieve->caught)
        return is_read;
    sieve->caught = file.offset = 0;
    file.stops_at_first = false;
    return format->write(&file.source, NULL, &draft->consumer, err);
}

/* Parquet. */

static bool read_range(void *context, uint64_t offset, size_t length, struct buf *out, struct error *err)
{
    struct file_source *file = context;
    return file->read_range(file, offset, length, out, err);
}

/* Those that can hold the subject. NULL if none can. */
static struct columns *columns_for_subject(const struct columns *all, struct slice pointer)
{
    SCOPED(heap_release) const char **names = must_realloc(NULL, all->root.child_count, sizeof *names);
    struct strings others = {names};
    struct slice step;
    pointer_next_step(&pointer, &step);
    for (const struct column *column = all->root.children;
         column < all->root.children + all->root.child_count; column++)
        if (column != all->rescued && column != all->raw && column != all->record &&
            !pointer_step_is_key(step, column->key))
            names[others.count++] = column->name;
    return others.count < all->root.child_count ? columns_without(all, others) : NULL;
}

struct row_search {
    struct consumer runs;
    struct sieve *sieve;
    uint64_t number;  /* of the next row */
    struct buf *rows; /* gets the number of each that is caught, as a uint64_t */
};

static bool note_rows(struct consumer *runs, struct slice lines, struct error *err)
{
    struct row_search *search = CONTAINER_OF(runs, struct row_search, runs);
    struct reader_options options = {ROW_MAX_JSON_DEPTH + 2, .array_is_record = true};
    SCOPED(reader_release) struct reader *reader = reader_open(lines, &options);
    struct record record;
    enum read_result result;
    for (; (result = reader_next(reader, &record, err)) == READ_RECORD; search->number++)
        if (sieve_catches(search->sieve, record.root))
            buf_add(search->rows, (struct slice){(const char *)&search->number, sizeof search->number});
    return result == READ_END && buf_check(search->rows, err);
}

static bool find_rows(struct sieve *sieve, struct parquet_source source, struct buf *rows, struct error *err)
{
    SCOPED(parquet_reader_release) struct parquet_reader *reader = parquet_reader_open(source, err);
    SCOPED(columns_release) struct columns *all = reader ? columns_of_file(reader, err) : NULL;
    SCOPED(columns_release) struct columns *columns = all ? columns_for_subject(all, sieve->pointer) : NULL;
    if (!columns || !parquet_reader_select(reader, &columns->fields, err))
        return all && !columns;
    struct row_search search = {{note_rows}, sieve, .rows = rows};
    return rows_to_lines(reader, columns, NULL, &search.runs, err);
}

static bool write_to_draft(void *draft, struct slice bytes, struct error *err)
{
    return add_to_draft(&((struct draft *)draft)->consumer, bytes, err);
}

static bool copy_other_rows(struct parquet_source source, const struct buf *rows, struct draft *draft,
                            struct error *err)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    LOCKED(&mutex); /* each copy holds two row groups in memory */
    SCOPED(parquet_reader_release) struct parquet_reader *reader = parquet_reader_open(source, err);
    if (!reader)
        return false;
    struct slice columns = parquet_reader_metadata(reader, COLUMNS_FOOTER_KEY);
    struct parquet_writer_options options = {
        write_to_draft, draft, {columns.ptr ? COLUMNS_FOOTER_KEY : NULL, columns}};
    SCOPED(parquet_writer_release)
    struct parquet_writer *writer = parquet_writer_new(parquet_reader_schema(reader), &options);
    const uint64_t *caught = (const void *)rows->ptr, *end = caught + rows->len / sizeof *caught;
    struct parquet_value *row;
    for (uint64_t number = 0; parquet_read_row(reader, &row, err); number++) {
        if (!row)
            return parquet_writer_finish(writer, err);
        if (caught < end && *caught == number)
            caught++;
        else if (!parquet_write_row(writer, row, err))
            break;
    }
    return false;
}

static bool sieve_parquet_file(struct sieve *sieve, struct stored_file stored, uint64_t size,
                               struct draft *draft, struct error *err)
{
    struct parquet_source source = {size, read_range, &stored.source};
    SCOPED(buf_release) struct buf rows = {0};
    if (!find_rows(sieve, source, &rows, err))
        return false;
    sieve->caught = rows.len / sizeof(uint64_t);
    return !draft || !sieve->caught || copy_other_rows(source, &rows, draft, err);
}

bool sieve_file(struct sieve *sieve, struct store *store, const struct store_entry *file,
                const char *scratch_folder, struct error *err)
{
    const struct file_format *format = file_format_of(file->key);
    struct stored_file stored = stored_file_at(store, file->key);
    bool is_local = store->driver == &local_driver;
    SCOPED(draft_release)
    struct draft own = {{add_to_draft}, is_local ? store->location : scratch_folder, is_local, .fd = -1};
    struct draft *draft = scratch_folder ? &own : NULL;
    sieve->caught = 0;
    bool is_read = format->is_typed ? sieve_parquet_file(sieve, stored, file->size, draft, err)
                                    : sieve_line_file(sieve, format, stored, draft, err);
    return is_read && (!draft || !sieve->caught || put_draft(draft, store, file, err));
}
