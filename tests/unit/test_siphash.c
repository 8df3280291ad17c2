/* The list of blocked subjects stores these hashes, so they are held to OpenSSL's. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <openssl/evp.h>

#include "lib/block/siphash.h"

static void every_length_hashes_as_in_openssl(void **state)
{
    (void)state;
    unsigned char text[300], expected[sizeof(struct sip_block)];
    struct sip_block key = {{0x0706050403020100, 0x0f0e0d0c0b0a0908}};
    for (size_t length = 0; length < sizeof text; length++) {
        text[length] = (unsigned char)(length * 37);
        assert_non_null(EVP_Q_mac(NULL, "SIPHASH", NULL, NULL, NULL, &key, sizeof key, text, length, expected,
                                  sizeof expected, NULL));
        struct sip_block hash = siphash(&key, (struct slice){(const char *)text, length});
        assert_memory_equal(&hash, expected, sizeof expected);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_length_hashes_as_in_openssl)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
