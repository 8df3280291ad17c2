/* The examples in Amazon's description of Signature Version 4. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#undef fail /* ours is the one in error.h */

#include "lib/base/digest.h"
#include "lib/store/sigv4.h"

static const struct credential keys = {"AKIAIOSFODNN7EXAMPLE", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"};

static struct sigv4 example(const char *path)
{
    struct sigv4 sigv4 = {&keys, "us-east-1", .host = "examplebucket.s3.amazonaws.com", .path = path};
    assert_true(time_parse(SLICE("2013-05-24"), &sigv4.time_ms));
    return sigv4;
}

static void a_listing_is_signed_as_amazon_signs_it(void **state)
{
    (void)state;
    SCOPED(arena_release) struct arena arena = {0};
    struct sigv4 sigv4 = example("/");
    struct http_request request = {.method = "GET"};
    sigv4_authorize(&sigv4, "max-keys=2&prefix=J", digest_to_hex(sha256(SLICE(""))).text, &request, &arena);
    assert_string_equal(strstr(request.headers[3], "SignedHeaders="),
                        "SignedHeaders=host;x-amz-content-sha256;x-amz-date, "
                        "Signature=34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7");
}

static void a_link_is_signed_as_amazon_signs_it(void **state)
{
    (void)state;
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(buf_release) struct buf query = {0};
    struct sigv4 sigv4 = example("/test.txt");
    sigv4_presign(&sigv4, 86400, &query, &arena);
    assert_string_equal(strrchr(buf_text(&query), '&'),
                        "&X-Amz-Signature=aeeed9bbccd4d02ee5c0109b86d86835f995330da4c265957d157751f604d404");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_listing_is_signed_as_amazon_signs_it),
        cmocka_unit_test(a_link_is_signed_as_amazon_signs_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
