/* The input is a Delta commit, or a checkpoint. What can be read of it must come back from our own
 * checkpoint. */
#include "lib/delta/checkpoint.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool promise)
{
    if (!promise)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice input = {(const char *)data, size};
    struct error err;
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(snapshot_release) struct snapshot first = SNAPSHOT_EMPTY;
    SCOPED(snapshot_release) struct snapshot second = SNAPSHOT_EMPTY;
    SCOPED(buf_release) struct buf checkpoint = {0};
    int64_t rows;
    bool is_read = slice_starts_with(input, SLICE("PAR1")) ? delta_checkpoint_read(&first, input, &err)
                                                           : snapshot_apply_commit(&first, input, &err);
    if (!is_read || !snapshot_check(&first, DELTA_MAINTAIN, &err))
        return 0;
    snapshot_partition_columns(&first, &arena);
    require(delta_checkpoint_write(&first, 0, &checkpoint, &rows, &err));
    require(delta_checkpoint_read(&second, buf_slice(&checkpoint), &err));
    require(snapshot_check(&second, DELTA_READ, &err) &&
            slice_equal(first.columns->text, second.columns->text));

    size_t count;
    const struct delta_file **files = snapshot_live_files(&first, &arena, &count);
    for (size_t i = 0; i < count; i++) {
        if (files[i]->has_deletion_vector)
            return 0;
    }
    for (size_t i = 0; i < count; i++) {
        const struct delta_file *again = snapshot_file(&second, files[i]->spelling);
        require(again && again->add && again->size == files[i]->size);
    }
    return 0;
}
