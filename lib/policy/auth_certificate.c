/* Client certificates. The server has checked the chain; this finds whose it is. */
#include "lib/policy/guard_private.h"
#include "lib/policy/subject.h"

static struct slice find(const struct attempt *attempt, struct arena *arena)
{
    (void)arena;
    return attempt->certificate ? digest_slice(&attempt->certificate->sha256) : SLICE("");
}

static struct verdict judge(const struct login *login)
{
    const struct client_certificate *certificate = login->attempt->certificate;
    if (!certificate->is_trusted)
        return (struct verdict){.refusal = "untrusted_certificate"};
    const struct map *holders = &login->policies->by_certificate;
    struct digest subject;
    const struct key_holder *named = subject_digest(slice_of(certificate->subject), &subject)
                                         ? map_get(holders, digest_slice(&subject))
                                         : NULL;
    const struct key_holder *holder = map_get(holders, digest_slice(&certificate->sha256)) ?: named;
    if (!holder)
        return (struct verdict){.refusal = "unknown_certificate"};
    if (holder->contested || (named && (named->contested || named->client != holder->client)))
        return (struct verdict){.refusal = "contested_credential"};
    const struct client *client = holder->client;
    return (struct verdict){NULL, client, holder->key->id,
                            client->certificate_uses[holder->key - client->policy->certificates]};
}

static bool is_foreign(const struct login *login)
{
    return !judge(login).client;
}

const struct authenticator certificate_authenticator = {
    .find = find, .is_foreign = is_foreign, .is_ambient = true, .judge = judge};
