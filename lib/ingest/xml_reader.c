#include "lib/ingest/xml_reader.h"

#include <pthread.h>

#include <libxml/SAX2.h>
#include <libxml/parser.h>

#include "lib/ingest/xml_element.h"
#include "lib/record/spelling.h"

#define SCHEMA_INSTANCE "http://www.w3.org/2001/XMLSchema-instance"

/* libxml2 compares each attribute of an element with every other, and searches namespaces in a list.
 * Its table of names stops growing, too, so that time would rise with the square of their number. */
enum { MOST_ATTRIBUTES = 1000, MOST_NAMES = 50000, FIELDS_PER_ATTRIBUTE = 5 };

struct xml_reader {
    struct xml_source *source;
    xmlParserCtxt *parser;
    struct error *err;
    bool failed, has_read;

    struct shape *shape;
    struct arena shapes, tree;
    struct buf
        texts; /* of the open elements, outermost first; until one closes, its `text.len` is its offset */
    struct buf json;
    struct xml_element root, *open;
    unsigned depth;
    enum { ROOT_UNDECIDED, ROOT_IS_RECORD, ROOT_WRAPS } layout;
    const char *record_name;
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
    void *memory = reader->failed ? NULL : arena_try(&reader->tree, size);
    if (!memory && !reader->failed) {
        lease_fail(reader->source->lease, reader->err);
        reader->failed = true;
    }
    return memory;
}

static void emit(struct xml_reader *reader, struct xml_element *record)
{
    reader->json.len = 0;
    xml_element_write(record, reader->shape, &reader->tree, &reader->json);
    if (!buf_check(&reader->json, reader->err) ||
        !reader->source->emit(reader->source, buf_slice(&reader->json), record->line, reader->err))
        reader->failed = true;
    reader->root.first = reader->root.last = NULL;
    arena_release(&reader->tree);
}

/* Called when the root's first child is complete, and `next_name` follows it or nothing does. */
static void choose_layout(struct xml_reader *reader, const char *next_name)
{
    struct xml_element *first = xml_first_element(&reader->root);
    bool repeats = next_name && strcmp(next_name, first->name) == 0;
    bool wraps = (repeats || !next_name) && xml_wraps_records(&reader->root, repeats, reader->shape);
    reader->layout = wraps ? ROOT_WRAPS : ROOT_IS_RECORD;
    reader->record_name = first->name;
    if (wraps)
        emit(reader, first);
}

static void check_between_records(struct xml_reader *reader, const char *next_name)
{
    if (slice_trim(buf_slice(&reader->texts)).len)
        note_failure(reader, "there is loose text among the <%.60s> records", reader->record_name);
    else if (next_name && strcmp(next_name, reader->record_name) != 0)
        note_failure(reader,
                     "<%.60s> stands among <%.60s> records; a root that wraps records can hold nothing else",
                     next_name, reader->record_name);
    reader->texts.len = 0;
}

static void at_root_level(struct xml_reader *reader, const char *next_name)
{
    if (reader->layout == ROOT_UNDECIDED && reader->root.last && !reader->root.last->is_attribute)
        choose_layout(reader, next_name);
    if (reader->layout == ROOT_WRAPS)
        check_between_records(reader, next_name);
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
            reader->open->is_nil = slice_equal(value, SLICE("true")) || slice_equal(value, SLICE("1"));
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

static void on_start(void *context, const xmlChar *name, const xmlChar *prefix, const xmlChar *uri,
                     int namespace_count, const xmlChar **namespaces, int attribute_count,
                     int defaulted_count, const xmlChar **attributes)
{
    (void)uri, (void)namespace_count, (void)namespaces, (void)defaulted_count;
    struct xml_reader *reader = context;
    if (reader->depth == 1 && !reader->failed)
        at_root_level(reader, (const char *)name);
    /* A wrapping root and a field that holds text add no depth to the JSON, which is checked again. */
    if (reader->depth > reader->source->most_depth + 1)
        note_failure(reader, "nested deeper than limits.depth (%u) allows", reader->source->most_depth);
    if (attribute_count > MOST_ATTRIBUTES)
        note_failure(reader, "an element can have at most %d attributes", MOST_ATTRIBUTES);
    struct xml_element *element = reader->depth ? add_child(reader) : &reader->root;
    if (reader->failed) {
        xmlStopParser(reader->parser);
        return;
    }
    reader->open = element;
    reader->depth++;
    element->name = (const char *)name;
    element->prefix = (const char *)prefix;
    element->line = (size_t)xmlSAX2GetLineNumber(reader->parser);
    element->text.len = reader->texts.len;
    for (int i = 0; i < attribute_count; i++)
        add_attribute(reader, (const char *const *)attributes + i * FIELDS_PER_ATTRIBUTE);
}

static void on_text(void *context, const xmlChar *text, int length)
{
    struct xml_reader *reader = context;
    buf_add(&reader->texts, (struct slice){(const char *)text, (size_t)length});
    reader->failed = reader->failed || !buf_check(&reader->texts, reader->err);
}

static void keep_text(struct xml_reader *reader, struct xml_element *element)
{
    struct slice text = slice_after(buf_slice(&reader->texts), element->text.len);
    reader->texts.len = element->text.len;
    char *copy = text.len ? allocate(reader, text.len) : NULL;
    element->text = copy ? (struct slice){memcpy(copy, text.ptr, text.len), text.len} : SLICE("");
}

/* A root with nothing at all in it is a batch of no records, unless a record is a list. */
static bool root_is_record(const struct xml_reader *reader)
{
    return reader->layout != ROOT_WRAPS && (reader->root.first || slice_trim(reader->root.text).len ||
                                            (shape_types(reader->shape) & ~TYPE_NULL) == TYPE_ARRAY);
}

static void on_end(void *context, const xmlChar *name, const xmlChar *prefix, const xmlChar *uri)
{
    (void)name, (void)prefix, (void)uri;
    struct xml_reader *reader = context;
    if (reader->depth == 1 && !reader->failed)
        at_root_level(reader, NULL);
    if (reader->failed)
        return;
    struct xml_element *element = reader->open;
    keep_text(reader, element);
    reader->open = element->parent;
    reader->depth--;
    if (!reader->failed &&
        (reader->depth ? reader->depth == 1 && reader->layout == ROOT_WRAPS : root_is_record(reader)))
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
    case XML_ERR_INVALID_ENCODING:
    case XML_I18N_CONV_FAILED:
    case XML_IO_ENCODER:
        return "a control character, or bytes that are not in the declared encoding (UTF-8 if none is)";
    case XML_ERR_UNKNOWN_ENCODING:
    case XML_ERR_UNSUPPORTED_ENCODING:
        return "the declared encoding is unknown";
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
    else if (error->code == XML_ERR_INVALID_ENCODING && !error->str1)
        note_failure(reader, "the declaration says UTF-16, but the text is UTF-8");
    else
        note_failure(reader, "%s", cause_of(error->code));
}

static int on_read(void *context, char *into, int most)
{
    struct xml_reader *reader = context;
    /* Both of these arrays double as they grow, within a tag that has not been reported yet. */
    if (reader->parser->maxatts > 4 * FIELDS_PER_ATTRIBUTE * MOST_ATTRIBUTES ||
        reader->parser->nsMax > 4 * MOST_ATTRIBUTES)
        note_failure(reader, "an element can have at most %d attributes and namespaces", MOST_ATTRIBUTES);
    if (xmlDictSize(reader->parser->dict) > MOST_NAMES)
        note_failure(reader, "a document can have at most %d different names", MOST_NAMES);
    struct slice bytes = SLICE("");
    reader->failed =
        reader->failed || !reader->source->read(reader->source, (size_t)most, &bytes, reader->err);
    if (reader->failed)
        return 0;
    /* An editor that saves as UTF-8 adds the mark, and leaves the old declaration standing. */
    if (!reader->has_read && slice_starts_with(bytes, BYTE_ORDER_MARK))
        reader->parser->options |= XML_PARSE_IGNORE_ENC;
    reader->has_read = true;
    memcpy(into, bytes.ptr, bytes.len);
    return (int)bytes.len;
}

/* After the root, libxml2 takes a NUL or a byte that it cannot decode for the end of the document. */
static bool stopped_short(const xmlParserInput *input)
{
    return input &&
           (input->cur < input->end || (input->buf && input->buf->raw && xmlBufUse(input->buf->raw)));
}

bool xml_read(struct xml_source *source, struct error *err)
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
    reader.tree.lease = reader.texts.lease = reader.json.lease = source->lease;
    reader.shape = source->schema ? shape_of_schema(source->schema, &reader.shapes) : NULL;
    reader.parser =
        must_have(xmlCreateIOParserCtxt(&handler, &reader, on_read, NULL, &reader, XML_CHAR_ENCODING_NONE));
    xmlCtxtUseOptions(reader.parser, XML_PARSE_NONET | (source->is_utf8 ? XML_PARSE_IGNORE_ENC : 0));

    /* Faults of encoding bypass the parser's handler, and would be printed. This one is the thread's own. */
    xmlSetStructuredErrorFunc(&reader, on_error);
    if (xmlParseDocument(reader.parser) != 0)
        note_failure(&reader, "%s", cause_of(0));
    else if (stopped_short(reader.parser->input))
        note_failure(&reader, "%s", cause_of(XML_ERR_INVALID_CHAR));
    xmlSetStructuredErrorFunc(NULL, NULL);

    xmlFreeParserCtxt(reader.parser);
    arena_release(&reader.shapes);
    arena_release(&reader.tree);
    buf_release(&reader.texts);
    buf_release(&reader.json);
    return !reader.failed;
}
