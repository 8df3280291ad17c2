/* Any text as a schedule. One that is accepted must fire, on whole seconds and in order. */
#include "lib/base/clock.h"
#include "lib/schedule/cron.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cron cron;
    struct error err;
    if (!cron_parse((struct slice){(const char *)data, size}, &cron, &err))
        return 0;
    int64_t after_ms = -1, next_ms, again_ms;
    int firings = 0;
    for (; firings < 3 && cron_next(&cron, after_ms, &next_ms); firings++, after_ms = next_ms)
        if (next_ms <= after_ms || next_ms % SECOND_MS || !cron_next(&cron, next_ms - 1, &again_ms) ||
            again_ms != next_ms)
            abort();
    if (!firings)
        abort();
    return 0;
}
