/* The input is a segment of a disk buffer's log. It is also tried as an entry's labels, which mutation would
 * rarely get past the checksums. */
#include <stdio.h>

#include "lib/buffer/scanner.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static char folder[] = P_tmpdir "/landfall-fuzz-XXXXXX";

static void require(bool promise)
{
    if (!promise)
        abort();
}

static void remove_folder(void)
{
    rmdir(folder);
}

static void scan(struct scanner *scanner, struct slice bytes)
{
    struct error err;
    struct find find;
    uint64_t covered = 0;
    for (require(scanner_next(scanner, &find, &err)); find.kind != FOUND_END;
         require(scanner_next(scanner, &find, &err))) {
        require(find.extent.start == covered && find.extent.end > covered);
        covered = find.extent.end;
        require(find.kind != FOUND_TORN_TAIL || covered == bytes.len);
        if (find.kind != FOUND_ENTRY)
            continue;
        SCOPED(arena_release) struct arena arena = {0};
        struct parcel parcel;
        require(scanner_load(scanner, &find, &arena, &parcel, &err));
        require(slice_equal(parcel.content.bytes,
                            (struct slice){bytes.ptr + find.content.start, extent_size(find.content)}));
    }
    require(covered == bytes.len);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice bytes = {(const char *)data, size};
    struct parcel parcel;
    if (size > ENTRY_HEAD_BYTES && entry_read_labels(slice_after(bytes, ENTRY_HEAD_BYTES), &parcel))
        require(entry_size(&parcel) <= size);

    static bool has_folder;
    if (!has_folder)
        require(has_folder = mkdtemp(folder) && atexit(remove_folder) == 0);
    struct segment segment = {.number = 1, .id = {"019b56f0-0000-7000-8000-5eed5eed5eed"}, .size = size};
    SCOPED(heap_release) char *path = segment_path(folder, &segment);
    FILE *file = fopen(path, "we");
    require(file && (!size || fwrite(data, size, 1, file) == 1) && fclose(file) == 0);

    struct error err;
    SCOPED(scanner_release) struct scanner scanner = SCANNER_CLOSED;
    require(scanner_open(&scanner, folder, &segment, &err));
    unlink(path);
    scan(&scanner, bytes);
    return 0;
}
