/* Parquet as a file format: JSON Lines to typed rows, and back. */
#include "lib/table/format.h"
#include "lib/table/rows.h"

struct writing {
    struct consumer runs, *file;
    struct row_writer *rows;
};

static bool write_piece(void *context, struct slice bytes, struct error *err)
{
    struct writing *writing = context;
    return writing->file->consume(writing->file, bytes, err);
}

static bool write_run(struct consumer *runs, struct slice run, struct error *err)
{
    return row_writer_add_lines(CONTAINER_OF(runs, struct writing, runs)->rows, run, err);
}

static bool write_parquet(struct file_source *lines, struct typing *typing, struct consumer *file,
                          struct error *err)
{
    struct writing writing = {{write_run}, file};
    writing.rows = row_writer_new(typing->columns, (struct parquet_writer_options){write_piece, &writing});
    struct row_counts counts = {0};
    bool is_written =
        jsonl_format.read(lines, &writing.runs, err) && row_writer_finish(writing.rows, &counts, err);
    row_writer_release(&writing.rows);
    typing->rescued = counts.rescued;
    return is_written;
}

static bool read_range(void *context, uint64_t offset, size_t length, struct buf *out, struct error *err)
{
    struct file_source *file = context;
    return file->read_range(file, offset, length, out, err);
}

static bool read_parquet(struct file_source *file, struct consumer *lines, struct error *err)
{
    struct parquet_source source = {.read = read_range, .context = file};
    if (!file->measure(file, &source.size, err))
        return false;
    SCOPED(parquet_reader_release) struct parquet_reader *reader = parquet_reader_open(source, err);
    SCOPED(columns_release) struct columns *columns = reader ? columns_of_file(reader, err) : NULL;
    return columns && parquet_reader_select(reader, &columns->fields, err) &&
           rows_to_lines(reader, columns, NULL, lines, err);
}

const struct file_format parquet_format = {
    .suffix = ".parquet",
    .content_type = "application/vnd.apache.parquet",
    .is_typed = true,
    .write = write_parquet,
    .read = read_parquet,
};
