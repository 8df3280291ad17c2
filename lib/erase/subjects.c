/* The stored form is a bit for each length that a spelling has, and then the hashes in order. */
#include "lib/erase/subjects.h"

#include "lib/record/subject.h"

enum { LENGTH_BYTES = SUBJECT_MAX_BYTES / 8, SLOTS_A_HASH = 2 };

static int compare_hashes(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct sip_block));
}

void subjects_pack(const struct sip_block *key, const struct slice *spellings, size_t count, struct buf *out)
{
    unsigned char lengths[LENGTH_BYTES] = {0};
    SCOPED(heap_release) struct sip_block *hashes = must_realloc(NULL, count, sizeof *hashes);
    for (size_t i = 0; i < count; i++) {
        hashes[i] = siphash(key, spellings[i]);
        lengths[(spellings[i].len - 1) / 8] |= 1U << (spellings[i].len - 1) % 8;
    }
    qsort(hashes, count, sizeof *hashes, compare_hashes);
    buf_add(out, (struct slice){(const char *)lengths, sizeof lengths});
    for (size_t i = 0; i < count; i++)
        if (i == 0 || compare_hashes(&hashes[i - 1], &hashes[i]))
            buf_add(out, (struct slice){(const char *)&hashes[i], sizeof *hashes});
}

static bool is_taken(const struct sip_block *slot)
{
    return slot->halves[0] | slot->halves[1];
}

/* The hash's slot, or the empty one where it would go. */
static struct sip_block *find_slot(const struct subjects *subjects, struct sip_block hash)
{
    size_t at = hash.halves[0] & subjects->mask;
    while (is_taken(&subjects->slots[at]) && compare_hashes(&subjects->slots[at], &hash))
        at = (at + 1) & subjects->mask;
    return &subjects->slots[at];
}

struct subjects *subjects_unpack(const struct sip_block *key, struct slice packed, struct error *err)
{
    struct sip_block hash;
    if (packed.len <= LENGTH_BYTES || (packed.len - LENGTH_BYTES) % sizeof hash)
        return fail_null(err, ERROR_UNAVAILABLE,
                         "the erasure's list of subjects is damaged: ask for it again");
    struct subjects *subjects = must_alloc(sizeof *subjects);
    subjects->key = *key;
    for (size_t i = 0; i < SUBJECT_MAX_BYTES; i++)
        if ((unsigned char)packed.ptr[i / 8] >> i % 8 & 1)
            subjects->lengths[subjects->length_count++] = (uint16_t)(i + 1);
    size_t capacity = 1024;
    while (capacity < SLOTS_A_HASH * (packed.len / sizeof hash))
        capacity *= 2;
    subjects->slots = must_alloc(capacity * sizeof hash);
    subjects->mask = capacity - 1;
    for (size_t at = LENGTH_BYTES; at < packed.len; at += sizeof hash) {
        memcpy(&hash, packed.ptr + at, sizeof hash);
        *find_slot(subjects, hash) = hash;
    }
    return subjects;
}

void subjects_release(struct subjects **subjects)
{
    if (*subjects)
        free((*subjects)->slots);
    free(*subjects);
    *subjects = NULL;
}

bool subjects_have(const struct subjects *subjects, struct slice spelling)
{
    return spelling.len && is_taken(find_slot(subjects, siphash(&subjects->key, spelling)));
}

bool subjects_have_value(const struct subjects *subjects, const struct node *value)
{
    struct subject_room room;
    struct slice spelling = subject_spelling(value, &room);
    /* An operator may have copied a number just as a file has it. */
    return subjects_have(subjects, spelling) ||
           (spelling.len && spelling.ptr != value->text && subjects_have(subjects, node_text(value)));
}
