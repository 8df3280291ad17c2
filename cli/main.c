#include <signal.h>

#include "cli/dispatch.h"

static const struct command *const commands[] = {
    &init_command, &serve_command,   &check_command, &key_command,   &validate_command, &schema_command,
    &send_command, &rejects_command, &drain_command, &stats_command, &pull_command,     &publish_command,
    NULL,
};

static const struct command landfall = {
    .name = "landfall",
    .summary = "An HTTP ingestion gateway: providers POST JSON, and it lands validated and durable.",
    .description = "Exit 0 is success, 1 is bad data or a failed job, and 2 is a wrong call or config.",
    .example = "landfall init\nlandfall key add acme --grant event\nlandfall serve",
    .flags = (const struct flag[]){{"version", NULL, "Show the version."}, {0}},
    .children = commands,
};

int main(int count, char **words)
{
    signal(SIGXFSZ, SIG_IGN); /* a limit on file size is then a failed write, like a full disk */
    return (int)dispatch(&landfall, count, words);
}
