/* What every command shares: its flags, its help and its way of ending. */
#pragma once

#include "lib/gateway/gateway.h"

enum exit_code { EXIT_OK = 0, EXIT_FAILED = 1, EXIT_USAGE = 2 };

struct flag {
    const char *name;  /* without the dashes */
    const char *value; /* "FILE", as the help shows it; NULL for a switch */
    const char *help;
};

#define FLAG_JSON \
    { \
        "json", NULL, "Print JSON." \
    }

struct given_flag {
    const char *name, *value;
    struct given_flag *next;
};

/* A command line, checked against its command. */
struct call {
    const struct command *command;
    struct arena arena;
    const char *config;       /* from --config, LANDFALL_CONFIG or the default */
    struct strings arguments; /* what is not a flag */
    struct given_flag *flags;
};

/* Either has `run`, or is a group such as "key" that has `children`. --help and --config come free. */
struct command {
    const char *name;
    const char *arguments; /* "TABLE FILE...", as the help shows them */
    size_t min_arguments, max_arguments;
    const char *summary;     /* one line */
    const char *description; /* optional paragraphs */
    const char *example;
    const struct flag *flags; /* ends at an empty entry; may be NULL */
    enum exit_code (*run)(struct call *call);
    const struct command *const *children; /* ends at NULL */
};

enum { ANY_NUMBER = 1 << 30 };

extern const struct flag common_flags[];

/* NULL if there is none of that name. A command's flags include the common ones. */
const struct flag *command_flag(const struct command *command, struct slice name);
const struct command *command_child(const struct command *group, const char *name);

/* Answers a shell's Tab. `words` end at NULL, and the last is being typed. Prints a line for each word that
 * may stand there, with its help after a tab, or the one line ":files" or ":folders". */
void complete(const struct command *command, char **words);

bool call_has(const struct call *call, const char *flag);
const char *call_value(const struct call *call, const char *flag); /* the last one given, or NULL */
struct strings call_values(struct call *call, const char *flag);

/* Leave *out alone if the flag is absent, and fail with ERROR_CONFIG if it is malformed. */
bool call_int(const struct call *call, const char *flag, int64_t min, int64_t max, int64_t *out,
              struct error *err);
bool call_duration(const struct call *call, const char *flag, int64_t *out, struct error *err);
bool call_time(const struct call *call, const char *flag, int64_t *out, struct error *err);
bool call_time_or_age(const struct call *call, const char *flag, int64_t *out, struct error *err);

/* Opens the gateway that the call names. Ownership: gateway_release() it. */
struct gateway *call_gateway(const struct call *call, struct error *err);

/* A table that the user named; ERROR_CONFIG if there is none. */
const struct table *call_table(const struct catalog *catalog, const char *name, struct error *err);

/* The sink that the flag names, or without the flag the table's first that keeps files. ERROR_CONFIG unless
 * there is one and it keeps files. */
struct sink *call_file_sink(const struct call *call, const char *flag, const struct gateway *gateway,
                            const struct table *table, struct error *err);

/* Prints the message, and gives EXIT_USAGE for ERROR_CONFIG and otherwise EXIT_FAILED. */
enum exit_code call_failed(const struct error *err);

/* Prints one line of compact JSON. Takes the reference. */
void print_json(json_t *json);

/* Prints a list of objects as aligned columns, for people. `columns` are keys, and end at NULL.
 * Control characters in the text are shown, not obeyed. */
void print_table(const json_t *rows, const char *const *columns);

/* Prints a line that may hold a sender's text, in the same safe way. */
void print_line(FILE *to, const char *format, ...) PRINTF_LIKE(2, 3);

/* A line of progress on standard error, if that is a terminal. `total` may be 0 for unknown. Threads: any. */
void progress_show(const char *label, uint64_t done, uint64_t total);
void progress_end(void);

extern const struct command init_command, serve_command, check_command, key_command, validate_command,
    schema_command, send_command, deliveries_command, rejects_command, drain_command, fleet_command,
    stats_command, pull_command, publish_command, cat_command, convert_command, erase_command, audit_command,
    backup_command, restore_command, completion_command;
