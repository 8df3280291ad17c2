#include "lib/sender/form.h"

#include "lib/base/encode.h"

#define FORM_TYPE "application/x-www-form-urlencoded"

/* curl gives this type to whatever it posts. */
static bool is_form(const struct message *message)
{
    struct slice text = slice_trim(message->body);
    return message->content_type && strncasecmp(message->content_type, FORM_TYPE, strlen(FORM_TYPE)) == 0 &&
           text.len && !strchr("{[<\xef", text.ptr[0]);
}

static bool decode_field(struct buf *out, struct slice text, struct error *err)
{
    out->len = 0;
    for (struct slice word; text.len;) {
        const char *plus = memchr(text.ptr, '+', text.len);
        slice_split(&text, '+', &word);
        if (!percent_decode(out, word))
            return fail(err, ERROR_INVALID, "the form holds a malformed %%-escape");
        if (plus)
            buf_add_char(out, ' ');
    }
    if (!buf_check(out, err))
        return false;
    for (struct slice rest = buf_slice(out); rest.len; rest = slice_after(rest, utf8_char_length(rest)))
        if (!utf8_char_length(rest))
            return fail(err, ERROR_INVALID, "the form is not in UTF-8");
    return true;
}

static bool write_object(struct buf *out, struct slice form, struct error *err)
{
    SCOPED(buf_release) struct buf text = {.reservation = out->reservation};
    buf_add_char(out, '{');
    for (struct slice value, name; slice_split(&form, '&', &value);) {
        if (!slice_split(&value, '=', &name))
            continue;
        if (!decode_field(&text, name, err))
            return false;
        json_add_key(out, buf_slice(&text));
        if (!decode_field(&text, value, err))
            return false;
        json_quote(out, buf_slice(&text));
    }
    buf_add_char(out, '}');
    return true;
}

bool form_unwrap(struct message *message, struct buf *room, struct error *err)
{
    if (!is_form(message))
        return true;
    struct slice form = message->body;
    bool is_payload = !memchr(form.ptr, '&', form.len) && slice_take(&form, SLICE("payload="));
    if (!(is_payload ? decode_field(room, form, err) : write_object(room, form, err)))
        return false;
    buf_reserve(room, 0); /* even an empty payload needs its padding */
    message->body = buf_slice(room);
    message->content_type = "application/json";
    return buf_check(room, err);
}
