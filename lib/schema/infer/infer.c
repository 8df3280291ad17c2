#include "lib/schema/infer/infer.h"

#include "lib/base/encode.h"
#include "lib/base/map.h"
#include "lib/schema/format.h"
#include "lib/schema/rule.h"

/* An object whose keys keep changing is a dictionary, keyed by dates or ids, and not a set of fields. */
enum { MANY_KEYS = 100, KEYS_FOR_EACH_MEMBER = 4, MAX_KEYS = 5000 };

/* Any "a:b" is a URI, so only links count. */
static bool is_link(struct slice text)
{
    return memmem(text.ptr, text.len, "://", 3) && is_uri(text);
}

static bool is_public_email(struct slice text)
{
    const char *dot = memrchr(text.ptr, '.', text.len), *at = memrchr(text.ptr, '@', text.len);
    return at && dot && dot > at && is_letter(text.ptr[text.len - 1]) && is_email(text);
}

static bool is_any_date_time(struct slice text)
{
    return is_naive_date_time(text) || is_date_time(text);
}

/* The first that fits every string is written. */
static const struct {
    bool (*fits)(struct slice text);
    const char *keyword, *value;
} guesses[] = {
    {is_date_time, "format", "date-time"},
    {is_any_date_time, "$comment",
     "For format date-time these need an offset, or the table needs naive_times."},
    {is_date, "format", "date"},
    {is_time, "format", "time"},
    {is_uuid, "format", "uuid"},
    {is_public_email, "format", "email"},
    {is_link, "format", "uri"},
    {is_ipv4, "format", "ipv4"},
    {is_ipv6, "format", "ipv6"},
};

/* What has been seen at one place. */
struct tally {
    struct slice key;
    struct tally *next; /* sibling, in the order first seen */
    size_t values, objects, widest;
    unsigned types;
    unsigned apparent; /* the types of values that were text */
    unsigned misfits;  /* a bit for each guess that some string broke */
    struct map members;
    struct tally *first, *last;
    struct tally *items;
    struct tally *entries; /* in place of the members, for a dictionary */
};

struct inference {
    struct arena *arena;
    struct tally *root;
};

static void tally_release(void *tally)
{
    map_release(&((struct tally *)tally)->members);
}

static struct tally *tally_at(struct arena *arena, struct tally **place)
{
    if (!*place) {
        *place = arena_alloc(arena, sizeof **place);
        arena_defer(arena, tally_release, *place);
    }
    return *place;
}

static struct tally *member_tally(struct arena *arena, struct tally *object, struct slice key)
{
    struct tally *member = object->entries ? object->entries : map_get(&object->members, key);
    if (member)
        return member;
    member = object->last = tally_at(arena, object->last ? &object->last->next : &object->first);
    member->key = (struct slice){arena_text(arena, key), key.len};
    map_put(&object->members, member->key, member);
    return member;
}

static void merge(struct arena *arena, struct tally *into, const struct tally *from);

static void make_dictionary(struct arena *arena, struct tally *object)
{
    tally_at(arena, &object->entries);
    for (const struct tally *member = object->first; member; member = member->next)
        merge(arena, object->entries, member);
    object->first = object->last = NULL;
    map_release(&object->members);
}

static void merge(struct arena *arena, struct tally *into, const struct tally *from)
{
    into->values += from->values;
    into->objects += from->objects;
    into->types |= from->types;
    into->apparent |= from->apparent;
    into->misfits |= from->misfits;
    into->widest = from->widest > into->widest ? from->widest : into->widest;
    if (from->items)
        merge(arena, tally_at(arena, &into->items), from->items);
    if (from->entries) {
        make_dictionary(arena, into);
        merge(arena, into->entries, from->entries);
    }
    for (const struct tally *member = from->first; member; member = member->next)
        merge(arena, member_tally(arena, into, member->key), member);
}

static void add_value(struct arena *arena, struct tally *tally, const struct node *node, bool was_text)
{
    tally->values++;
    /* Whoever sends 72.0 will send 72.5. */
    *(was_text ? &tally->apparent : &tally->types) |=
        node->type == NODE_NUMBER && number_is_plain(node_text(node)) ? TYPE_INTEGER : 1U << node->type;
    if (node->type == NODE_OBJECT) {
        tally->objects++;
        tally->widest = node->length > tally->widest ? node->length : tally->widest;
        NODE_EACH_CHILD (member, node) {
            size_t keys = tally->first ? tally->members.count : 0;
            if (keys > MAX_KEYS || (keys > MANY_KEYS && keys > KEYS_FOR_EACH_MEMBER * tally->widest))
                make_dictionary(arena, tally);
            add_value(arena, member_tally(arena, tally, node_key(member)), member, was_text);
        }
    }
    if (node->type == NODE_ARRAY) {
        NODE_EACH_CHILD (item, node)
            add_value(arena, tally_at(arena, &tally->items), item, was_text);
    }
    for (size_t i = 0; node->type == NODE_STRING && i < COUNT_OF(guesses); i++)
        if (!(tally->misfits >> i & 1) && !guesses[i].fits(node_text(node)))
            tally->misfits |= 1U << i;
}

struct inference *inference_new(struct arena *arena)
{
    struct inference *inference = arena_alloc(arena, sizeof *inference);
    inference->arena = arena;
    tally_at(arena, &inference->root);
    return inference;
}

void inference_add(struct inference *inference, const struct node *record, bool was_text)
{
    add_value(inference->arena, inference->root, record, was_text);
}

struct writer {
    struct buf *out;
    bool closed;
};

/* Starts an object's next member: on a line of its own at that depth, or at depth 0 on the same line. */
static void write_key(struct buf *out, int depth, struct slice key)
{
    bool is_first = slice_ends_with(buf_slice(out), SLICE("{"));
    if (depth)
        buf_printf(out, "%s\n%*s", is_first ? "" : ",", 2 * depth, "");
    else
        buf_add_text(out, is_first ? "" : ", ");
    json_quote(out, key);
    buf_add_text(out, ": ");
}

static void write_close(struct buf *out, int depth)
{
    if (depth)
        buf_printf(out, "\n%*s", 2 * (depth - 1), "");
    buf_add_char(out, '}');
}

static void write_schema(const struct writer *w, const struct tally *tally, int depth);

static void write_properties(const struct writer *w, const struct tally *object, int depth)
{
    size_t count = 0;
    for (const struct tally *member = object->first; member; member = member->next) {
        if (member->values < object->objects)
            continue;
        if (count++ == 0)
            write_key(w->out, depth, SLICE("required"));
        buf_add_text(w->out, count == 1 ? "[" : ", ");
        json_quote(w->out, member->key);
    }
    buf_add_text(w->out, count ? "]" : "");
    write_key(w->out, depth, SLICE("properties"));
    buf_add_char(w->out, '{');
    for (const struct tally *member = object->first; member; member = member->next) {
        write_key(w->out, depth + 1, member->key);
        write_schema(w, member, depth + 2);
    }
    write_close(w->out, depth + 1);
    if (w->closed) {
        write_key(w->out, depth, SLICE("additionalProperties"));
        buf_add_text(w->out, "false");
    }
}

static void write_keywords(const struct writer *w, const struct tally *tally, int depth)
{
    unsigned seen = tally->apparent;
    bool is_text = !!(seen & TYPE_STRING) + !!(seen & TYPE_NUMBER) + !!(seen & TYPE_BOOLEAN) > 1;
    unsigned types =
        tally->types | (is_text ? (seen & ~(unsigned)(TYPE_NUMBER | TYPE_BOOLEAN)) | TYPE_STRING : seen);
    if (!(types & ~(unsigned)TYPE_NULL)) {
        write_key(w->out, depth, SLICE("$comment"));
        json_quote(w->out, SLICE("Only null was seen, so any value is allowed."));
        return;
    }
    write_key(w->out, depth, SLICE("type"));
    types_write(w->out, types);
    size_t guess = (size_t)__builtin_ctz(~tally->misfits);
    if (types & TYPE_STRING && !is_text && guess < COUNT_OF(guesses)) {
        write_key(w->out, depth, slice_of(guesses[guess].keyword));
        json_quote(w->out, slice_of(guesses[guess].value));
    }
    if (tally->first)
        write_properties(w, tally, depth);
    if (tally->entries) {
        write_key(w->out, depth, SLICE("additionalProperties"));
        write_schema(w, tally->entries, depth + 1);
    }
    if (tally->items) {
        write_key(w->out, depth, SLICE("items"));
        write_schema(w, tally->items, depth + 1);
    }
}

static void write_schema(const struct writer *w, const struct tally *tally, int depth)
{
    if (!tally->first && !tally->entries && !tally->items)
        depth = 0;
    buf_add_char(w->out, '{');
    write_keywords(w, tally, depth);
    write_close(w->out, depth);
}

void inference_write(const struct inference *inference, bool closed, struct buf *out)
{
    buf_add_text(out, "{\n  \"$schema\": \"https://json-schema.org/draft/2020-12/schema\"");
    write_keywords(&(struct writer){out, closed}, inference->root, 1);
    buf_add_text(out, "\n}\n");
}
