/* The input is a JSON array: a schema, and then records. Whatever they are, nothing may crash, a refusal
 * must come with a reason, and a schema must neither differ from itself nor refuse what it was inferred from.
 */
#include "lib/record/reader.h"
#include "lib/schema/diff/diff.h"
#include "lib/schema/infer/infer.h"
#include "lib/schema/shape.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const struct validate_options with_formats = {.formats = true};

static struct schema *compile(const struct buf *text, enum schema_draft draft)
{
    const struct schema_loader_options options = {.draft = draft, .mapped_files_only = true};
    struct schema_loader *loader = schema_loader_new(&options);
    struct error err;
    struct schema *schema = schema_compile_text(loader, buf_slice(text), "/fuzz.json", &err);
    schema_loader_free(loader);
    return schema;
}

static struct schema *compile_node(const struct node *node, enum schema_draft draft)
{
    SCOPED(buf_release) struct buf text = {0};
    node_write(&text, node);
    return compile(&text, draft);
}

static void walk_shapes(struct shape *shape, const struct node *node)
{
    size_t index = 0;
    NODE_EACH_CHILD (child, node)
        walk_shapes(node->type == NODE_OBJECT ? shape_of_member(shape, node_key(child))
                                              : shape_of_item(shape, index++),
                    child);
}

static void try_records(const struct schema *schema, const struct node *input, struct arena *arena)
{
    struct shape *shape = shape_of_schema(schema, arena);
    NODE_EACH_CHILD (record, input) {
        struct violations why = {.arena = arena};
        if (schema_validate(schema, record, &with_formats, &why) != (why.count == 0))
            abort();
        walk_shapes(shape, record);
    }
}

static struct schema *infer(const struct node *input, struct arena *arena)
{
    struct inference *inference = inference_new(arena);
    NODE_EACH_CHILD (record, input)
        inference_add(inference, record, false);
    SCOPED(buf_release) struct buf text = {0};
    inference_write(inference, true, &text);
    struct schema *schema = compile(&text, DRAFT_2020_12);
    NODE_EACH_CHILD (record, input)
        if (!schema || !schema_validate(schema, record, &with_formats, NULL))
            abort();
    return schema;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct error err;
    const struct node *input = node_parse(&arena, (struct slice){(const char *)data, size}, 64, &err);
    if (!input || input->type != NODE_ARRAY || input->length == 0)
        return 0;
    enum schema_draft draft = (enum schema_draft)(size % (DRAFT_4 + 1));
    SCOPED(schema_release) struct schema *inferred = infer(input, &arena);
    SCOPED(schema_release) struct schema *schema = compile_node(input + 1, draft);
    if (!schema)
        return 0;
    try_records(schema, input, &arena);
    schema_diff(schema, inferred, &arena);

    SCOPED(buf_release) struct buf bundle = {0};
    schema_bundle(schema, &bundle);
    SCOPED(schema_release) struct schema *twin = compile(&bundle, draft);
    if (!twin || schema_diff(schema, twin, &arena))
        abort();
    return 0;
}
