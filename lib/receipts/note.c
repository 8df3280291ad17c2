#include "lib/receipts/note.h"

enum { SIZE_BYTES = 2, MORE = 0x80 };

static void add_number(struct buf *out, uint64_t number)
{
    for (; number >= MORE; number >>= 7)
        buf_add_char(out, (char)(number | MORE));
    buf_add_char(out, (char)number);
}

static bool take_number(struct slice *rest, uint64_t *out)
{
    *out = 0;
    for (unsigned shift = 0; rest->len && shift < 64; shift += 7) {
        uint64_t byte = (unsigned char)rest->ptr[0];
        *rest = slice_after(*rest, 1);
        *out |= (byte % MORE) << shift;
        if (byte < MORE)
            return true;
    }
    return false;
}

static void add_head(struct buf *out, const struct receipt_note *note)
{
    const char *names[] = {note->table, note->origin->client, note->sink};
    buf_add_char(out, (char)note->state);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        buf_add_text(out, names[i]);
        buf_add_char(out, '\0');
    }
    const char *id = note->file ? strstr(note->file, note->origin->id.text) : NULL;
    if (id) {
        buf_add(out, (struct slice){note->file, (size_t)(id - note->file)});
        buf_add(out, SLICE(ID_IN_FILE));
    }
    buf_add_text(out, id ? id + UUID_LENGTH : note->file);
    buf_add_char(out, '\0');
}

void note_write(struct note_run *run, const struct receipt_note *note)
{
    struct buf *out = &run->bytes;
    buf_add(out, SLICE("\0\0"));
    size_t start = out->len;
    add_head(out, note);
    if (out->failed)
        return;
    size_t size = out->len - start;
    if (size == run->head_size && memcmp(out->ptr + start, out->ptr + run->head_at, size) == 0) {
        out->len = start;
    } else {
        out->ptr[start - 2] = (char)size;
        out->ptr[start - 1] = (char)(size >> 8);
        run->head_at = start;
        run->head_size = size;
    }
    struct uuid_bytes id = uuid_to_bytes(&note->origin->id);
    buf_add(out, (struct slice){(const char *)id.bytes, sizeof id});
    add_number(out, note->accepted);
    add_number(out, note->rejected);
}

bool note_take(struct slice *rest, struct slice *head, struct slice *entry)
{
    if (rest->len < SIZE_BYTES)
        return false;
    size_t size = (unsigned char)rest->ptr[0] | (size_t)(unsigned char)rest->ptr[1] << 8;
    if (size > rest->len - SIZE_BYTES)
        return false;
    if (size)
        *head = (struct slice){rest->ptr + SIZE_BYTES, size};
    *entry = *rest = slice_after(*rest, SIZE_BYTES + size);
    bool is_whole = note_take_entry(rest, &(struct note_entry){0});
    entry->len -= rest->len;
    return is_whole && head->len;
}

bool note_read_head(struct slice head, struct note_head *out)
{
    if (!head.len || (unsigned char)head.ptr[0] > RECEIPT_LANDED || head.ptr[head.len - 1])
        return false;
    out->state = (enum receipt_state)head.ptr[0];
    const char **texts[] = {&out->table, &out->client, &out->sink, &out->file};
    struct slice rest = slice_after(head, 1), text;
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        if (!slice_split(&rest, '\0', &text))
            return false;
        *texts[i] = text.ptr;
    }
    return true;
}

bool note_take_entry(struct slice *rest, struct note_entry *out)
{
    if (rest->len < sizeof out->id)
        return false;
    memcpy(&out->id, rest->ptr, sizeof out->id);
    *rest = slice_after(*rest, sizeof out->id);
    return take_number(rest, &out->accepted) && take_number(rest, &out->rejected);
}
