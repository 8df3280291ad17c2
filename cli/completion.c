/* landfall completion, and the answers for which its scripts ask. */
#include <ctype.h>

#include "cli/command.h"
#include "lib/base/embed.h"

EMBED(bash_script, "cli/completion/landfall.bash");
EMBED(zsh_script, "cli/completion/landfall.zsh");
EMBED(fish_script, "cli/completion/landfall.fish");

static bool offer(struct slice typed, struct slice word, const char *help)
{
    bool fits = slice_starts_with(word, typed);
    if (fits)
        printf("%.*s%s%s\n", SLICE_ARG(word), help ? "\t" : "", help ? help : "");
    return fits;
}

static void offer_flags(struct slice typed, const struct flag *flags)
{
    for (const struct flag *flag = flags; flag && flag->name; flag++) {
        SCOPED(heap_release) char *word = must_printf("--%s", flag->name);
        offer(typed, slice_of(word), flag->help);
    }
}

/* `form` is as the help shows it: a placeholder such as "FILE", or the words themselves, as in "a|b". */
static bool offer_values(struct slice typed, struct slice form)
{
    if (slice_equal(form, SLICE("FILE")) || slice_equal(form, SLICE("OLD")) ||
        slice_equal(form, SLICE("NEW")))
        return puts(":files") >= 0;
    if (slice_equal(form, SLICE("FOLDER")))
        return puts(":folders") >= 0;
    bool offered = false;
    for (struct slice word; slice_split(&form, '|', &word);)
        offered |= word.len && islower((unsigned char)*word.ptr) && offer(typed, word, NULL);
    return offered;
}

/* The last form stands for all further arguments, and one that may be left out also offers the next. */
static bool offer_argument(struct slice typed, const struct command *command, size_t index)
{
    if (index >= command->max_arguments)
        return false;
    const char *form = command->arguments;
    for (; index && strchr(form, ' '); index--)
        form = strchr(form, ' ') + 1;
    for (;;) {
        const char *name = form + (*form == '['), *next = strstr(name, "] ");
        if (offer_values(typed, (struct slice){name, strcspn(name, " ].")}))
            return true;
        if (*form != '[' || !next)
            return false;
        form = next + 2;
    }
}

/* The flag in "--name" or "--name=value", if it takes a value. */
static const struct flag *flag_with_value(const struct command *command, const char *word)
{
    if (strncmp(word, "--", 2) != 0)
        return NULL;
    const struct flag *flag = command_flag(command, (struct slice){word + 2, strcspn(word + 2, "=")});
    return flag && flag->value ? flag : NULL;
}

void complete(const struct command *command, char **words)
{
    const struct flag *unfilled = NULL;
    size_t arguments = 0;
    bool flags_ended = false;
    for (; words[0] && words[1]; words++) {
        const char *word = *words;
        if (unfilled)
            unfilled = NULL;
        else if (!flags_ended && strcmp(word, "--") == 0)
            flags_ended = true;
        else if (!flags_ended && word[0] == '-' && word[1])
            unfilled = strchr(word, '=') ? NULL : flag_with_value(command, word);
        else if (!command->children)
            arguments++;
        else if (!(command = command_child(command, word)))
            return;
    }

    const char *word = *words ? *words : "";
    struct slice typed = slice_of(word);
    bool is_flag = !flags_ended && *word == '-';
    if (!unfilled && is_flag && strchr(word, '='))
        unfilled = flag_with_value(command, word);
    if (unfilled) {
        offer_values(typed, slice_of(unfilled->value));
    } else if (!is_flag && command->children) {
        for (const struct command *const *child = command->children; *child; child++)
            offer(typed, slice_of((*child)->name), (*child)->summary);
    } else if (is_flag || (!offer_argument(typed, command, arguments) && !flags_ended &&
                           arguments >= command->max_arguments)) {
        offer_flags(typed, command->flags);
        offer_flags(typed, common_flags);
    }
}

static enum exit_code run(struct call *call)
{
    const struct {
        const char *shell;
        struct slice text;
    } scripts[] = {
        {"bash", EMBEDDED(bash_script)}, {"zsh", EMBEDDED(zsh_script)}, {"fish", EMBEDDED(fish_script)}};
    for (size_t i = 0; i < COUNT_OF(scripts); i++) {
        if (strcmp(scripts[i].shell, call->arguments.items[0]) == 0) {
            fputs(scripts[i].text.ptr, stdout);
            return EXIT_OK;
        }
    }
    struct error err;
    fail(&err, ERROR_CONFIG, "there is completion for bash, zsh and fish, but not for \"%s\"",
         call->arguments.items[0]);
    return call_failed(&err);
}

const struct command completion_command = {
    .name = "completion",
    .arguments = "bash|zsh|fish",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "Print the script by which a shell completes commands and options.",
    .description = "The Debian package and `meson install` put these scripts where the shells find them.",
    .example = "source <(landfall completion bash)",
    .run = run,
};
