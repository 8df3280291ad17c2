#include "lib/config/stand_in.h"

#include "lib/base/digest.h"

#define MARK "unset0secret"

static struct reporter *told;

static const char *const must_be_known[] = {"schemas", "policies", "type",  "sinks",     "sink",
                                            "store",   "source",   "table", "quarantine"};

/* For keys that take only text of one shape. */
static const struct {
    const char *key, *value;
} shapes[] = {
    {"allow_ips", "192.0.2.1"},
    {"authority", "https://" MARK ".invalid"},
    {"connection_string", "AccountName=" MARK ";AccountKey=" MARK},
    {"controller", "https://" MARK ".invalid"},
    {"jwks_url", "https://" MARK ".invalid"},
    {"listen", "127.0.0.1:0"},
    {"metrics_listen", "127.0.0.1:0"},
    {"path", "/Volumes/" MARK "/" MARK "/" MARK},
    {"portal", "https://" MARK ".invalid"},
    {"postgres", "postgresql://" MARK ".invalid"},
    {"public_url", "https://" MARK ".invalid"},
    {"sas", "sig=" MARK},
    {"schedule", "0 0 * * *"},
    {"trusted_proxies", "192.0.2.1"},
    {"url", "https://" MARK ".invalid"},
};

void stand_ins_allow(struct reporter *reporter)
{
    told = reporter;
}

bool stand_in_excuses(const struct error *why)
{
    if (told)
        report_warning(told, "not checked: %s", why->message);
    return told != NULL;
}

bool stand_in_suits(const char *key)
{
    for (size_t i = 0; i < COUNT_OF(must_be_known); i++)
        if (strcmp(key, must_be_known[i]) == 0)
            return false;
    return told != NULL;
}

/* It is a valid name and valid base64, is long enough for any key, and differs as the secrets would. */
const char *stand_in_word(struct arena *arena, const char *name)
{
    return arena_printf(arena, MARK "%.32s", digest_to_hex(sha256(slice_of(name))).text);
}

const char *stand_in_shape(struct arena *arena, const char *key, const char *text)
{
    if (strcmp(key, "sha256") == 0)
        return arena_printf(arena, "%s", digest_to_hex(sha256(slice_of(text))).text);
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        if (strcmp(key, shapes[i].key) == 0)
            return shapes[i].value;
    return text;
}

bool stand_in_within(const char *text)
{
    return told && text && strstr(text, MARK);
}
