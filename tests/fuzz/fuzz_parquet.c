/* The input is a Parquet file. What can be read of it must come back the same from a file of our own. */
#include "lib/table/rows.h"

enum { MAX_ROWS = 300, MAX_MEMORY = 8 << 20 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool promise)
{
    if (!promise)
        abort();
}

static void read_statistics(const struct parquet_reader *reader, const struct parquet_field *field)
{
    if (!field->child_count)
        require(parquet_reader_statistics(reader, field).nulls >= -1);
    for (size_t i = 0; i < field->child_count; i++)
        read_statistics(reader, &field->children[i]);
}

/* Appends the rows as JSON, and gives them to `copy` unless that is NULL. */
static bool read_rows(struct parquet_reader *reader, const struct columns *columns, struct buf *json,
                      struct parquet_writer *copy)
{
    struct error err;
    struct parquet_value *row;
    if (!parquet_reader_select(reader, &columns->fields, &err))
        return false;
    for (size_t count = 0; count < MAX_ROWS && json->len < MAX_MEMORY; count++) {
        if (!parquet_read_row(reader, &row, &err) || (row && copy && !parquet_write_row(copy, row, &err)))
            return false;
        if (!row)
            break;
        row_to_json(columns, row, json);
    }
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err;
    struct parquet_source source = parquet_source_of((struct slice){(const char *)data, size});
    source.max_memory = MAX_MEMORY;
    SCOPED(parquet_reader_release) struct parquet_reader *reader = parquet_reader_open(source, &err);
    if (!reader)
        return 0;
    read_statistics(reader, parquet_reader_schema(reader));
    SCOPED(columns_release) struct columns *columns = columns_of_file(reader, &err);
    if (!columns)
        return 0;

    SCOPED(buf_release) struct buf file = {0};
    SCOPED(buf_release) struct buf first = {0};
    SCOPED(buf_release) struct buf second = {0};
    struct parquet_writer_options options = {parquet_write_to_buf, &file, .group_bytes = 4096,
                                             .page_bytes = 256};
    SCOPED(parquet_writer_release)
    struct parquet_writer *writer = parquet_writer_new(&columns->fields, &options);
    if (!read_rows(reader, columns, &first, writer))
        return 0;
    require(parquet_writer_finish(writer, &err));
    SCOPED(parquet_reader_release)
    struct parquet_reader *again = parquet_reader_open(parquet_source_of(buf_slice(&file)), &err);
    require(again && read_rows(again, columns, &second, NULL) &&
            slice_equal(buf_slice(&first), buf_slice(&second)));
    return 0;
}
