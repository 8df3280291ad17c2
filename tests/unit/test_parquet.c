#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#undef fail /* ours is the one in error.h */

#include "lib/table/rows.h"

static struct columns *columns_for(const char *schema_text)
{
    struct error err;
    struct schema_loader_options options = {0};
    struct schema_loader *loader = schema_loader_new(&options);
    SCOPED(schema_release)
    struct schema *schema = schema_compile_text(loader, slice_of(schema_text), "t.json", &err);
    schema_loader_free(loader);
    assert_non_null(schema);
    struct columns *columns = columns_from_schema(schema, &(struct column_options){0}, &err);
    assert_non_null(columns);
    return columns;
}

static const char nested[] =
    "{\"properties\":{\"n\":{\"type\":\"integer\"},\"s\":{\"type\":\"string\"},\"l\":{\"type\":\"array\","
    "\"items\":"
    "{\"properties\":{\"b\":{\"type\":\"boolean\"},"
    "\"m\":{\"type\":\"object\",\"additionalProperties\":{\"type\":\"number\"}}}}}}}";

/* `s` repeats at first and is unique later, so that its dictionary is given up in the middle of a chunk. */
static void add_records(struct buf *lines, int count)
{
    static const char *const lists[] = {
        "", ",\"l\":[]", ",\"l\":[null,{}]",
        ",\"l\":[{\"b\":true,\"m\":{}},{\"b\":false,\"m\":{\"x\":0.5,\"y\":null}}]"};
    for (int i = 0; i < count; i++)
        buf_printf(lines, "{\"n\":%d,\"s\":\"text %d\"%s}\n", i - 7, i % 1000 < 300 ? i % 3 : i * 7919,
                   lists[i % 50 < 20 ? 3 : i * i % 7 % 4]);
}

static void write_file(const struct columns *columns, struct slice lines, struct buf *file)
{
    struct error err;
    struct parquet_writer_options options = {parquet_write_to_buf, file, .group_bytes = 200000,
                                             .page_bytes = 1000};
    SCOPED(row_writer_release) struct row_writer *writer = row_writer_new(columns, options);
    assert_true(row_writer_add_lines(writer, lines, &err) && row_writer_finish(writer, NULL, &err));
}

static bool read_file(struct parquet_source source, const struct columns *columns, struct buf *lines,
                      struct error *err)
{
    SCOPED(parquet_reader_release) struct parquet_reader *reader = parquet_reader_open(source, err);
    struct parquet_value *row;
    if (!reader || !parquet_reader_select(reader, &columns->fields, err))
        return false;
    while (parquet_read_row(reader, &row, err)) {
        if (!row)
            return true;
        row_to_json(columns, row, lines);
        buf_add_char(lines, '\n');
    }
    return false;
}

static void rows_come_back_across_pages_and_row_groups(void **state)
{
    (void)state;
    struct error err;
    SCOPED(columns_release) struct columns *columns = columns_for(nested);
    SCOPED(buf_release) struct buf sent = {0};
    SCOPED(buf_release) struct buf file = {0};
    SCOPED(buf_release) struct buf read = {0};
    add_records(&sent, 9000);
    write_file(columns, buf_slice(&sent), &file);
    assert_true(read_file(parquet_source_of(buf_slice(&file)), columns, &read, &err));
    assert_true(slice_equal(buf_slice(&sent), buf_slice(&read)));

    SCOPED(parquet_reader_release)
    struct parquet_reader *reader = parquet_reader_open(parquet_source_of(buf_slice(&file)), &err);
    const struct parquet_field *fields = parquet_reader_schema(reader)->children;
    struct parquet_statistics n = parquet_reader_statistics(reader, &fields[0]);
    struct parquet_statistics rescued = parquet_reader_statistics(reader, &fields[3]);
    assert_true(n.nulls == 0 && n.min.integer == -7 && n.max.integer == 8992);
    assert_true(rescued.nulls == 9000 && !rescued.min.present);
}

struct ranges {
    struct slice file;
    size_t longest;
};

static bool read_range(void *context, uint64_t offset, size_t length, struct buf *out, struct error *err)
{
    struct ranges *ranges = context;
    assert_true(offset + length <= ranges->file.len);
    ranges->longest = length > ranges->longest ? length : ranges->longest;
    buf_add(out, (struct slice){ranges->file.ptr + offset, length});
    return buf_check(out, err);
}

static void a_file_larger_than_the_readers_memory_is_read_by_ranges(void **state)
{
    (void)state;
    struct error err;
    SCOPED(columns_release) struct columns *columns = columns_for(nested);
    SCOPED(buf_release) struct buf sent = {0};
    SCOPED(buf_release) struct buf file = {0};
    SCOPED(buf_release) struct buf read = {0};
    for (uint64_t i = 0, random = 1; i < 150000; i++)
        buf_printf(&sent, "{\"n\":%lld}\n", (long long)(random = random * 6364136223846793005U + 1));
    struct parquet_writer_options options = {parquet_write_to_buf, &file, .page_bytes = 30000};
    SCOPED(row_writer_release) struct row_writer *writer = row_writer_new(columns, options);
    assert_true(row_writer_add_lines(writer, buf_slice(&sent), &err) &&
                row_writer_finish(writer, NULL, &err));
    struct ranges ranges = {buf_slice(&file)};
    assert_true(file.len > 1000000);
    assert_true(
        read_file((struct parquet_source){file.len, read_range, &ranges, 600000}, columns, &read, &err));
    assert_true(slice_equal(buf_slice(&sent), buf_slice(&read)));
    assert_true(ranges.longest < 300000);
}

static void a_file_is_read_by_columns_that_it_lacks(void **state)
{
    (void)state;
    struct error err;
    SCOPED(columns_release) struct columns *old = columns_for(nested);
    SCOPED(columns_release)
    struct columns *other =
        columns_for("{\"properties\":{\"new\":{\"type\":\"string\"},"
                    "\"l\":{\"type\":\"array\",\"items\":{\"properties\":{\"c\":{\"type\":\"integer\"}}}}}}");
    SCOPED(columns_release)
    struct columns *retyped = columns_for("{\"properties\":{\"n\":{\"type\":\"string\"}}}");
    SCOPED(buf_release) struct buf sent = {0};
    SCOPED(buf_release) struct buf file = {0};
    SCOPED(buf_release) struct buf read = {0};
    buf_add_text(&sent, "{\"n\":1,\"l\":[{\"b\":true},null],\"new\":\"was rescued\"}\n{\"l\":[]}\n{}\n");
    write_file(old, buf_slice(&sent), &file);
    assert_true(read_file(parquet_source_of(buf_slice(&file)), other, &read, &err));
    assert_string_equal(buf_text(&read), "{\"new\":\"was rescued\",\"l\":[{},null]}\n{\"l\":[]}\n{}\n");
    assert_false(read_file(parquet_source_of(buf_slice(&file)), retyped, &read, &err));
    assert_string_equal(err.message, "column n: it has another type in this file than in the table");
}

static void damage_to_any_page_is_an_error_or_harmless(void **state)
{
    (void)state;
    struct error err;
    SCOPED(columns_release) struct columns *columns = columns_for(nested);
    SCOPED(buf_release) struct buf sent = {0};
    SCOPED(buf_release) struct buf file = {0};
    SCOPED(buf_release) struct buf read = {0};
    add_records(&sent, 60);
    write_file(columns, buf_slice(&sent), &file);
    uint32_t footer_bytes;
    memcpy(&footer_bytes, file.ptr + file.len - 8, sizeof footer_bytes);
    size_t noticed = 0, pages_end = file.len - 8 - footer_bytes;
    for (size_t at = 0; at < file.len; at++, read.len = 0) {
        assert_false(read_file(parquet_source_of((struct slice){file.ptr, at}), columns, &read, &err));
        assert_non_null(strstr(err.message, "damaged"));
        file.ptr[at] ^= 0x10;
        /* The footer has no checksum, so there it is enough not to crash. */
        if (!read_file(parquet_source_of(buf_slice(&file)), columns, &read, &err))
            noticed += at < pages_end;
        else if (at < pages_end)
            assert_true(slice_equal(buf_slice(&sent), buf_slice(&read)));
        file.ptr[at] ^= 0x10;
    }
    assert_true(noticed > pages_end * 3 / 4);
}

static void merging_keeps_what_exists_and_adds_the_rest(void **state)
{
    (void)state;
    static const char foreign[] =
        "{\"type\":\"struct\",\"fields\":[{\"name\":\"n\",\"type\":\"double\",\"nullable\":false,"
        "\"metadata\":{\"comment\":\"theirs\"}},{\"name\":\"l\",\"type\":{\"type\":\"array\",\"elementType\":"
        "{\"type\":\"struct\",\"fields\":[{\"name\":\"z\",\"type\":\"timestamp_ntz\",\"nullable\":true,"
        "\"metadata\":{}}]},\"containsNull\":true},\"nullable\":true,\"metadata\":{}}]}";
    struct error err;
    SCOPED(columns_release) struct columns *existing = columns_parse(slice_of(foreign), &err);
    SCOPED(columns_release) struct columns *wanted = columns_for(nested);
    SCOPED(columns_release) struct columns *merged = columns_merge(existing, wanted);
    SCOPED(columns_release) struct columns *again = columns_merge(merged, wanted);
    assert_string_equal(existing->text.ptr, foreign);
    assert_true(columns_can_take(existing, wanted, &err));
    assert_string_equal(again->text.ptr, merged->text.ptr);
    const struct column *top = merged->root.children, *element = top[1].children;
    assert_true(merged->root.child_count == 4 && top[0].type == PARQUET_DOUBLE && merged->rescued == &top[3]);
    assert_true(element->child_count == 3 && strcmp(element->children[1].name, "b") == 0);
    assert_non_null(strstr(merged->text.ptr, "\"nullable\":false,\"metadata\":{\"comment\":\"theirs\"}"));

    SCOPED(columns_release)
    struct columns *retyped = columns_for("{\"properties\":{\"l\":{\"type\":\"array\",\"items\":{"
                                          "\"properties\":{\"b\":{\"type\":\"string\"}}}}}}");
    SCOPED(columns_release)
    struct columns *recased = columns_for("{\"properties\":{\"N\":{\"type\":\"number\"}}}");
    assert_false(columns_can_take(merged, retyped, &err));
    assert_string_equal(err.message, "column l.*.b is boolean, and cannot become string");
    assert_false(columns_can_take(merged, recased, &err));
    assert_string_equal(err.message, "column n holds \"n\", and cannot hold \"N\" too");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_come_back_across_pages_and_row_groups),
        cmocka_unit_test(a_file_larger_than_the_readers_memory_is_read_by_ranges),
        cmocka_unit_test(a_file_is_read_by_columns_that_it_lacks),
        cmocka_unit_test(damage_to_any_page_is_an_error_or_harmless),
        cmocka_unit_test(merging_keeps_what_exists_and_adds_the_rest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
