#include "lib/sink/layout.h"

#include "lib/base/clock.h"

static bool add_placeholder(struct buf *out, struct slice name, const struct parcel *parcel)
{
    struct time_text time = time_format_ms(parcel->origin.time_ms);
    const struct {
        struct slice name, value;
    } placeholders[] = {
        {SLICE("zone"), slice_of(zone_names[parcel->zone])},
        {SLICE("table"), slice_of(parcel->table)},
        {SLICE("client"), slice_of(parcel->origin.client)},
        {SLICE("version"), slice_of(parcel->version)},
        {SLICE("date"), {time.text, strlen("2026-03-01")}},
        {SLICE("hour"), {time.text + strlen("2026-03-01T"), 2}},
    };
    for (size_t i = 0; i < COUNT_OF(placeholders); i++) {
        if (slice_equal(name, placeholders[i].name)) {
            buf_add(out, placeholders[i].value);
            return true;
        }
    }
    return false;
}

static bool expand(struct buf *out, struct slice layout, const struct parcel *parcel)
{
    for (struct slice literal, name; slice_split(&layout, '{', &literal);) {
        buf_add(out, literal);
        if (slice_split(&layout, '}', &name) && !add_placeholder(out, name, parcel))
            return false;
    }
    return true;
}

static size_t count_of_char(const char *text, char wanted)
{
    size_t count = 0;
    for (; *text; text++)
        count += *text == wanted;
    return count;
}

bool layout_check(const char *layout, const struct option_scope *scope, struct error *err)
{
    SCOPED(buf_release) struct buf sample = {0};
    const struct parcel parcel = {.table = "t", .origin.client = "c", .version = "v"};
    if (count_of_char(layout, '{') != count_of_char(layout, '}') ||
        !expand(&sample, slice_of(layout), &parcel))
        return option_fail(scope, "layout", err,
                           "knows only {zone}, {table}, {client}, {version}, {date} and {hour}");

    /* So that one folder holds all of a table's files in a zone, and nothing else. */
    const char *zone = strstr(layout, "{zone}"), *table = strstr(layout, "{table}");
    if (!zone || !table || zone != strchr(layout, '{') || table != strchr(zone + 1, '{'))
        return option_fail(scope, "layout", err,
                           "must hold {zone} and then {table}, before any other placeholder");
    char after_table = table[strlen("{table}")];
    if (after_table != '/' && after_table != '\0')
        return option_fail(scope, "layout", err, "{table} must end a folder's name");
    return store_key_is_valid(buf_text(&sample)) ||
           option_fail(scope, "layout", err,
                       "must be a relative path, with no \"..\" and no slash at either end");
}

void layout_add_folder(struct buf *out, const char *layout, const struct parcel *parcel)
{
    expand(out, slice_of(layout), parcel);
}

void layout_add_table_folder(struct buf *out, const char *layout, enum zone zone, const char *table)
{
    struct slice start = {layout, (size_t)(strstr(layout, "{table}") - layout) + strlen("{table}")};
    expand(out, start, &(struct parcel){.zone = zone, .table = table});
}

struct folder_values {
    struct slice client, version, date, hour;
};

/* A value may hold the character that follows it in the layout, so each length is tried. */
static bool match(const char *layout, struct slice folder, struct folder_values *values)
{
    for (; *layout && *layout != '{'; layout++, folder = slice_after(folder, 1))
        if (!folder.len || *folder.ptr != *layout)
            return false;
    if (!*layout)
        return !folder.len;
    const char *rest = strchr(layout, '}') + 1;
    struct slice name = {layout, (size_t)(rest - layout)}, other;
    struct slice *value = slice_equal(name, SLICE("{client}"))    ? &values->client
                          : slice_equal(name, SLICE("{version}")) ? &values->version
                          : slice_equal(name, SLICE("{date}"))    ? &values->date
                          : slice_equal(name, SLICE("{hour}"))    ? &values->hour
                                                                  : &other;
    size_t width = value == &values->date ? strlen("2026-03-01") : value == &values->hour ? 2 : 0;
    for (size_t length = 1; length <= folder.len && folder.ptr[length - 1] != '/'; length++) {
        *value = (struct slice){folder.ptr, length};
        if ((!width || length == width) && match(rest, slice_after(folder, length), values))
            return true;
    }
    return false;
}

bool layout_read_folder(const char *layout, struct slice folder, struct parcel *parcel, struct arena *arena)
{
    struct folder_values values = {.date = SLICE(""), .hour = SLICE("00")};
    if (!match(layout, folder, &values))
        return false;
    if (values.client.len)
        parcel->origin.client = arena_text(arena, values.client);
    if (values.version.len)
        parcel->version = arena_text(arena, values.version);
    const char *time =
        arena_printf(arena, "%.*sT%.*s:00:00Z", SLICE_ARG(values.date), SLICE_ARG(values.hour));
    return time_parse(slice_of(time), &parcel->origin.time_ms);
}
