/* Shared by the files of the Snowflake source. */
#pragma once

#include <openssl/types.h>

#include "lib/source/driver.h"

struct snowflake_config {
    const char *account, *user;
    const char *private_key_file, *passphrase;
    const char *warehouse, *database, *schema, *role;
    const char *url, *ca_file;
    int64_t timeout_ms;
};

/* Ownership: EVP_PKEY_free() the result. */
EVP_PKEY *snowflake_load_key(const struct snowflake_config *config, struct error *err);

/* Appends a key-pair JWT that is good from now. */
bool snowflake_add_token(struct buf *out, const struct snowflake_config *config, EVP_PKEY *key,
                         struct error *err);

/* The type of a member of a result's "rowType". */
enum value_type snowflake_type(const json_t *column);

/* Dates and times come as counts from 1970. If `value` is one, this rewrites it into `room` as SQL spells
 * it. False if it is no such count. */
enum { SNOWFLAKE_TIME_BYTES = 64 };
bool snowflake_spell_time(struct value *value, char room[SNOWFLAKE_TIME_BYTES]);
