#include "lib/catalog/refused.h"

#include "lib/base/typo.h"
#include "lib/catalog/table_settings.h"
#include "lib/config/document.h"

struct refused {
    json_t *in_use, *written;
    bool touches_all;
};

/* Takes the next run of text between JSON's punctuation, and any kind of quotes. */
static bool next_word(struct slice *text, struct slice *word)
{
    for (*word = (struct slice){text->ptr, 0}; text->len; *text = slice_after(*text, 1)) {
        if ((unsigned char)text->ptr[0] < 0x80 && !strchr("\"'{}[]:, \t\r\n", text->ptr[0]))
            word->len++;
        else if (word->len)
            break;
        else
            word->ptr++;
    }
    return word->len;
}

static size_t count_word(struct slice text, struct slice wanted)
{
    size_t count = 0;
    for (struct slice word; next_word(&text, &word);)
        count += slice_equal(word, wanted);
    return count;
}

/* For text whose structure cannot be trusted: whether it has a pointer, or a word for hiding, that is new. */
static bool has_new_hiding_word(struct slice in_use, struct slice written)
{
    for (struct slice rest = written, word; next_word(&rest, &word);) {
        bool is_pointer = word.ptr[0] == '/' && word.len > 1 && word.ptr[1] != '/' && word.ptr[1] != '*';
        bool hides = is_pointer || slice_equal(word, SLICE("drop")) || slice_equal(word, SLICE("hash"));
        if (hides && count_word(written, word) > count_word(in_use, word))
            return true;
    }
    return false;
}

/* How often a word for hiding stands outside the objects "tables" and "defaults", where it has gone astray.
 */
static size_t count_strays(json_t *document)
{
    SCOPED(buf_release) struct buf text = {0};
    const char *key;
    json_t *value;
    json_object_foreach (document, key, value) {
        if (json_is_object(value) && (strcmp(key, "tables") == 0 || strcmp(key, "defaults") == 0))
            continue;
        buf_printf(&text, " %s ", key);
        document_write(&text, value);
    }
    return count_word(buf_slice(&text), SLICE("drop")) + count_word(buf_slice(&text), SLICE("hash"));
}

struct refused *refused_compare(struct slice in_use, struct slice written)
{
    struct error ignored;
    SCOPED(buf_release) struct buf narrow = {0}; /* so that words are found in UTF-16 too */
    for (struct slice rest = written, run; slice_split(&rest, '\0', &run);)
        buf_add(&narrow, run);
    struct refused *refused = must_alloc(sizeof *refused);
    refused->in_use = document_parse(in_use, "", &ignored);
    refused->written = document_parse(written, "", &ignored);
    refused->touches_all = json_is_object(refused->written)
                               ? count_strays(refused->written) > count_strays(refused->in_use)
                               : has_new_hiding_word(in_use, buf_slice(&narrow));
    return refused;
}

void refused_free(struct refused *refused)
{
    if (refused) {
        json_decref(refused->in_use);
        json_decref(refused->written);
    }
    free(refused);
}

/* All that could be meant as the table's transform, under its own name or a misspelling of it. */
static json_t *possible_transforms(json_t *document, json_t *in_use, const char *table)
{
    json_t *found = json_array();
    table_collect_transforms(json_object_get(document, "defaults"), found);
    const char *name;
    json_t *entry;
    json_object_foreach (json_object_get(document, "tables"), name, entry) {
        bool is_new = !json_object_get(json_object_get(in_use, "tables"), name);
        struct slice stem = {name, strcspn(name, ".@")}; /* of a schema's file name */
        if (slice_equal_nocase(stem, slice_of(table)) || (is_new && typo_of(stem, slice_of(table))))
            table_collect_transforms(entry, found);
    }
    return found;
}

bool refused_touches(const struct refused *refused, const char *table)
{
    if (refused->touches_all || !json_is_object(refused->written))
        return refused->touches_all;
    json_auto_t *before = possible_transforms(refused->in_use, refused->in_use, table);
    json_auto_t *after = possible_transforms(refused->written, refused->in_use, table);
    return !json_equal(before, after);
}
