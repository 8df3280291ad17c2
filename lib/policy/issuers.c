/* Finds the few token rules that a token could match, however many clients there are. */
#include "lib/policy/policy_private.h"

static void release_issuer(void *issuer)
{
    map_release(&((struct issuer *)issuer)->by_subject);
}

static void index_rule(struct policy_set *set, const struct client *client, const struct token_rule *rule)
{
    struct issuer *issuer = map_get(&set->by_issuer, slice_of(rule->issuer));
    if (!issuer) {
        issuer = arena_alloc(&set->arena, sizeof *issuer);
        arena_defer(&set->arena, release_issuer, issuer);
        map_put(&set->by_issuer, slice_of(rule->issuer), issuer);
    }
    struct rule_holder *holder = arena_alloc(&set->arena, sizeof *holder);
    *holder = (struct rule_holder){.client = client, .rule = rule};
    if (rule->subject) {
        holder->next = map_put(&issuer->by_subject, slice_of(rule->subject), holder);
        holder->next = holder->next ? holder->next : issuer->any_subject;
    } else {
        holder->next = issuer->any_subject;
        issuer->any_subject = holder;
    }
}

const struct rule_holder *issuer_rules(const struct issuer *issuer, const char *subject)
{
    const struct rule_holder *named = subject ? map_get(&issuer->by_subject, slice_of(subject)) : NULL;
    return named ? named : issuer->any_subject;
}

/* Looks only at the rules indexed before this one, and names the worst, so a pair is reported once. */
static void report_overlap(const struct rule_holder *holder, struct reporter *reporter)
{
    const struct rule_holder *rival = NULL;
    enum overlap worst = OVERLAP_NONE;
    for (const struct rule_holder *other = holder->next; other; other = other->next) {
        enum overlap overlap =
            other->client == holder->client ? OVERLAP_NONE : token_rules_overlap(holder->rule, other->rule);
        if (overlap > worst) {
            worst = overlap;
            rival = other;
        }
    }
    if (worst == OVERLAP_FULL)
        report_error(reporter,
                     "%s: %s and %s of %s could match one token, which would work for neither; "
                     "give each its own subject or claims",
                     holder->client->policy->path, holder->rule->id, rival->rule->id,
                     rival->client->policy->path);
    else if (worst == OVERLAP_IN_LISTS)
        report_warning(
            reporter,
            "%s: %s and %s of %s could match one token that lists the audiences or claims of both, "
            "which would work for neither",
            holder->client->policy->path, holder->rule->id, rival->rule->id, rival->client->policy->path);
}

static void index_some(struct policy_set *set, bool with_subject, struct reporter *reporter)
{
    for (const struct client *client = set->clients; client < set->clients + set->count; client++) {
        for (size_t i = 0; i < client->policy->rule_count; i++) {
            const struct token_rule *rule = &client->policy->rules[i];
            if ((rule->subject != NULL) != with_subject)
                continue;
            index_rule(set, client, rule);
            report_overlap(issuer_rules(map_get(&set->by_issuer, slice_of(rule->issuer)), rule->subject),
                           reporter);
        }
    }
}

void policy_index_rules(struct policy_set *set, struct reporter *reporter)
{
    /* The rules for any subject go first, as they are the tail of every subject's list. */
    index_some(set, false, reporter);
    index_some(set, true, reporter);
}
