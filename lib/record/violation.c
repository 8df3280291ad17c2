#include "lib/record/violation.h"

#include "lib/config/document.h"

/* A sender chooses its keys, and so could otherwise make a reply a hundred times its body. */
enum { MAX_POINTER_BYTES = 1024 };

void violations_add(struct violations *list, struct slice pointer, const char *keyword, const char *format,
                    ...)
{
    if (violations_full(list))
        return;
    if (list->skip) {
        list->skip--;
        return;
    }
    if (!list->items)
        list->items = arena_alloc(list->arena, VIOLATIONS_LISTED * sizeof *list->items);
    if (pointer.len > MAX_POINTER_BYTES)
        for (pointer.len = MAX_POINTER_BYTES; (pointer.ptr[pointer.len] & 0xc0) == 0x80;)
            pointer.len--;
    va_list args;
    va_start(args, format);
    list->items[list->count++] = (struct violation){
        .record = list->record,
        .pointer = {arena_text(list->arena, pointer), pointer.len},
        .keyword = keyword,
        .message = arena_vprintf(list->arena, format, args),
    };
    va_end(args);
}

json_t *violations_to_json(const struct violations *list)
{
    json_t *errors = json_array();
    for (size_t i = 0; i < list->count; i++) {
        const struct violation *item = &list->items[i];
        json_t *error = json_pack("{s:I, s:s%, s:s, s:o}", "record", (json_int_t)item->record, "pointer",
                                  item->pointer.ptr, item->pointer.len, "keyword", item->keyword, "message",
                                  document_text(item->message));
        if (item->line)
            json_object_set_new(error, "line", json_integer((json_int_t)item->line));
        json_array_append_new(errors, error);
    }
    return errors;
}
