/* Linked with --wrap into a copy of the program that only the benchmarks run. It keeps the HTTP loop and
 * the syncs, and drops the key check, the parse and the validation: what is left is the ceiling. */
#include "lib/ingest/validation.h"

typeof(guard_admit) __wrap_guard_admit;
typeof(sift_records) __wrap_sift_records;

enum admission __wrap_guard_admit(struct guard *guard, const struct policy_set *policies,
                                  const struct attempt *attempt, struct caller *caller, struct error *err)
{
    (void)guard, (void)attempt, (void)err;
    caller->client = policy_set_client(policies, 0);
    return ADMITTED;
}

bool __wrap_sift_records(struct sift *sift, const struct refusal *refusals, size_t refusal_count,
                         struct error *err)
{
    (void)refusals, (void)refusal_count, (void)err;
    sift->good = sift->text;
    sift->good_count = 1;
    return true;
}
