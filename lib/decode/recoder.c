#include "lib/decode/recoder.h"

#include <unicode/ucnv.h>
#include <unicode/ustring.h>

enum { STEP_BYTES = 2048, MAX_UNITS = 2 * STEP_BYTES + 16, MAX_UTF8_PER_UNIT = 3 };

struct charset {
    const char *converter; /* ICU's name; NULL for those that browsers refuse */
    const char *labels;    /* case and punctuation do not count */
    /* Where ICU's table is not the standard's, each character of `from` becomes its match in `to`. */
    const UChar *from, *to;
};

/* The standard's labels, and a few more that programs give to the same charsets. */
static const struct charset charsets[] = {
    {"UTF-8", "unicode-1-1-utf-8 unicode20utf8 utf-8 x-unicode20utf8"},
    {"UTF-16BE", "unicodefffe utf-16be"},
    {"UTF-16LE", "csunicode iso-10646-ucs-2 ucs-2 unicode unicodefeff utf-16 utf-16le"},
    {"Big5-HKSCS", "big5 big5-hkscs cn-big5 cp950 csbig5 x-x-big5",
     u"\uf303\uf304\uf305\uf306\uf307\uf309\uf30c\uf313\uf314\uf315\uf317\uf318\uf30d\uf310\uf312\uf34a"
     u"\uf34b\uf57a\uf5a4\uf5ab\uf5cc\uf5ce\uf5d0\uf5d5\uf5ec\uf5ed\uf5ef\uf602\uf61c\uf7e5\uf7eb\uf7ed",
     u"\u31c0\u31c1\u31c2\u31c3\u31c4\u31c5\u31c6\u31ca\u31cb\u31cc\u31cd\u31ce\u31c7\u31c8\u31c9⏚"
     u"⏛\u9fa6\u9fa7\u9fa8\u9fa9\u9faa\u9fab\u9fac\u9fad\u9fae\u9faf\u9fb2\u9fb3\u31cf\u9fb0\u9fb1"},
    {"EUC-JP", "cseucpkdfmtjapanese euc-jp x-euc-jp"},
    {"windows-949", "cp949 cseuckr csksc56011987 euc-kr iso-ir-149 korean ks_c_5601-1987 ks_c_5601-1989 "
                    "ksc5601 windows-949"},
    {"gb18030", "chinese cp936 csgb2312 csiso58gb231280 gb18030 gb2312 gb_2312-80 gbk iso-ir-58 x-gbk",
     u"\ue5e5\ue78d\ue78e\ue78f\ue790\ue791\ue792\ue793\ue794\ue795\ue796\ue81e\ue826\ue82b\ue82c\ue832"
     u"\ue843\ue854\ue864",
     u"\u3000\ufe10\ufe12\ufe11\ufe13\ufe14\ufe15\ufe16\ufe17\ufe18\ufe19\u9fb4\u9fb5\u9fb6\u9fb7\u9fb8"
     u"\u9fb9\u9fba\u9fbb"},
    {"IBM866", "866 cp866 csibm866 ibm866", u"\x1c\x7f\x1a", u"\x1a\x1c\x7f"},
    {"ISO-2022-JP", "csiso2022jp iso-2022-jp"},
    {"ISO-8859-2", "csisolatin2 iso-8859-2 iso-ir-101 iso_8859-2:1987 l2 latin2"},
    {"ISO-8859-3", "csisolatin3 iso-8859-3 iso-ir-109 iso_8859-3:1988 l3 latin3"},
    {"ISO-8859-4", "csisolatin4 iso-8859-4 iso-ir-110 iso_8859-4:1988 l4 latin4"},
    {"ISO-8859-5", "csisolatincyrillic cyrillic iso-8859-5 iso-ir-144 iso_8859-5:1988"},
    {"ISO-8859-6", "arabic asmo-708 csiso88596e csiso88596i csisolatinarabic ecma-114 iso-8859-6 "
                   "iso-8859-6-e iso-8859-6-i iso-ir-127 iso_8859-6:1987"},
    {"ISO-8859-7", "csisolatingreek ecma-118 elot_928 greek greek8 iso-8859-7 iso-ir-126 iso_8859-7:1987 "
                   "sun_eu_greek"},
    {"ISO-8859-8", "csiso88598e csiso88598i csisolatinhebrew hebrew iso-8859-8 iso-8859-8-e iso-8859-8-i "
                   "iso-ir-138 iso_8859-8:1988 logical visual"},
    {"ISO-8859-10", "csisolatin6 iso-8859-10 iso-ir-157 l6 latin6"},
    {"ISO-8859-13", "iso-8859-13"},
    {"ISO-8859-14", "iso-8859-14"},
    {"ISO-8859-15", "csisolatin9 iso-8859-15 l9 latin9"},
    {"ISO-8859-1", "iso-8859-16 latin10", u"¡¢£¤¥¦¨ª¬®¯²³´µ¸¹º¼½¾¿ÃÅÐÑÕ×ØÝÞãåðñõ÷øýþ",
     u"ĄąŁ€„ŠšȘŹźŻČłŽ”žčșŒœŸżĂĆĐŃŐŚŰĘȚăćđńőśűęț"},
    {"KOI8-R", "cskoi8r koi koi8 koi8-r"},
    {"KOI8-U", "koi8-ru koi8-u", u"╝╬", u"ўЎ"},
    {"macintosh", "csmacintosh mac macintosh x-mac-roman"},
    {"Shift_JIS", "cp932 csshiftjis ms932 ms_kanji shift-jis sjis windows-31j x-sjis", u"\x1c\x7f\x1a",
     u"\x1a\x1c\x7f"},
    {"windows-874", "cp874 dos-874 iso-8859-11 tis-620 windows-874"},
    {"windows-1250", "cp1250 windows-1250 x-cp1250"},
    {"windows-1251", "cp1251 windows-1251 x-cp1251"},
    {"windows-1252", "ansi_x3.4-1968 ascii cp1252 cp819 csisolatin1 ibm819 iso-8859-1 iso-ir-100 "
                     "iso_8859-1:1987 l1 latin1 us-ascii windows-1252 x-cp1252"},
    {"windows-1253", "cp1253 windows-1253 x-cp1253"},
    {"windows-1254", "cp1254 csisolatin5 iso-8859-9 iso-ir-148 iso_8859-9:1989 l5 latin5 windows-1254 "
                     "x-cp1254"},
    {"windows-1255", "cp1255 windows-1255 x-cp1255"},
    {"windows-1256", "cp1256 windows-1256 x-cp1256"},
    {"windows-1257", "cp1257 windows-1257 x-cp1257"},
    {"windows-1258", "cp1258 windows-1258 x-cp1258"},
    {"x-mac-cyrillic", "x-mac-cyrillic x-mac-ukrainian"},
    {NULL, "csiso2022kr hz-gb-2312 iso-2022-cn iso-2022-cn-ext iso-2022-kr replacement x-user-defined"},
};

static const struct {
    struct slice bytes;
    const char *label;
} marks[] = {
    {{"\xff\xfe\0\0", 4}, "utf-32le"}, {{"\0\0\xfe\xff", 4}, "utf-32be"}, {{"\xef\xbb\xbf", 3}, "utf-8"},
    {{"\xff\xfe", 2}, "utf-16le"},     {{"\xfe\xff", 2}, "utf-16be"},
};

static const struct charset *find_charset(const char *label)
{
    for (size_t i = 0; i < COUNT_OF(charsets); i++)
        for (struct slice rest = slice_of(charsets[i].labels), each; slice_split(&rest, ' ', &each);) {
            char known[32] = "";
            memcpy(known, each.ptr, each.len);
            if (ucnv_compareNames(label, known) == 0)
                return &charsets[i];
        }
    return NULL;
}

static bool converter_starts_with(const char *label, struct slice start)
{
    const struct charset *charset = find_charset(label);
    return charset && slice_starts_with(slice_of(charset->converter), start);
}

bool charset_is_utf8(const char *label)
{
    return strcasecmp(label, "utf-8") == 0 || converter_starts_with(label, SLICE("UTF-8"));
}

bool charset_is_utf16(const char *label)
{
    return converter_starts_with(label, SLICE("UTF-16"));
}

bool recoder_open(struct recoder *recoder, const char *label, struct slice head, struct error *err)
{
    *recoder = (struct recoder){.label = label, .line = 1, .column = 1};
    size_t mark = 0;
    while (mark < COUNT_OF(marks) && !slice_starts_with(head, marks[mark].bytes))
        mark++;
    if (mark < COUNT_OF(marks)) {
        recoder->label = marks[mark].label;
        recoder->mark_bytes = marks[mark].bytes.len;
    }
    /* A label that browsers lack, such as cp850, is ICU's to know. It gets only its own spelling of one,
     * since it takes other text for options, or for a file to load. */
    UErrorCode status = U_ZERO_ERROR;
    recoder->charset = find_charset(recoder->label);
    const char *name =
        recoder->charset ? recoder->charset->converter : ucnv_getAlias(recoder->label, 0, &status);
    recoder->converter = name ? ucnv_open(name, &status) : NULL;
    if (!recoder->converter)
        return fail(err, ERROR_UNSUPPORTED, "the charset %s is unknown; send UTF-8", label);
    ucnv_setToUCallBack(recoder->converter, UCNV_TO_U_CALLBACK_STOP, NULL, NULL, NULL, &status);
    return true;
}

void recoder_close(struct recoder *recoder)
{
    ucnv_close(recoder->converter);
    recoder->converter = NULL;
}

static void add_units(struct recoder *recoder, UChar *units, int32_t count, struct buf *out)
{
    const UChar *from = recoder->charset ? recoder->charset->from : NULL;
    for (UChar *unit = units; unit < units + count; unit++) {
        const UChar *found = from && *unit ? u_strchr(from, *unit) : NULL;
        if (found)
            *unit = recoder->charset->to[found - from];
        bool ends_line = *unit == '\r' || *unit == '\n';
        recoder->line += ends_line && !(*unit == '\n' && recoder->after_return);
        recoder->column = ends_line ? 1 : recoder->column + !U16_IS_TRAIL(*unit);
        recoder->after_return = *unit == '\r';
    }
    int32_t room = count * MAX_UTF8_PER_UNIT, length = 0;
    UErrorCode status = U_ZERO_ERROR;
    /* Only UTF-7 and its like can yield half a pair, which is written as NUL for the readers to refuse. */
    if (buf_reserve(out, (size_t)room))
        u_strToUTF8WithSub(out->ptr + out->len, room, &length, units, count, 0, NULL, &status);
    out->len += (size_t)length;
}

bool recoder_add(struct recoder *recoder, struct slice text, bool is_last, struct buf *out, struct error *err)
{
    const char *next = text.ptr, *end = text.ptr + text.len;
    for (; recoder->mark_bytes && next < end; next++)
        recoder->mark_bytes--;
    UErrorCode status = U_ZERO_ERROR;
    UChar units[MAX_UNITS] = {0}; /* room for all that a step can yield */
    do {
        UChar *filled = units;
        const char *stop = end - next > STEP_BYTES ? next + STEP_BYTES : end;
        ucnv_toUnicode(recoder->converter, &filled, units + MAX_UNITS, &next, stop, NULL,
                       (UBool)(is_last && stop == end), &status);
        add_units(recoder, units, (int32_t)(filled - units), out);
    } while (next < end && U_SUCCESS(status) && !out->failed);
    return buf_check(out, err) &&
           (U_SUCCESS(status) ||
            fail(err, ERROR_INVALID, "line %zu, column %zu: these bytes are not in the encoding %s",
                 recoder->line, recoder->column, recoder->label));
}
