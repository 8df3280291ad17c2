/* From a command line to a command's run(), or to its help. */
#include <signal.h>

#include "cli/command.h"

static const struct command *const commands[] = {
    &init_command,       &serve_command, &check_command,      &key_command,     &validate_command,
    &schema_command,     &send_command,  &deliveries_command, &rejects_command, &drain_command,
    &fleet_command,      &stats_command, &pull_command,       &publish_command, &cat_command,
    &convert_command,    &erase_command, &audit_command,      &backup_command,  &restore_command,
    &completion_command, NULL,
};

static const struct command landfall = {
    .name = "landfall",
    .summary = "An HTTP ingestion gateway: providers POST JSON, and it lands validated and durable.",
    .description = "Exit 0 is success, 1 is bad data or a failed job, and 2 is a wrong call or config.",
    .example = "landfall init\nlandfall key add acme --grant event\nlandfall serve",
    .flags = (const struct flag[]){{"version", NULL, "Show the version."}, {0}},
    .children = commands,
};

static void print_flags(FILE *to, const struct flag *flags)
{
    for (const struct flag *flag = flags; flag && flag->name; flag++) {
        SCOPED(heap_release) char *form = must_printf("--%s %s", flag->name, flag->value ? flag->value : "");
        fprintf(to, "  %-26s %s\n", form, flag->help);
    }
}

static void print_help(FILE *to, const struct command *command, const char *title)
{
    const char *arguments = command->children ? "COMMAND" : command->arguments;
    fprintf(to, "Usage: %s%s%s [OPTION]...\n\n%s\n", title, arguments ? " " : "", arguments ? arguments : "",
            command->summary);
    if (command->description)
        fprintf(to, "\n%s\n", command->description);
    if (command->children)
        fputs("\nCommands:\n", to);
    for (const struct command *const *child = command->children; child && *child; child++)
        fprintf(to, "  %-10s %s\n", (*child)->name, (*child)->summary);
    fputs("\nOptions:\n", to);
    print_flags(to, command->flags);
    print_flags(to, common_flags);
    const struct command *first = command->children ? command->children[0] : NULL;
    const char *example = !command->example && first ? first->example : command->example;
    struct slice lines = slice_of(example), line;
    fputs("\nExample:\n", to);
    while (slice_split(&lines, '\n', &line))
        fprintf(to, "  %.*s\n", SLICE_ARG(slice_trim(line)));
}

/* Takes the flag at *word, and its value if that is the next word. */
static bool take_flag(struct call *call, char ***word, struct error *err)
{
    const char *text = strcmp(**word, "-h") == 0 ? "--help" : **word;
    const char *equals = strchrnul(text, '=');
    struct slice typed = {text, (size_t)(equals - text)};
    struct slice name = slice_starts_with(typed, SLICE("--")) ? slice_after(typed, 2) : typed;
    const struct flag *flag = command_flag(call->command, name);
    if (!flag)
        return fail(err, ERROR_CONFIG, "there is no option %.*s", SLICE_ARG(typed));
    if (!flag->value && *equals)
        return fail(err, ERROR_CONFIG, "--%s takes no value", flag->name);
    if (flag->value && !*equals && !(*word)[1])
        return fail(err, ERROR_CONFIG, "--%s needs a value: %s", flag->name, flag->value);
    struct given_flag **last = &call->flags;
    while (*last)
        last = &(*last)->next;
    *last = arena_alloc(&call->arena, sizeof **last);
    **last = (struct given_flag){flag->name, !flag->value ? "" : *equals ? equals + 1 : *++*word};
    return true;
}

static bool descend(struct call *call, const char *word, const char **title, struct error *err)
{
    const struct command *child = command_child(call->command, word);
    if (!child)
        return fail(err, ERROR_CONFIG, "there is no command \"%s\"", word);
    call->command = child;
    *title = arena_printf(&call->arena, "%s %s", *title, word);
    return true;
}

static bool parse(struct call *call, char **words, const char **title, struct error *err)
{
    bool flags_ended = false;
    for (char **word = words; *word; word++) {
        if (!flags_ended && strcmp(*word, "--") == 0) {
            flags_ended = true;
        } else if (!flags_ended && (*word)[0] == '-' && (*word)[1]) {
            if (!take_flag(call, &word, err))
                return false;
        } else if (!call->command->children) {
            call->arguments.items[call->arguments.count++] = *word;
        } else if (!descend(call, *word, title, err)) {
            return false;
        }
    }
    const struct command *command = call->command;
    if (call_has(call, "help") || command->children)
        return true;
    if (call->arguments.count < command->min_arguments)
        return fail(err, ERROR_CONFIG, "it needs %s", command->arguments);
    return call->arguments.count <= command->max_arguments ||
           fail(err, ERROR_CONFIG, "there are too many arguments");
}

static enum exit_code run(struct call *call, char **words)
{
    if (*words && strcmp(*words, "__complete") == 0) {
        complete(call->command, words + 1);
        return EXIT_OK;
    }
    const char *title = call->command->name;
    struct error err;
    if (!parse(call, words, &title, &err)) {
        print_line(stderr, "%s: %s. See `%s --help`.", title, err.message, title);
        return EXIT_USAGE;
    }
    if (call_has(call, "version") && call->command->children) {
        puts("landfall " LANDFALL_VERSION);
        return EXIT_OK;
    }
    bool asked = call_has(call, "help");
    if (asked || call->command->children) {
        print_help(asked ? stdout : stderr, call->command, title);
        return asked ? EXIT_OK : EXIT_USAGE;
    }
    call->config = call_has(call, "config") ? call_value(call, "config") : getenv("LANDFALL_CONFIG");
    if (!call->config || !*call->config)
        call->config = "landfall.json";
    return call->command->run(call);
}

int main(int count, char **words)
{
    signal(SIGXFSZ, SIG_IGN); /* a limit on file size is then a failed write, like a full disk */
    struct call call = {.command = &landfall};
    call.arguments.items = arena_alloc(&call.arena, (size_t)count * sizeof *call.arguments.items);
    enum exit_code code = run(&call, words + 1);
    arena_release(&call.arena);
    if ((fflush(stdout) != 0 || ferror(stdout)) && code == EXIT_OK) {
        perror("landfall: cannot write the output");
        return EXIT_FAILED;
    }
    return (int)code;
}
