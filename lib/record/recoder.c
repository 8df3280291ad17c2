#include "lib/record/recoder.h"

#include <errno.h>
#include <limits.h>

bool recoder_open(struct recoder *recoder, const char *charset, struct error *err)
{
    iconv_t converter = iconv_open("UTF-8", charset);
    if ((intptr_t)converter == -1)
        return fail(err, ERROR_UNSUPPORTED, "the charset %s is unknown; send UTF-8", charset);
    *recoder = (struct recoder){.charset = charset, .converter = converter, .line = 1, .column = 1};
    return true;
}

void recoder_close(struct recoder *recoder)
{
    if (recoder->charset)
        iconv_close(recoder->converter);
    recoder->charset = NULL;
}

static void pass_over(struct recoder *recoder, struct slice converted)
{
    for (size_t i = 0; i < converted.len; i++) {
        char c = converted.ptr[i];
        recoder->line += c == '\n';
        recoder->column = c == '\n' ? 1 : recoder->column + ((c & 0xc0) != 0x80);
    }
}

bool recoder_add(struct recoder *recoder, struct slice *text, bool is_last, struct buf *out,
                 struct error *err)
{
    size_t start = out->len;
    char *input = (char *)text->ptr;
    int cause = E2BIG;
    while (cause == E2BIG && buf_reserve(out, text->len + MB_LEN_MAX)) {
        char *next = out->ptr + out->len;
        size_t room = out->cap - out->len;
        /* The second call flushes a letter that was held back in case an accent followed. */
        bool done = iconv(recoder->converter, &input, &text->len, &next, &room) != (size_t)-1 &&
                    (!is_last || iconv(recoder->converter, NULL, NULL, &next, &room) != (size_t)-1);
        cause = done || (errno == EINVAL && !is_last) ? 0 : errno;
        out->len = (size_t)(next - out->ptr);
    }
    text->ptr = input;
    if (!buf_check(out, err))
        return false;
    if (cause || !is_last)
        pass_over(recoder, slice_after(buf_slice(out), start));
    return !cause ||
           fail(err, ERROR_INVALID, "line %zu, column %zu: these bytes are not %s, the declared charset",
                recoder->line, recoder->column, recoder->charset);
}
