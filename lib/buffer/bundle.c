#include "lib/buffer/bundle.h"

#include <errno.h>
#include <fcntl.h>

#include "lib/base/clock.h"
#include "lib/base/digest.h"
#include "lib/config/document.h"
#include "lib/sink/delta.h"
#include "lib/sink/files.h"
#include "lib/sink/landed.h"
#include "lib/table/format.h"

enum { MAX_BYTES_IN_MEMORY = 512 << 10, WRITE_BYTES = 64 << 10, SPARSE_SHARE = 16 };

/* All that a layout or a typed file can tell entries apart by. The plan lists routes and not folders, so that
 * it still holds if the layout is changed before a restart. False for an entry that needs a file of its own.
 */
static bool route_of(const struct parcel *parcel, struct buf *route)
{
    const char *parts[] = {parcel->table, parcel->version, parcel->origin.client};
    route->len = 0;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        buf_add_text(route, parts[i]);
        buf_add_char(route, '/');
    }
    buf_add_int(route, parcel->origin.time_ms / HOUR_MS);
    if (parcel->columns_id)
        buf_printf(route, "/%s", parcel->columns_id);
    return parcel->zone == ZONE_INCOMING && !parcel->replace;
}

/* A plan that is made while keyed entries must wait gives them routes and files of their own. */
static bool has_keyed_route(const struct map *by_route, const struct parcel *parcel, struct buf *route,
                            bool is_wanted)
{
    if (!parcel->key_tag.len)
        return false;
    size_t plain = route->len;
    buf_add_text(route, " keyed");
    if (is_wanted || map_get(by_route, buf_slice(route)))
        return true;
    route->len = plain;
    return false;
}

/* One attempt's view of the segment: where the content of each file lies. */
struct survey {
    struct flush *flush;
    struct arena arena;
    struct map by_route, by_place; /* to bundles */
    struct bundle *first, *last;
    const char *client; /* of the latest entry */
    size_t count;
};

/* What a receipt needs of an entry. */
struct sender {
    struct uuid_bytes id;
    const char *client;
    size_t records;
};

struct bundle {
    struct planned_file file;
    struct parcel first; /* only what route_of() reads of its first entry */
    struct buf extents;
    struct buf senders; /* of struct sender, one for each extent */
    uint64_t bytes;
    bool must_wait;
    struct bundle *next;
};

static void survey_release(struct survey *survey)
{
    for (struct bundle *bundle = survey->first; bundle; bundle = bundle->next) {
        buf_release(&bundle->extents);
        buf_release(&bundle->senders);
    }
    map_release(&survey->by_route);
    map_release(&survey->by_place);
    arena_release(&survey->arena);
}

static struct bundle *add_bundle(struct survey *survey, struct planned_file file)
{
    struct bundle *bundle = arena_alloc(&survey->arena, sizeof *bundle);
    bundle->file = file;
    *(survey->last ? &survey->last->next : &survey->first) = bundle;
    survey->count++;
    return survey->last = bundle;
}

static void map_routes(struct map *map, const json_t *routes, void *value)
{
    for (size_t i = 0; i < json_array_size(routes); i++)
        map_put(map, slice_of(json_string_value(json_array_get(routes, i))), value);
}

/* A file is named for the time of its first entry, and the rest of the name follows from the segment and the
 * place. */
static struct planned_file plan_file(struct flush *flush, const char *folder, const char *place,
                                     int64_t time_ms)
{
    struct arena *arena = &flush->checkpoint.arena;
    const char *seed = arena_printf(arena, "%s %s", flush->checkpoint.segment.id.text, place);
    return (struct planned_file){
        .key = arena_printf(arena, "%s/%s%s", folder, uuid_derive(time_ms, slice_of(seed)).text,
                            (flush->gzip ? &jsonl_gzip_format : flush->sink->format)->suffix),
        .gzip = flush->gzip,
        .routes = document_keep(arena, must_have(json_array())),
    };
}

static struct bundle *plan_route(struct survey *survey, const struct parcel *parcel, struct slice route,
                                 bool is_keyed)
{
    const char *folder = files_folder(survey->flush->sink, parcel, &survey->arena);
    /* A typed file has one set of columns. */
    const char *kind = parcel->columns_id ? parcel->columns_id : parcel->version;
    const char *place = sink_is_typed(survey->flush->sink) && kind
                            ? arena_printf(&survey->arena, "%s %s", folder, kind)
                            : folder;
    if (is_keyed)
        place = arena_printf(&survey->arena, "%s keyed", place);
    struct bundle *bundle = map_get(&survey->by_place, slice_of(place));
    if (!bundle) {
        bundle = add_bundle(survey, plan_file(survey->flush, folder, place, parcel->origin.time_ms));
        map_put(&survey->by_place, slice_of(place), bundle);
    }
    const char *kept = arena_text(&survey->arena, route);
    json_array_append_new(bundle->file.routes, must_have(document_text(kept)));
    map_put(&survey->by_route, slice_of(kept), bundle);
    return bundle;
}

static const char *keep_text(struct survey *survey, const char *text)
{
    return text ? arena_text(&survey->arena, slice_of(text)) : NULL;
}

static bool add_sender(struct survey *survey, struct bundle *bundle, const struct parcel *entry,
                       struct error *err)
{
    if (!slice_equal(slice_of(survey->client), slice_of(entry->origin.client)))
        survey->client = keep_text(survey, entry->origin.client);
    struct sender sender = {uuid_to_bytes(&entry->origin.id), survey->client, entry->records};
    buf_add(&bundle->senders, (struct slice){(const char *)&sender, sizeof sender});
    return buf_check(&bundle->senders, err);
}

static bool survey_entry(struct survey *survey, const struct find *find, struct buf *route, struct error *err)
{
    const struct flush *flush = survey->flush;
    struct bundle *bundle = NULL;
    if (route_of(&find->parcel, route)) {
        bool is_keyed = has_keyed_route(&survey->by_route, &find->parcel, route,
                                        flush->keys_wait && !flush->checkpoint.has_plan);
        bundle = map_get(&survey->by_route, buf_slice(route));
        if (!bundle && !flush->checkpoint.has_plan)
            bundle = plan_route(survey, &find->parcel, buf_slice(route), is_keyed);
    }
    if (!bundle) {
        survey->flush->has_singles = true;
        return buf_check(route, err);
    }
    if (!bundle->first.table)
        bundle->first = (struct parcel){.origin = {.time_ms = find->parcel.origin.time_ms,
                                                   .client = keep_text(survey, find->parcel.origin.client)},
                                        .table = keep_text(survey, find->parcel.table),
                                        .version = keep_text(survey, find->parcel.version),
                                        .columns_id = keep_text(survey, find->parcel.columns_id)};
    buf_add(&bundle->extents, (struct slice){(const char *)&find->content, sizeof find->content});
    bundle->must_wait |= flush->keys_wait && find->parcel.key_tag.len;
    bundle->bytes += extent_size(find->content);
    return buf_check(route, err) && buf_check(&bundle->extents, err) &&
           add_sender(survey, bundle, &find->parcel, err);
}

static bool survey_segment(struct survey *survey, struct error *err)
{
    struct flush *flush = survey->flush;
    const struct checkpoint *checkpoint = &flush->checkpoint;
    for (size_t i = 0; i < checkpoint->file_count; i++)
        map_routes(&survey->by_route, checkpoint->files[i].routes, add_bundle(survey, checkpoint->files[i]));

    SCOPED(buf_release) struct buf route = {0};
    flush->scanner.offset = checkpoint_floor(checkpoint, NULL);
    for (struct find find; flush_next(flush, &find, err);) {
        if (find.kind == FOUND_END)
            return true;
        if (!survey_entry(survey, &find, &route, err))
            break;
    }
    return false;
}

static void adopt_plan(struct checkpoint *checkpoint, const struct survey *survey)
{
    checkpoint->has_plan = true;
    checkpoint->files = arena_alloc(&checkpoint->arena, survey->count * sizeof *checkpoint->files);
    for (const struct bundle *bundle = survey->first; bundle; bundle = bundle->next)
        checkpoint->files[checkpoint->file_count++] = bundle->file;
}

struct bundle_source {
    struct file_source lines;
    struct scanner *scanner;
    const struct bundle *bundle;
};

static bool copy_bundle(struct file_source *lines, struct consumer *to, struct error *err)
{
    const struct bundle_source *source = CONTAINER_OF(lines, struct bundle_source, lines);
    struct scanner *scanner = source->scanner;
    const struct bundle *bundle = source->bundle;
    const struct extent *extents = (const void *)bundle->extents.ptr;
    bool ok = true;
    scanner->sparse = bundle->bytes < scanner->segment.size / SPARSE_SHARE;
    for (size_t i = 0; ok && i < bundle->extents.len / sizeof *extents; i++)
        ok = scanner_copy(scanner, extents[i], to, err);
    scanner->sparse = false;
    return ok;
}

/* A bundle on its way into a file: the store's own, or else a spool. */
struct assembly {
    struct put put;
    const struct file_format *format;
    struct bundle_source source;
    struct typing typing;
    struct consumer file;
    int fd, cause;      /* the errno of a write that failed */
    struct buf pending; /* small pieces share a write */
    bool has_failed;
    struct error *err;
};

static bool write_out(struct assembly *assembly, struct slice bytes, struct error *err)
{
    if (fd_write(assembly->fd, bytes))
        return true;
    assembly->cause = errno;
    return fail(err, ERROR_UNAVAILABLE, "cannot write %s: %m",
                assembly->put.content.path ?: assembly->put.key);
}

static bool write_pending(struct assembly *assembly, struct error *err)
{
    struct slice bytes = buf_slice(&assembly->pending);
    assembly->pending.len = 0;
    return buf_check(&assembly->pending, err) && write_out(assembly, bytes, err);
}

static bool write_piece(struct consumer *file, struct slice piece, struct error *err)
{
    struct assembly *assembly = CONTAINER_OF(file, struct assembly, file);
    if (piece.len >= WRITE_BYTES)
        return write_pending(assembly, err) && write_out(assembly, piece, err);
    buf_add(&assembly->pending, piece);
    return assembly->pending.len < WRITE_BYTES || write_pending(assembly, err);
}

static bool fill_file(struct put *put, int fd)
{
    struct assembly *assembly = CONTAINER_OF(put, struct assembly, put);
    assembly->fd = fd;
    assembly->file.consume = write_piece;
    bool ok =
        assembly->format->write(&assembly->source.lines, &assembly->typing, &assembly->file, assembly->err) &&
        write_pending(assembly, assembly->err);
    buf_release(&assembly->pending);
    assembly->has_failed =
        !ok && (put->content.path || !assembly->cause); /* the store's disk is the store's fault */
    errno = assembly->cause;
    return ok;
}

/* The spool needs no sync: after a crash it is made again from the log. */
static void fill_spool(struct assembly *assembly)
{
    const char *path = assembly->put.content.path;
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (fd >= 0)
        fill_file(&assembly->put, fd);
    if ((fd < 0 || close(fd) < 0) && !assembly->has_failed)
        assembly->has_failed = !fail(assembly->err, ERROR_UNAVAILABLE, "cannot write %s: %m", path);
}

/* With many tables most bundles are small, and a spool for each would cost more than its records. */
static bool assemble_and_put(const struct flush *flush, struct assembly *assembly)
{
    const struct bundle *bundle = assembly->source.bundle;
    struct store *store = flush->sink->store;
    struct put *put = &assembly->put;
    SCOPED(heap_release) char *path = NULL;
    SCOPED(buf_release) struct buf bytes = {0};
    if (store->driver->can_fill) {
        put->fill = fill_file;
        put->fill_bytes = bundle->bytes;
    } else if (bundle->file.gzip || bundle->bytes > MAX_BYTES_IN_MEMORY) {
        put->content.path = path = must_printf("%s/spool", flush->config->folder);
        fill_spool(assembly);
    } else {
        struct collector collector = collector_for(&bytes);
        assembly->has_failed = !assembly->format->write(&assembly->source.lines, &assembly->typing,
                                                        &collector.consumer, assembly->err);
        put->content.bytes = buf_slice(&bytes);
    }
    bool stored = !assembly->has_failed && store_put(store, put);
    if (path)
        unlink(path);
    return stored;
}

/* Goes to the store and not through the sink, since the name must be the planned one. */
static bool write_bundle(struct flush *flush, const struct bundle *bundle, enum file_state *state,
                         struct error *err)
{
    const struct file_format *format = file_format_of(bundle->file.key);
    if (!format)
        return fail(err, ERROR_CONFIG, "%s plans a file in a format that this release lacks",
                    flush->checkpoint.path);
    /* The sink's format may have changed since the records came, and a Delta table hides a plain file. */
    struct error cause;
    if (!landed_check_former_delta(flush->sink, bundle->first.table, flush->config->state_folder, &cause))
        return flush_block(flush, bundle->first.table, &cause, err);
    if (flush->sink->delta) {
        *state = FILE_REFUSED; /* its entries go singly, each in a commit */
        return true;
    }
    SCOPED(columns_release)
    struct columns *columns = format->is_typed ? flush_columns(flush, &bundle->first, err) : NULL;
    if (format->is_typed && !columns)
        return false;
    struct assembly assembly = {
        {bundle->file.key}, format, {{copy_bundle}, &flush->scanner, bundle}, {columns}, .err = err};
    bool stored = assemble_and_put(flush, &assembly);
    /* Its entries then go singly, and only the one at fault is refused. */
    if (assembly.has_failed && err->kind != ERROR_INVALID && err->kind != ERROR_TOO_LARGE)
        return false;
    const struct error *why = assembly.has_failed ? err : &assembly.put.error;
    if (assembly.put.result == PUT_CREATED && assembly.typing.rescued)
        count_rescued(bundle->first.table, assembly.typing.rescued);
    if (stored)
        *state = FILE_WRITTEN;
    else if (why->kind == ERROR_INVALID || why->kind == ERROR_TOO_LARGE)
        *state = FILE_REFUSED;
    return *state != FILE_PENDING || flush_block(flush, bundle->first.table, why, err);
}

/* A table's bundles go into its Delta log together. Those with routes of their own, for keys, go apart. */
static bool has_keyed_routes(const struct bundle *bundle)
{
    return slice_ends_with(slice_of(json_string_value(json_array_get(bundle->file.routes, 0))),
                           SLICE(" keyed"));
}

static bool is_for_delta(const struct flush *flush, const struct bundle *bundle)
{
    return flush->sink->delta && bundle->bytes && file_format_of(bundle->file.key) == &parquet_format;
}

static bool shares_commit(const struct flush *flush, const struct bundle *lead, const struct bundle *other)
{
    return is_for_delta(flush, other) && strcmp(lead->first.table, other->first.table) == 0 &&
           has_keyed_routes(lead) == has_keyed_routes(other);
}

/* The log's name in Delta tables. The number that goes with it stands for a segment, and only the latest
 * counts: the drain records each commit before it makes the table's next. A rising number would lose records
 * once a state folder was restored or copied. */
static bool name_commit(const struct flush *flush, const struct bundle *lead, struct delta_change *change,
                        struct arena *arena, struct error *err)
{
    const char *path = path_join(arena, flush->config->folder, "writer.v1");
    SCOPED(buf_release) struct buf text = {0};
    struct uuid writer;
    if (!file_read(path, &text, err) && err->kind != ERROR_NOT_FOUND)
        return false;
    if (!uuid_parse(buf_slice(&text), &writer)) {
        writer = uuid_new(clock_now_ms());
        if (!file_replace(path, slice_of(writer.text), 0666, err))
            return false;
    }
    struct digest digest = sha256(slice_of(flush->checkpoint.segment.id.text));
    change->app_id =
        arena_printf(arena, "landfall/buffer/%s%s", writer.text, has_keyed_routes(lead) ? "/keyed" : "");
    change->is_unordered = true;
    for (size_t i = 0; i < sizeof change->number - 1; i++)
        change->number = change->number << 8 | digest.bytes[i];
    return true;
}

/* Under a layout that has changed since the plan, its entries may belong to several partitions: they go
 * singly. */
static bool add_to_commit(struct flush *flush, const struct bundle *bundle, struct delta_change *change,
                          enum file_state *state, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    const char *folder = files_folder(flush->sink, &bundle->first, &arena);
    const char *id = arena_printf(&arena, "%.*s", UUID_LENGTH, strrchr(bundle->file.key, '/') + 1);
    if (strcmp(folder, path_parent(&arena, bundle->file.key)) == 0) {
        SCOPED(columns_release) struct columns *columns = flush_columns(flush, &bundle->first, err);
        struct bundle_source source = {{copy_bundle}, &flush->scanner, bundle};
        if (!columns)
            return false;
        if (delta_add(change, folder, id, columns, &source.lines, err))
            return true;
        if (err->kind != ERROR_INVALID && err->kind != ERROR_TOO_LARGE)
            return false;
    }
    *state = FILE_REFUSED; /* saved first, or after a crash the commit would be taken to have it */
    return checkpoint_save(&flush->checkpoint, err);
}

/* `files` are the plan's, from that of `lead` on. */
static bool commit_bundles(struct flush *flush, const struct bundle *lead, struct planned_file *files,
                           struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(delta_change_release)
    struct delta_change change = {sink_delta_table(flush->sink, lead->first.table)};
    struct error cause;
    bool ok = name_commit(flush, lead, &change, &arena, &cause) && delta_begin(&change, &cause);
    struct planned_file *file = files;
    for (const struct bundle *bundle = lead; ok && !change.is_done && bundle; bundle = bundle->next, file++)
        if (file->state == FILE_PENDING && shares_commit(flush, lead, bundle))
            ok =
                flush_may_go_on(flush, &cause) && add_to_commit(flush, bundle, &change, &file->state, &cause);
    if (!ok && flush->scanner.met_bad_block) {
        *err = cause;
        return false;
    }
    if (!ok || !delta_commit(&change, &cause))
        return flush_block(flush, lead->first.table, &cause, err);
    count_rescued(lead->first.table, change.rescued);
    file = files;
    for (const struct bundle *bundle = lead; bundle; bundle = bundle->next, file++)
        if (file->state == FILE_PENDING && shares_commit(flush, lead, bundle))
            file->state = FILE_WRITTEN;
    return true;
}

/* A commit has the same files at every try, so they all wait if one does. */
static bool must_wait(const struct survey *survey, const struct bundle *bundle)
{
    const struct flush *flush = survey->flush;
    for (const struct bundle *other = survey->first; flush->keys_wait && other; other = other->next)
        if (other->must_wait &&
            (other == bundle || (is_for_delta(flush, bundle) && shares_commit(flush, bundle, other))))
            return true;
    return false;
}

static void note_landed(const struct flush *flush, const struct bundle *bundle)
{
    const struct sender *senders = (const void *)bundle->senders.ptr;
    SCOPED(arena_release) struct arena arena = {0};
    const char *key = is_for_delta(flush, bundle) ? files_landed_key(flush->sink, bundle->file.key, &arena)
                                                  : bundle->file.key;
    struct parcel entry = {.zone = ZONE_INCOMING, .table = bundle->first.table};
    for (size_t i = 0; i < bundle->senders.len / sizeof *senders; i++) {
        entry.origin = (struct origin){uuid_from_bytes(&senders[i].id), .client = senders[i].client};
        entry.records = senders[i].records;
        note_entry(flush->config, &entry, RECEIPT_LANDED, key);
    }
}

static bool write_bundles(const struct survey *survey, struct error *err)
{
    struct flush *flush = survey->flush;
    struct planned_file *file = flush->checkpoint.files;
    bool ok = true, changed = false;
    for (const struct bundle *bundle = survey->first; ok && bundle; bundle = bundle->next, file++) {
        if (file->state == FILE_PENDING && bundle->bytes && !must_wait(survey, bundle) &&
            !flush_is_blocked(flush, bundle->first.table)) {
            ok = flush_may_go_on(flush, err) &&
                 (is_for_delta(flush, bundle) ? commit_bundles(flush, bundle, file, err)
                                              : write_bundle(flush, bundle, &file->state, err));
            changed |= file->state != FILE_PENDING;
        }
        flush->has_singles |= bundle->bytes && file->state != FILE_WRITTEN;
        map_routes(&flush->file_by_route, file->routes, file);
    }
    /* Only now, as one commit writes several. A bundle's own copy of its file has the state from before. */
    file = flush->checkpoint.files;
    for (const struct bundle *bundle = survey->first; bundle; bundle = bundle->next, file++)
        if (file->state == FILE_WRITTEN && bundle->file.state != FILE_WRITTEN)
            note_landed(flush, bundle);
    if (!changed || (ok && !flush->has_singles && !flush->keys_wait))
        return ok;
    receipts_sync(flush->config->receipts);
    /* The segment will stay for a while, in which a reader may take the finished files away. */
    return checkpoint_save(&flush->checkpoint, err) && ok;
}

bool bundle_ship(struct flush *flush, struct error *err)
{
    SCOPED(survey_release) struct survey survey = {.flush = flush};
    struct checkpoint *checkpoint = &flush->checkpoint;
    if (!survey_segment(&survey, err))
        return false;
    if (!checkpoint->has_plan)
        adopt_plan(checkpoint, &survey);
    /* At every attempt, since an earlier one, or an earlier run, may have ended before its sync. */
    return checkpoint_save(checkpoint, err) && write_bundles(&survey, err);
}

bool bundle_takes(const struct flush *flush, const struct parcel *parcel)
{
    if (!flush->file_by_route.count)
        return false;
    SCOPED(buf_release) struct buf route = {0};
    if (!route_of(parcel, &route))
        return false;
    has_keyed_route(&flush->file_by_route, parcel, &route, false);
    const struct planned_file *file = map_get(&flush->file_by_route, buf_slice(&route));
    return file && file->state == FILE_WRITTEN;
}
