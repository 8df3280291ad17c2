/* Linked with --wrap into a copy of the program that only the benchmarks run. It keeps the HTTP loop and
 * the syncs, and drops the key check, the parse and the validation: what is left is the ceiling. */
#include "lib/ingest/validation.h"

typeof(guard_admit) __wrap_guard_admit;
typeof(validate_records) __wrap_validate_records;

enum admission __wrap_guard_admit(struct guard *guard, const struct policy_set *policies,
                                  const struct attempt *attempt, struct caller *caller, struct error *err)
{
    (void)guard, (void)attempt, (void)err;
    caller->client = policy_set_client(policies, 0);
    return ADMITTED;
}

bool __wrap_validate_records(struct validation *validation, const struct refusal *refusals,
                             size_t refusal_count, struct error *err)
{
    (void)refusals, (void)refusal_count, (void)err;
    validation->good = validation->text;
    validation->good_count = 1;
    return true;
}
