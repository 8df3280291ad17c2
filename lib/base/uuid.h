/* Request ids. */
#pragma once

#include "lib/base/slice.h"

enum { UUID_LENGTH = 36 };

struct uuid {
    char text[UUID_LENGTH + 1];
};

/* A random UUIDv7 for that time. Threads: any. */
struct uuid uuid_new(int64_t time_ms);

/* A UUIDv7 that is always the same for one time and seed, for work that must repeat under its old name. */
struct uuid uuid_derive(int64_t time_ms, struct slice seed);

/* Takes either letter case and gives lower case. */
bool uuid_parse(struct slice text, struct uuid *out);

/* Only an id of the kind that Landfall makes tells a time. */
bool uuid_has_time(const struct uuid *id);
int64_t uuid_time_ms(const struct uuid *id);

/* The same in 16 bytes, which sort as the text does. */
struct uuid_bytes {
    unsigned char bytes[16];
};

struct uuid_bytes uuid_to_bytes(const struct uuid *id);
struct uuid uuid_from_bytes(const struct uuid_bytes *id);
int64_t uuid_bytes_time_ms(const struct uuid_bytes *id);
