/* What a stranger sends to a webhook's route: a line for the signature's header, one for the time, one for
 * the id, and then the body. Nothing that the fuzzer makes may pass, and the right signature must pass
 * beside it. The first line is also read as a certificate's subject. */
#include "lib/base/digest.h"
#include "lib/base/encode.h"
#include "lib/policy/subject.h"
#include "lib/sender/webhook.h"

#define SECRET "a secret that no seed was signed with"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const char *take_line(struct slice *input, struct arena *arena)
{
    struct slice line = SLICE("");
    slice_split(input, '\n', &line);
    return arena_text(arena, line);
}

static const char *first_name(const char *names, struct arena *arena)
{
    return names ? arena_text(arena, (struct slice){names, strcspn(names, " ")}) : "Unused";
}

static void try_scheme(const char *name, const char *const lines[static 3], struct slice body,
                       struct arena *arena)
{
    struct webhook webhook = {name, *scheme_named(name), SLICE(SECRET)};
    const struct scheme *scheme = &webhook.scheme;
    struct field items[] = {{first_name(scheme->header, arena), lines[0]},
                            {first_name(scheme->timestamp_header, arena), lines[1]},
                            {first_name(scheme->sender.id_headers, arena), lines[2]}};
    struct fields headers = {items, COUNT_OF(items)};
    if (webhook_verify(&webhook, headers, body, 1800000000000) >= PROOF_STALE)
        abort();

    SCOPED(buf_release) struct buf right = {0};
    if (strcmp(name, "slack") == 0) {
        buf_printf(&right, "v0:%s:", lines[1]);
        buf_add(&right, body);
        struct digest_hex signature = digest_to_hex(hmac_sha256(SLICE(SECRET), buf_slice(&right)));
        items[0].value = arena_printf(arena, "%s,v0=%s", lines[0], signature.text);
        if (webhook_verify(&webhook, headers, body, 1800000000000) < PROOF_STALE)
            abort();
    }

    struct message message = {headers, "application/x-www-form-urlencoded", body, .arena = arena};
    struct greeting greeting = {0};
    if (scheme->sender.greet && scheme->sender.greet(&message, "POST", &greeting))
        json_decref(greeting.body);
    SCOPED(buf_release) struct buf room = {0};
    struct error err;
    sender_open(&scheme->sender, &message, &room, &err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"standard", "github", "stripe", "shopify", "slack"};
    SCOPED(arena_release) struct arena arena = {0};
    struct slice input = {(const char *)data, size};
    const char *lines[3];
    for (size_t i = 0; i < COUNT_OF(lines); i++)
        lines[i] = take_line(&input, &arena);
    SCOPED(buf_release) struct buf body = {0};
    buf_reserve(&body, input.len);
    buf_add(&body, input);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        try_scheme(names[i], lines, buf_slice(&body), &arena);
    struct digest subject;
    subject_digest(slice_of(lines[0]), &subject);
    return 0;
}
