/* The log's format: what is written is read back, and whatever happens to one entry spares the others. */
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include <cmocka.h>
#undef fail

#include "lib/buffer/scanner.h"

static const struct segment example = {.number = 1, .id = {"019b56f0-0000-7000-8000-5eed5eed5eed"}};

static struct parcel meal(struct slice content)
{
    return (struct parcel){.origin = {{"019ca877-5fa0-7000-8000-000000000001"}, 1772352900000, "acme"},
                           .table = "meal",
                           .version = "current",
                           .content.bytes = content,
                           .records = 1};
}

static void add_entry(struct buf *log, const char *marker, struct parcel parcel)
{
    entry_begin(log, marker, &parcel);
    buf_add(log, parcel.content.bytes);
}

static void add_meal(struct buf *log, struct slice content)
{
    add_entry(log, segment_marker(&example), meal(content));
}

static void open_bytes(struct scanner *scanner, struct slice bytes)
{
    char folder[] = P_tmpdir "/landfall-test-XXXXXX";
    assert_non_null(mkdtemp(folder));
    struct segment segment = example;
    segment.size = bytes.len;
    SCOPED(heap_release) char *path = segment_path(folder, &segment);
    SCOPED(fd_release) int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    struct error err;
    assert_true(fd_write(fd, bytes) && scanner_open(scanner, folder, &segment, &err));
    assert_true(unlink(path) == 0 && rmdir(folder) == 0);
}

/* One letter a find: Entry, Torn tail or Damage. */
static void assert_finds(struct slice bytes, const char *expected)
{
    SCOPED(scanner_release) struct scanner scanner = SCANNER_CLOSED;
    SCOPED(buf_release) struct buf letters = {0};
    open_bytes(&scanner, bytes);
    struct error err;
    for (struct find find; scanner_next(&scanner, &find, &err) && find.kind != FOUND_END;)
        buf_add_char(&letters, " ETD"[find.kind]);
    assert_string_equal(buf_text(&letters), expected);
}

static void every_label_comes_back(void **state)
{
    (void)state;
    struct parcel sent = meal(SLICE("not\0json")), read;
    sent.zone = ZONE_BAD_FILES;
    sent.key_pointer = "";
    sent.reason = SLICE("{}");
    sent.key_tag = SLICE("\0\1\2");
    sent.replace = true;
    SCOPED(buf_release) struct buf log = {0};
    add_entry(&log, segment_marker(&example), sent);
    assert_int_equal(log.len, entry_size(&sent));

    SCOPED(scanner_release) struct scanner scanner = SCANNER_CLOSED;
    SCOPED(arena_release) struct arena arena = {0};
    struct find find;
    struct error err;
    open_bytes(&scanner, buf_slice(&log));
    assert_true(scanner_next(&scanner, &find, &err));
    assert_true(scanner_load(&scanner, &find, &arena, &read, &err));
    assert_string_equal(read.origin.id.text, sent.origin.id.text);
    assert_true(read.origin.time_ms == sent.origin.time_ms && read.zone == sent.zone && read.records == 1 &&
                read.replace);
    assert_string_equal(read.table, "meal");
    assert_string_equal(read.version, "current");
    assert_string_equal(read.origin.client, "acme");
    assert_string_equal(read.key_pointer, "");
    assert_null(read.folder);
    assert_true(slice_equal(read.reason, sent.reason) && slice_equal(read.key_tag, sent.key_tag));
    assert_true(slice_equal(read.content.bytes, sent.content.bytes));
}

static void a_cut_at_any_byte_is_a_torn_tail(void **state)
{
    (void)state;
    SCOPED(buf_release) struct buf log = {0};
    add_meal(&log, SLICE("{\"id\":1}\n"));
    size_t first = log.len;
    add_meal(&log, SLICE("{\"id\":2}\n"));
    for (size_t size = first + 1; size < log.len; size++)
        assert_finds((struct slice){log.ptr, size}, "ET");
}

static void a_blank_sector_is_a_torn_tail_only_in_the_last_entry(void **state)
{
    (void)state;
    SCOPED(buf_release) struct buf body = {0};
    SCOPED(buf_release) struct buf log = {0};
    buf_printf(&body, "%2000s\n", "{}");
    add_meal(&log, buf_slice(&body));
    memset(log.ptr + 512, 0, 512);
    assert_finds(buf_slice(&log), "T");
    add_meal(&log, SLICE("{}\n"));
    assert_finds(buf_slice(&log), "DE");
}

static void a_flip_of_any_byte_is_damage_to_that_entry_alone(void **state)
{
    (void)state;
    SCOPED(buf_release) struct buf log = {0};
    for (int i = 0; i < 3; i++)
        add_meal(&log, SLICE("{\"id\":1}\n"));
    const char *const expected[] = {"DEE", "EDE", "EED"};
    for (size_t at = 0; at < log.len; at++) {
        log.ptr[at] ^= 0x40;
        assert_finds(buf_slice(&log), expected[at / (log.len / 3)]);
        log.ptr[at] ^= 0x40;
    }
}

static void the_next_entry_is_found_wherever_a_window_ends(void **state)
{
    (void)state;
    enum { WINDOW = 128 << 10 };
    for (size_t gap = WINDOW - 16; gap < WINDOW + 4; gap++) {
        SCOPED(buf_release) struct buf log = {0};
        buf_printf(&log, "%*s", (int)gap, "");
        add_meal(&log, SLICE("{}\n"));
        assert_finds(buf_slice(&log), "DE");
    }
}

static void a_body_cannot_pose_as_an_entry(void **state)
{
    (void)state;
    SCOPED(buf_release) struct buf body = {0};
    SCOPED(buf_release) struct buf log = {0};
    add_entry(&body, "0123456789ab", meal(SLICE("{\"unchecked\":true}\n")));
    add_meal(&log, buf_slice(&body));
    add_meal(&log, SLICE("{}\n"));
    log.ptr[0] = '?';
    assert_finds(buf_slice(&log), "DE");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_label_comes_back),
        cmocka_unit_test(a_cut_at_any_byte_is_a_torn_tail),
        cmocka_unit_test(a_blank_sector_is_a_torn_tail_only_in_the_last_entry),
        cmocka_unit_test(a_flip_of_any_byte_is_damage_to_that_entry_alone),
        cmocka_unit_test(the_next_entry_is_found_wherever_a_window_ends),
        cmocka_unit_test(a_body_cannot_pose_as_an_entry),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
