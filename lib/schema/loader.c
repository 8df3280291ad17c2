/* Reads schema files, runs the compiler over them, and owns the results. */
#include <sys/stat.h>

#include "lib/base/file.h"
#include "lib/record/reader.h"
#include "lib/schema/compiler.h"

enum { MAX_SCHEMA_DEPTH = 256, MAX_SEARCHED_FILE_BYTES = 16 << 20 };

struct schema_loader {
    const struct schema_loader_options *options;
    struct arena arena;
    struct map files;   /* by path */
    struct map folders; /* their identified files, by path */
    struct map warned;  /* a shared file is compiled for each schema, but warned of once */
};

static void file_unref(void *object)
{
    struct schema_file *file = object;
    if (atomic_fetch_sub(&file->holders, 1) == 1) {
        arena_release(&file->arena);
        free(file);
    }
}

static struct schema_file *file_parse(struct slice text, const char *path, struct error *err)
{
    struct schema_file *file = must_alloc(sizeof *file);
    file->holders = 1;
    file->path = arena_text(&file->arena, slice_of(path));
    file->root = node_parse(&file->arena, text, MAX_SCHEMA_DEPTH, err);
    if (file->root)
        return file;
    /* The reader's advice on these is for senders, who have headers. */
    if (text.len >= 4 && memchr(text.ptr, '\0', 4))
        error_set(err, ERROR_CONFIG,
                  "is UTF-16 or UTF-32; save it as UTF-8 (in PowerShell, use \"| Out-File -Encoding utf8\" "
                  "in place of \">\")");
    else if (slice_starts_with(slice_trim(text), SLICE("<")))
        error_set(err, ERROR_CONFIG, "is HTML or XML, not JSON");
    error_prefix(err, "%s", path);
    file_unref(file);
    return NULL;
}

static struct schema_file *file_load(const char *path, struct error *err)
{
    struct stat status;
    if (stat(path, &status) == 0 &&
        (S_ISDIR(status.st_mode) || S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode)))
        return fail_null(err, ERROR_CONFIG, "%s is not a file", path);
    SCOPED(buf_release) struct buf text = {0};
    return file_read(path, &text, err) ? file_parse(buf_slice(&text), path, err) : NULL;
}

static struct schema_file *keep_file(struct schema_loader *loader, struct schema_file *file)
{
    if (file) {
        map_put(&loader->files, slice_of(file->path), file);
        arena_defer(&loader->arena, file_unref, file);
    }
    return file;
}

struct schema_file *loader_read(struct schema_loader *loader, const char *path, struct error *err)
{
    struct schema_file *file = map_get(&loader->files, slice_of(path));
    return file ? file : keep_file(loader, file_load(path, err));
}

struct schema_file *loader_metaschema(struct schema_loader *loader, enum schema_draft draft)
{
    const char *name = arena_printf(&loader->arena, "metaschema-%s", draft_name(draft));
    struct schema_file *file = map_get(&loader->files, slice_of(name));
    if (file)
        return file;
    SCOPED(buf_release) struct buf text = {0};
    struct error err;
    metaschema_write(&text, draft);
    return keep_file(loader, must_have(file_parse(buf_slice(&text), name, &err)));
}

/* A file that cannot be read is passed over: it may be no schema at all. */
static void list_identified(struct arena *arena, const char *folder, bool descend,
                            struct identified_file **list)
{
    struct strings names = {0};
    struct error ignored;
    folder_list(folder, arena, &names, &ignored);
    for (size_t i = 0; i < names.count; i++) {
        const char *path = path_join(arena, folder, names.items[i]);
        struct stat status;
        if (stat(path, &status) < 0)
            continue;
        if (S_ISDIR(status.st_mode) && descend)
            list_identified(arena, path, false, list);
        if (!S_ISREG(status.st_mode) || status.st_size > MAX_SEARCHED_FILE_BYTES ||
            !slice_ends_with(slice_of(path), SLICE(".json")))
            continue;
        struct schema_file *file = file_load(path, &ignored);
        const struct node *id = file ? root_identifier(file->root) : NULL;
        if (id) {
            struct identified_file *found = arena_alloc(arena, sizeof *found);
            *found = (struct identified_file){path, slice_of(arena_text(arena, node_text(id))), *list};
            *list = found;
        }
        if (file)
            file_unref(file);
    }
}

const struct identified_file *loader_identified_files(struct schema_loader *loader, const char *folder)
{
    struct identified_file **list = map_get(&loader->folders, slice_of(folder));
    if (!list) {
        list = arena_alloc(&loader->arena, sizeof *list);
        list_identified(&loader->arena, folder, true, list);
        map_put(&loader->folders, slice_of(arena_text(&loader->arena, slice_of(folder))), list);
    }
    return *list;
}

struct schema_loader *schema_loader_new(const struct schema_loader_options *options)
{
    struct schema_loader *loader = must_alloc(sizeof *loader);
    loader->options = options;
    return loader;
}

void schema_loader_free(struct schema_loader *loader)
{
    if (!loader)
        return;
    map_release(&loader->files);
    map_release(&loader->folders);
    map_release(&loader->warned);
    arena_release(&loader->arena);
    free(loader);
}

PRINTF_LIKE(3, 0)
static const char *describe(struct compiler *c, struct place at, const char *format, va_list args)
{
    const struct schema_file *file = at.resource->unit->file;
    SCOPED(buf_release) struct buf pointer = {0};
    pointer_to_node(&pointer, file->root, at.node);
    return arena_printf(&c->scratch, "%s: %s: %s", file->path, pointer.len ? buf_text(&pointer) : "the root",
                        arena_vprintf(&c->scratch, format, args));
}

static void add_warning(struct compiler *c, const char *message)
{
    if (map_get(&c->warned, slice_of(message)))
        return;
    struct schema_warning warning = {arena_text(&c->schema->arena, slice_of(message))};
    *c->last_warning = compiler_keep(c, &warning, sizeof warning);
    c->last_warning = &(*c->last_warning)->next;
    map_put(&c->warned, slice_of(warning.message), c);
    if (!c->options->warnings || map_get(&c->loader->warned, slice_of(message)))
        return;
    char *kept = arena_text(&c->loader->arena, slice_of(message));
    map_put(&c->loader->warned, slice_of(kept), kept);
    report_warning(c->options->warnings, "%s", kept);
}

bool compile_fail(struct compiler *c, struct place at, const char *format, ...)
{
    if (c->failed)
        return false;
    va_list args;
    va_start(args, format);
    const char *message = describe(c, at, format, args);
    va_end(args);
    if (c->unreachable)
        add_warning(c, arena_printf(&c->scratch, "%s (no record can reach this part)", message));
    else
        error_set(c->err, ERROR_CONFIG, "%s", message);
    c->failed = !c->unreachable;
    return false;
}

void compile_warn(struct compiler *c, struct place at, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    add_warning(c, describe(c, at, format, args));
    va_end(args);
}

void schema_report_warnings(const struct schema *schema, struct reporter *reporter)
{
    for (const struct schema_warning *warning = schema->warnings; warning; warning = warning->next)
        report_warning(reporter, "%s", warning->message);
}

static void compiler_release(struct compiler *c)
{
    map_release(&c->units);
    map_release(&c->resources);
    map_release(&c->leaves);
    map_release(&c->warned);
    arena_release(&c->scratch);
}

/* Takes over the caller's hold on the file, which is NULL if it could not be read. */
static struct schema *compile(struct schema_loader *loader, struct schema_file *file, struct error *err)
{
    if (!file) {
        err->kind = ERROR_CONFIG;
        return NULL;
    }
    struct schema *schema = must_alloc(sizeof *schema);
    schema->holders = 1;
    schema->document = file->root;
    SCOPED(compiler_release)
    struct compiler c = {.loader = loader, .options = loader->options, .schema = schema, .err = err};
    c.last = &c.first;
    c.last_warning = &schema->warnings;
    c.root = resource_of_file(&c, file, NULL, (struct dialect){.draft = c.options->draft});
    file_unref(file);
    if (!c.failed) {
        schema->draft = c.root->dialect.draft;
        schema->root = rule_for(&c, c.root, schema->document);
        compile_pending(&c);
    }
    if (!c.failed)
        link_rules(&c);
    /* The same fault as a file that is no schema, one step away. */
    if (!c.failed && schema->references && schema->warnings && schema_checks_nothing(schema))
        compile_fail(&c, (struct place){c.root, schema->document}, "would accept anything, as %s",
                     schema->warnings->message);
    if (c.failed) {
        schema_unref(schema);
        return NULL;
    }
    check_unused_definitions(&c);
    return schema;
}

struct schema *schema_compile_file(struct schema_loader *loader, const char *path, struct error *err)
{
    return compile(loader, file_load(path, err), err);
}

struct schema *schema_compile_text(struct schema_loader *loader, struct slice text, const char *path,
                                   struct error *err)
{
    return compile(loader, file_parse(text, path, err), err);
}

struct schema *schema_ref(struct schema *schema)
{
    atomic_fetch_add(&schema->holders, 1);
    return schema;
}

void schema_unref(struct schema *schema)
{
    if (!schema || atomic_fetch_sub(&schema->holders, 1) != 1)
        return;
    for (const struct file_use *use = schema->files; use; use = use->next)
        file_unref(use->file);
    arena_release(&schema->arena);
    free(schema);
}

const struct node *schema_document(const struct schema *schema)
{
    return schema->document;
}

bool schema_wants_array(const struct schema *schema)
{
    unsigned types = TYPE_ANY;
    for (const struct rule *rule = schema->root; rule; rule = rule->logic ? rule->logic->ref : NULL)
        types &= rule->types;
    return (types & ~(unsigned)TYPE_NULL) == TYPE_ARRAY;
}

bool schema_checks_nothing(const struct schema *schema)
{
    return rule_allows_all(rule_target(schema->root));
}
