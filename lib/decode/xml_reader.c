/* XML as a body format. In an envelope, each element that the pointer leads to is read as a root is. */
#include <pthread.h>

#include <libxml/SAX2.h>
#include <libxml/parser.h>

#include "lib/base/encode.h"
#include "lib/decode/body.h"
#include "lib/decode/recoder.h"
#include "lib/decode/xml_element.h"
#include "lib/decode/xml_path.h"
#include "lib/record/spelling.h"

#define SCHEMA_INSTANCE "http://www.w3.org/2001/XMLSchema-instance"

/* libxml2 compares each attribute of an element with every other, and searches namespaces in a list.
 * Its table of names stops growing, too, so that time would rise with the square of their number. */
enum { MAX_ATTRIBUTES = 1000, MAX_NAMES = 50000, FIELDS_PER_ATTRIBUTE = 5 };

struct xml_reader {
    struct body_source *source;
    xmlParserCtxt *parser;
    struct error *err;
    bool failed;

    struct media declared;
    struct recoder recoder;
    struct buf recoded;
    struct slice unread; /* of `recoded` */
    bool at_end, after_return;

    struct shape *shape;
    struct arena shapes;
    struct arena lasting, tree; /* the root's attributes, and the record in hand */
    struct buf
        texts; /* of the open elements, outermost first; until one closes, its `text.len` is its offset */
    struct buf json;
    struct xml_element root, *open;
    unsigned depth;
    enum { ROOT_UNDECIDED, ROOT_IS_RECORD, ROOT_WRAPS } layout;
    const char *record_name;
    struct xml_element *last_root_attribute;
    size_t records;

    struct xml_path path; /* around the root; it has no `envelope` if there is none */
    uint64_t wanted_by;   /* the pointers of the context that lead to the root, if it is one of its values */
};

PRINTF_LIKE(2, 3) static void note_failure(struct xml_reader *reader, const char *format, ...)
{
    if (reader->failed)
        return;
    va_list args;
    va_start(args, format);
    SCOPED(heap_release) char *cause = must_vprintf(format, args);
    va_end(args);
    error_set(reader->err, ERROR_INVALID, "line %d, column %d: %s", xmlSAX2GetLineNumber(reader->parser),
              xmlSAX2GetColumnNumber(reader->parser), cause);
    reader->failed = true;
}

static void *allocate(struct xml_reader *reader, size_t size)
{
    void *memory = reader->failed ? NULL : arena_try(reader->depth ? &reader->tree : &reader->lasting, size);
    if (!memory && !reader->failed) {
        reservation_fail(reader->source->reservation, reader->err);
        reader->failed = true;
    }
    return memory;
}

static void emit(struct xml_reader *reader, struct xml_element *record)
{
    reader->json.len = 0;
    if (record->parent)
        xml_hand_down(record, xml_stated_count(record->parent, reader->shape) >= 0, &reader->tree,
                      &reader->json);
    xml_element_write(record, reader->shape, &reader->tree, &reader->json);
    if (!buf_check(&reader->json, reader->err) ||
        !reader->source->emit(reader->source, buf_slice(&reader->json), record->line, reader->err))
        reader->failed = true;
    reader->records++;
    reader->root.last = reader->last_root_attribute;
    *(reader->root.last ? &reader->root.last->next : &reader->root.first) = NULL;
    arena_release(&reader->tree);
}

/* Called between the root's children, where `next_name` follows or nothing does. The first child, once it is
 * complete, decides the layout. */
static void at_root_level(struct xml_reader *reader, const char *next_name)
{
    if (reader->layout == ROOT_UNDECIDED && reader->root.last && !reader->root.last->is_attribute) {
        struct xml_element *first = xml_first_element(&reader->root);
        bool repeats = next_name && strcmp(next_name, first->name) == 0;
        bool wraps = (repeats || !next_name) && xml_wraps_records(&reader->root, repeats, reader->shape);
        reader->layout = wraps ? ROOT_WRAPS : ROOT_IS_RECORD;
        reader->record_name = first->name;
        if (wraps)
            emit(reader, first);
    }
    if (reader->layout != ROOT_WRAPS)
        return;
    if (slice_trim(buf_slice(&reader->texts)).len)
        note_failure(reader, "there is loose text among the <%.60s> records", reader->record_name);
    else if (next_name && strcmp(next_name, reader->record_name) != 0)
        note_failure(reader,
                     "<%.60s> stands among <%.60s> records; a root that wraps records can hold nothing else",
                     next_name, reader->record_name);
    reader->texts.len = 0;
}

static struct xml_element *add_child(struct xml_reader *reader)
{
    struct xml_element *parent = reader->open, *child = allocate(reader, sizeof *child);
    if (child) {
        child->parent = parent;
        parent->last = *(parent->last ? &parent->last->next : &parent->first) = child;
    }
    return child;
}

/* Without entity substitution, libxml2 hands over each ampersand in an attribute as a reference. */
static struct slice attribute_text(struct xml_reader *reader, struct slice value)
{
    char *text = allocate(reader, value.len);
    size_t length = 0;
    while (text && value.len) {
        text[length++] = value.ptr[0];
        value = slice_after(value, slice_starts_with(value, SLICE("&#38;")) ? strlen("&#38;") : 1);
    }
    return (struct slice){text, length};
}

/* `fields` are the local name, the prefix, the namespace, and the start and end of the value. */
static void add_attribute(struct xml_reader *reader, const char *const *fields)
{
    struct slice name = slice_of(fields[0]), value = {fields[3], (size_t)(fields[4] - fields[3])};
    if (slice_equal(slice_of(fields[2]), SLICE(SCHEMA_INSTANCE))) {
        if (slice_equal(name, SLICE("nil")))
            reader->open->is_nil =
                slice_equal(slice_trim(value), SLICE("true")) || slice_equal(slice_trim(value), SLICE("1"));
        if (slice_equal(name, SLICE("type")))
            reader->open->type = attribute_text(reader, value);
        return;
    }
    if (slice_equal(slice_of(fields[1]), SLICE("xml")) && slice_equal(name, SLICE("space")))
        return;
    struct xml_element *attribute = add_child(reader);
    if (!attribute)
        return;
    attribute->name = fields[0];
    attribute->prefix = fields[1];
    attribute->is_attribute = true;
    attribute->text = attribute_text(reader, value);
}

/* Of several elements that a pointer leads to, the first counts. */
static void note_value(struct xml_reader *reader, uint64_t pointers)
{
    for (; pointers && !reader->failed; pointers &= pointers - 1) {
        struct buf *value = &reader->source->context[__builtin_ctzll(pointers)];
        if (!value->len)
            buf_add(value, buf_slice(&reader->json));
        reader->failed = !buf_check(&reader->json, reader->err) || !buf_check(value, reader->err);
    }
}

/* For an element of the envelope. Returns whether it is to be read as a root. */
static bool enter_envelope(struct xml_reader *reader, const char *name, const char *prefix,
                           const char *const *attributes, int attribute_count)
{
    uint64_t ending = xml_path_enter(&reader->path, name, prefix);
    for (const char *const *fields = attributes; attribute_count--; fields += FIELDS_PER_ATTRIBUTE) {
        uint64_t pointers = xml_path_attribute(&reader->path, fields[0], fields[1]);
        if (!pointers)
            continue;
        reader->json.len = 0;
        json_quote(&reader->json,
                   attribute_text(reader, (struct slice){fields[3], (size_t)(fields[4] - fields[3])}));
        note_value(reader, pointers);
    }
    arena_release(&reader->lasting);
    if (!ending)
        return false;
    arena_release(&reader->tree);
    reader->root = (struct xml_element){0};
    reader->records = reader->texts.len = 0;
    reader->wanted_by = ending & XML_PATH_RECORDS ? 0 : ending;
    reader->layout = reader->wanted_by ? ROOT_IS_RECORD : ROOT_UNDECIDED;
    reader->source->has_records |= !reader->wanted_by;
    return true;
}

static void on_start(void *context, const xmlChar *name, const xmlChar *prefix, const xmlChar *uri,
                     int namespace_count, const xmlChar **namespaces, int attribute_count,
                     int defaulted_count, const xmlChar **attributes)
{
    (void)uri, (void)namespace_count, (void)namespaces, (void)defaulted_count;
    struct xml_reader *reader = context;
    if (reader->path.envelope && !reader->depth && !reader->failed &&
        !enter_envelope(reader, (const char *)name, (const char *)prefix, (const char *const *)attributes,
                        attribute_count))
        return;
    if (reader->depth == 1 && !reader->failed)
        at_root_level(reader, (const char *)name);
    /* A wrapping root and a field that holds text add no depth to the JSON, which is checked again. */
    if (reader->depth > reader->source->max_depth + 1)
        note_failure(reader, "nested deeper than limits.depth (%u) allows", reader->source->max_depth);
    if (attribute_count > MAX_ATTRIBUTES)
        note_failure(reader, "an element can have at most %d attributes", MAX_ATTRIBUTES);
    struct xml_element *element = reader->depth ? add_child(reader) : &reader->root;
    if (reader->failed) {
        xmlStopParser(reader->parser);
        return;
    }
    reader->open = element;
    element->name = (const char *)name;
    element->prefix = (const char *)prefix;
    element->line = (size_t)xmlSAX2GetLineNumber(reader->parser);
    element->text.len = reader->texts.len;
    for (int i = 0; i < attribute_count; i++)
        add_attribute(reader, (const char *const *)attributes + i * FIELDS_PER_ATTRIBUTE);
    if (!reader->depth++)
        reader->last_root_attribute = element->last;
}

static void on_text(void *context, const xmlChar *text, int length)
{
    struct xml_reader *reader = context;
    if (!reader->depth)
        return;
    buf_add(&reader->texts, (struct slice){(const char *)text, (size_t)length});
    reader->failed = reader->failed || !buf_check(&reader->texts, reader->err);
}

/* A root with nothing in it is a batch of no records, unless it is nil or a record is a list. */
static void end_root(struct xml_reader *reader)
{
    struct xml_element *root = &reader->root;
    bool is_list = (shape_types(reader->shape) & ~TYPE_NULL) == TYPE_ARRAY;
    int64_t count = xml_stated_count(root, reader->shape);
    bool is_empty = !xml_first_element(root) && !slice_trim(root->text).len && !root->is_nil &&
                    (!root->first || count == 0);
    if (reader->layout != ROOT_WRAPS && (!is_empty || is_list))
        emit(reader, root);
    else if (count >= 0 && (uint64_t)count != reader->records)
        note_failure(reader, "the count attribute of <%.60s> is not the number of its records, which is %zu",
                     root->name, reader->records);
}

/* No schema describes an envelope, so its values are text. That of a SOAP header often has attributes. */
static void end_value(struct xml_reader *reader)
{
    reader->json.len = 0;
    if (!xml_first_element(&reader->root) && slice_trim(reader->root.text).len)
        json_quote(&reader->json, reader->root.text);
    else
        xml_element_write(&reader->root, NULL, &reader->tree, &reader->json);
    note_value(reader, reader->wanted_by);
}

static void on_end(void *context, const xmlChar *name, const xmlChar *prefix, const xmlChar *uri)
{
    (void)name, (void)prefix, (void)uri;
    struct xml_reader *reader = context;
    if (reader->depth == 1 && !reader->failed)
        at_root_level(reader, NULL);
    if (reader->failed)
        return;
    if (reader->path.envelope && reader->depth <= 1)
        xml_path_leave(&reader->path);
    if (!reader->depth)
        return;
    struct xml_element *element = reader->open;
    struct slice text = slice_after(buf_slice(&reader->texts), element->text.len);
    reader->texts.len = element->text.len;
    char *copy = text.len ? allocate(reader, text.len) : NULL;
    element->text = copy ? (struct slice){memcpy(copy, text.ptr, text.len), text.len} : SLICE("");
    reader->open = element->parent;
    reader->depth--;
    if (!reader->failed && !reader->depth)
        (reader->wanted_by ? end_value : end_root)(reader);
    else if (!reader->failed && reader->depth == 1 && reader->layout == ROOT_WRAPS)
        emit(reader, element);
}

static void on_doctype(void *context, const xmlChar *name, const xmlChar *public_id, const xmlChar *system_id)
{
    (void)name, (void)public_id, (void)system_id;
    struct xml_reader *reader = context;
    note_failure(reader, "a DOCTYPE is not allowed; remove that line");
    xmlStopParser(reader->parser);
}

/* libxml2's own messages quote the text around a fault, which may be a value. */
static const char *cause_of(int code)
{
    switch (code) {
    case XML_ERR_DOCUMENT_EMPTY:
    case XML_ERR_DOCUMENT_START:
        return "this is empty or not XML: it does not start with an element";
    case XML_ERR_DOCUMENT_END:
        return "there is more after the root element; several records need one root around them";
    case XML_ERR_RESERVED_XML_NAME:
        return "the XML declaration must be the very first thing, with no blank line before it";
    case XML_ERR_INVALID_CHAR:
        return "a control character, which XML does not allow";
    case XML_ERR_UNDECLARED_ENTITY:
    case XML_WAR_UNDECLARED_ENTITY:
        return "an entity that XML does not have; write the character itself, or its number as in &#160;";
    case XML_ERR_ENTITYREF_SEMICOL_MISSING:
    case XML_ERR_NAME_REQUIRED:
    case XML_ERR_LT_IN_ATTRIBUTE:
        return "a bare & or <, or a malformed name; write &amp; or &lt;";
    case XML_ERR_ATTRIBUTE_NOT_STARTED:
    case XML_ERR_ATTRIBUTE_WITHOUT_VALUE:
        return "an attribute needs a value in straight quotes";
    case XML_ERR_ATTRIBUTE_REDEFINED:
    case XML_NS_ERR_ATTRIBUTE_REDEFINED:
        return "an attribute is repeated";
    case XML_NS_ERR_UNDEFINED_NAMESPACE:
        return "a namespace prefix has no xmlns declaration";
    case XML_ERR_GT_REQUIRED:
        return "a tag is malformed or cut off";
    case XML_ERR_CDATA_NOT_FINISHED:
    case XML_ERR_COMMENT_NOT_FINISHED:
        return "a CDATA section or comment is not closed, holds a forbidden character, or is over 10 MB";
    default:
        return "this is not well-formed XML";
    }
}

#if LIBXML_VERSION >= 21200
static void on_error(void *context, const xmlError *error)
#else
static void on_error(void *context, xmlError *error)
#endif
{
    struct xml_reader *reader = context;
    if (error->level < XML_ERR_ERROR || error->code == XML_WAR_NS_URI)
        return;
    if (error->code == XML_ERR_TAG_NAME_MISMATCH && reader->open)
        note_failure(reader, "expected </%.60s>, for line %zu", reader->open->name, reader->open->line);
    else if (error->code == XML_ERR_TAG_NOT_FINISHED && reader->open)
        note_failure(reader, "the XML ends before </%.60s>; was it cut off?", reader->open->name);
    else
        note_failure(reader, "%s", cause_of(error->code));
}

/* The value of `encoding` in the XML declaration, if there is one. */
static struct slice declared_encoding(struct slice head)
{
    const char *end = slice_starts_with(head, SLICE("<?xml")) ? memchr(head.ptr, '>', head.len) : NULL;
    const char *at = end && is_json_space(head.ptr[strlen("<?xml")])
                         ? memmem(head.ptr, (size_t)(end - head.ptr), "encoding", strlen("encoding"))
                         : NULL;
    while (at && at < end && *at != '"' && *at != '\'')
        at++;
    const char *close = at && at < end ? memchr(at + 1, *at, (size_t)(end - at)) : NULL;
    return close ? (struct slice){at + 1, (size_t)(close - at - 1)} : SLICE("");
}

/* In RFC 7303's order: the byte-order mark, the charset from outside, and the declaration. */
static bool open_recoder(struct xml_reader *reader, struct slice head)
{
    const char *label = reader->source->charset;
    /* XML defines these as the start of a declaration in UTF-16. */
    if (!label[0] && slice_starts_with(head, SLICE("<\0?\0")))
        label = "utf-16le";
    if (!label[0] && slice_starts_with(head, SLICE("\0<\0?")))
        label = "utf-16be";
    if (!label[0] && !media_set_charset(&reader->declared, declared_encoding(head), reader->err))
        return fail(reader->err, ERROR_INVALID, "line 1, column 1: the declared encoding is unknown");
    /* A declaration that could be read as ASCII is not in UTF-16, whatever .NET wrote in it. */
    if (!label[0])
        label = reader->declared.charset[0] && !charset_is_utf16(reader->declared.charset)
                    ? reader->declared.charset
                    : "utf-8";
    return recoder_open(&reader->recoder, label, head, reader->err);
}

static bool refill(struct xml_reader *reader)
{
    struct slice bytes;
    if (!reader->source->read(reader->source, &bytes, reader->err))
        return false;
    reader->recoded.len = 0;
    if (!reader->recoder.converter) {
        if (!open_recoder(reader, bytes))
            return false;
        buf_add(&reader->recoded, BYTE_ORDER_MARK); /* so that libxml2 decodes nothing itself */
    }
    reader->at_end = !bytes.len;
    if (recoder_add(&reader->recoder, bytes, reader->at_end, &reader->recoded, reader->err)) {
        reader->unread = buf_slice(&reader->recoded);
        return true;
    }
    struct error cause = *reader->err;
    if (cause.kind == ERROR_INVALID && reader->recoder.label == reader->source->charset)
        error_set(reader->err, cause.kind, "%s, the given charset, which overrules the XML declaration",
                  cause.message);
    return false;
}

static int on_read(void *context, char *into, int max)
{
    struct xml_reader *reader = context;
    /* Both of these arrays double as they grow, within a tag that has not been reported yet. */
    if (reader->parser->maxatts > 4 * FIELDS_PER_ATTRIBUTE * MAX_ATTRIBUTES ||
        reader->parser->nsMax > 4 * MAX_ATTRIBUTES)
        note_failure(reader, "an element can have at most %d attributes and namespaces", MAX_ATTRIBUTES);
    if (xmlDictSize(reader->parser->dict) > MAX_NAMES)
        note_failure(reader, "a document can have at most %d different names", MAX_NAMES);
    /* XML reads CR and CRLF as LF. libxml2 does too, but would count no lines in a file that has only CR. */
    int length = 0;
    while (length < max && !reader->failed && (reader->unread.len || !reader->at_end)) {
        if (!reader->unread.len) {
            reader->failed = !refill(reader);
            continue;
        }
        char c = reader->unread.ptr[0];
        reader->unread = slice_after(reader->unread, 1);
        if (c != '\n' || !reader->after_return)
            into[length++] = (char)(c == '\r' ? '\n' : c);
        reader->after_return = c == '\r';
    }
    return reader->failed ? 0 : length;
}

static bool xml_read(struct body_source *source, struct error *err)
{
    static pthread_once_t started = PTHREAD_ONCE_INIT;
    pthread_once(&started, xmlInitParser);
    xmlSAXHandler handler = {
        .initialized = XML_SAX2_MAGIC,
        .internalSubset = on_doctype,
        .startElementNs = on_start,
        .endElementNs = on_end,
        .characters = on_text,
        .ignorableWhitespace = on_text,
        .cdataBlock = on_text,
        .serror = on_error,
    };
    struct xml_reader reader = {.source = source, .err = err};
    reader.lasting.reservation = reader.tree.reservation = reader.texts.reservation =
        reader.json.reservation = source->reservation;
    reader.path.envelope = source->options.envelope.records ? &source->options.envelope : NULL;
    reader.shape = source->schema ? shape_of_schema(source->schema, &reader.shapes) : NULL;
    reader.parser =
        must_have(xmlCreateIOParserCtxt(&handler, &reader, on_read, NULL, &reader, XML_CHAR_ENCODING_NONE));
    xmlCtxtUseOptions(reader.parser, XML_PARSE_NONET | XML_PARSE_IGNORE_ENC);

    /* Faults of input bypass the parser's handler, and would be printed. This one is the thread's own. */
    xmlSetStructuredErrorFunc(&reader, on_error);
    if (xmlParseDocument(reader.parser) != 0)
        note_failure(&reader, "%s", cause_of(0));
    /* After the root, libxml2 takes a NUL for the end of the document. */
    else if (reader.parser->input && reader.parser->input->cur < reader.parser->input->end)
        note_failure(&reader, "%s", cause_of(XML_ERR_INVALID_CHAR));
    xmlSetStructuredErrorFunc(NULL, NULL);

    xmlFreeParserCtxt(reader.parser);
    arena_release(&reader.shapes);
    arena_release(&reader.lasting);
    arena_release(&reader.tree);
    recoder_close(&reader.recoder);
    buf_release(&reader.recoded);
    buf_release(&reader.texts);
    buf_release(&reader.json);
    return !reader.failed;
}

const struct body_format xml_format = {.content_type = "application/xml",
                                       .type_endings = "/xml +xml",
                                       .file_endings = ".xml",
                                       .has_envelopes = true,
                                       .convert = xml_read};
