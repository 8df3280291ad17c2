#include "lib/policy/edit.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "lib/base/clock.h"
#include "lib/base/encode.h"
#include "lib/base/log.h"
#include "lib/base/name.h"
#include "lib/config/secrets.h"
#include "lib/policy/policy_file.h"
#include "lib/policy/splice.h"
#include "lib/record/edited.h"

struct policy_edit {
    struct arena arena;
    struct option_scope scope; /* its file is the policy */
    const char *client;
    struct strings files; /* all of the folder's */
    int lock;
    struct buf text;
};

/* As the text now stands. The edit owns it. */
static json_t *current(struct policy_edit *edit, struct error *err)
{
    return document_keep(&edit->arena, edited_parse(buf_slice(&edit->text), edit->scope.file, err));
}

static json_t *member(struct policy_edit *edit, const char *name)
{
    struct error unused;
    return json_object_get(current(edit, &unused), name);
}

/* A key's field with its secrets in place; "" if it is absent, or they are not at hand. */
static const char *field(struct policy_edit *edit, const json_t *key, const char *name)
{
    struct error unused;
    json_t *value = document_keep(&edit->arena, json_deep_copy(json_object_get(key, name)));
    return json_is_string(value) && secrets_expand(&edit->scope, value, &unused) ? json_string_value(value)
                                                                                 : "";
}

/* The folder itself is the lock, so editing leaves nothing in it but policies. */
static bool lock_folder(struct policy_edit *edit, struct error *err)
{
    edit->lock = open(edit->scope.folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (edit->lock < 0 || TEMP_FAILURE_RETRY(flock(edit->lock, LOCK_EX)) < 0)
        return fail(err, ERROR_CONFIG, "cannot open the policies in %s: %m", edit->scope.folder);
    return folder_list(edit->scope.folder, &edit->arena, &edit->files, err);
}

static bool read_text(struct policy_edit *edit, bool create, struct error *err)
{
    if (file_read(edit->scope.file, &edit->text, err))
        return true;
    if (err->kind != ERROR_NOT_FOUND)
        return false;
    for (size_t i = 0; i < edit->files.count; i++)
        if (strcasecmp(edit->files.items[i], basename(edit->scope.file)) == 0)
            return fail(err, ERROR_CONFIG, "%s differs only in case from the policy %s", edit->client,
                        edit->files.items[i]);
    buf_add_text(&edit->text, "{}\n");
    splice_set(&edit->text, "created", json_string(time_format_ms(clock_now_ms()).text));
    return create || fail(err, ERROR_CONFIG, "there is no client %s in %s", edit->client, edit->scope.folder);
}

static bool check_shape(struct policy_edit *edit, struct error *err)
{
    json_t *document = current(edit, err);
    if (!document)
        return false;
    if (strlen(buf_text(&edit->text)) != edit->text.len) /* jansson lets one pass after a number */
        return option_fail(&edit->scope, NULL, err, "invalid JSON: holds a NUL byte");
    const json_t *keys = json_object_get(document, "keys"), *grants = json_object_get(document, "grants");
    bool fits = (!keys || json_is_array(keys)) && (!grants || json_is_object(grants));
    for (size_t i = 0; i < json_array_size(keys); i++)
        fits &= json_is_object(json_array_get(keys, i));
    return fits ||
           option_fail(&edit->scope, NULL, err, "keys must be a list of objects, and grants an object");
}

struct policy_edit *policy_edit_open(const char *folder, const char *client, bool create, struct error *err)
{
    if (!name_is_valid(slice_of(client)))
        return fail_null(err, ERROR_CONFIG, "a client's name must be " NAME_RULE);
    struct policy_edit *edit = must_alloc(sizeof *edit);
    edit->lock = -1;
    edit->client = arena_text(&edit->arena, slice_of(client));
    edit->scope =
        (struct option_scope){&edit->arena, arena_printf(&edit->arena, "%s/%s.json", folder, client),
                              arena_text(&edit->arena, slice_of(folder))};
    if ((!create || folder_make(folder, err)) && lock_folder(edit, err) && read_text(edit, create, err) &&
        check_shape(edit, err))
        return edit;
    policy_edit_release(&edit);
    return NULL;
}

void policy_edit_release(struct policy_edit **edit)
{
    if (!*edit)
        return;
    fd_release(&(*edit)->lock);
    buf_release(&(*edit)->text);
    arena_release(&(*edit)->arena);
    free(*edit);
}

bool policy_edit_commit(struct policy_edit *edit, struct error *err)
{
    SCOPED(heap_release) char *target = realpath(edit->scope.file, NULL); /* a link stays a link */
    const char *path = target ? target : edit->scope.file;
    struct stat old;
    bool existed = stat(path, &old) == 0;
    if (!buf_check(&edit->text, err) ||
        !file_replace(path, buf_slice(&edit->text), existed ? old.st_mode & ACCESSPERMS : DEFFILEMODE, err))
        return false;
    /* An edit by root must leave the file readable to the server's user. */
    if (existed && (chmod(path, old.st_mode & ACCESSPERMS) < 0 || chown(path, old.st_uid, old.st_gid) < 0))
        log_event(LOG_WARNING, "policy_owner_changed",
                  LOG_TEXT("message", arena_printf(&edit->arena, "cannot keep the owner of %s: %m", path)));
    struct error why;
    json_t *document = current(edit, &why);
    if (!secrets_expand(&edit->scope, document, &why))
        return true; /* the server may have what this shell lacks */
    SCOPED(policy_release)
    struct policy *policy = policy_read(edit->client, edit->scope.file, document, &why);
    if (!policy && !fail_within(&why, "a server takes in no change until this is mended"))
        log_event(LOG_WARNING, "policy_broken", LOG_TEXT("message", why.message));
    return true;
}

void key_generate(struct buf *secret)
{
    char random[32];
    arc4random_buf(random, sizeof random);
    buf_add_text(secret, "lf_"); /* for secret scanners, and so that no key starts like a flag */
    base64url_encode(secret, (struct slice){random, sizeof random});
}

static bool check_unclaimed(struct policy_edit *edit, const char *hash, struct error *err)
{
    for (size_t i = 0; i < edit->files.count; i++) {
        const char *path = path_join(&edit->arena, edit->scope.folder, edit->files.items[i]);
        json_auto_t *document =
            slice_ends_with(slice_of(path), SLICE(".json")) ? document_load(path, err) : NULL;
        const json_t *keys = json_object_get(document, "keys");
        for (size_t k = 0; k < json_array_size(keys); k++)
            if (strcasecmp(field(edit, json_array_get(keys, k), "sha256"), hash) == 0)
                return fail(err, ERROR_CONFIG, "%s already has this key", path);
    }
    return true;
}

static bool choose_id(struct policy_edit *edit, struct new_key *key, struct error *err)
{
    if (key->id && !name_is_valid(slice_of(key->id)))
        return fail(err, ERROR_CONFIG, "a key's id must be " NAME_RULE);
    const json_t *keys = member(edit, "keys");
    int64_t highest = 0, number;
    for (size_t i = 0; i < json_array_size(keys); i++) {
        const char *id = field(edit, json_array_get(keys, i), "id");
        if (key->id && strcmp(id, key->id) == 0)
            return fail(err, ERROR_CONFIG, "%s already has a key %s", edit->client, id);
        if (id[0] == 'k' && slice_to_int(slice_of(id + 1), &number) && number > highest && number < INT64_MAX)
            highest = number;
    }
    if (!key->id)
        key->id = arena_printf(&edit->arena, "k%" PRId64, highest + 1);
    return true;
}

static json_t *time_value(int64_t time_ms)
{
    return time_ms ? json_string(time_format(time_ms).text) : NULL;
}

bool policy_edit_add_key(struct policy_edit *edit, struct new_key *key, struct error *err)
{
    struct digest_hex hash = digest_to_hex(sha256(key->secret));
    if (!check_unclaimed(edit, hash.text, err) || !choose_id(edit, key, err))
        return false;
    if (!member(edit, "keys"))
        splice_set(&edit->text, "keys", json_array());
    splice_set(&edit->text, "keys/-",
               json_pack("{ss ss so* so*}", "id", key->id, "sha256", hash.text, "not_before",
                         time_value(key->not_before_ms), "expires", time_value(key->expires_ms)));
    return true;
}

static bool is_meant(struct policy_edit *edit, const json_t *key, const char *id)
{
    return !id || strcmp(field(edit, key, "id"), id) == 0;
}

static bool fail_to_find(const struct policy_edit *edit, const char *id, struct error *err)
{
    return fail(err, ERROR_CONFIG, "%s has no key%s%s", edit->client, id ? " " : "", id ? id : "");
}

bool policy_edit_expire_keys(struct policy_edit *edit, const char *id, int64_t expires_ms, struct error *err)
{
    const json_t *keys = member(edit, "keys");
    bool found = false;
    for (size_t i = 0; i < json_array_size(keys); i++) {
        const json_t *key = json_array_get(keys, i);
        if (!is_meant(edit, key, id))
            continue;
        found = true;
        int64_t old_ms = NEVER;
        if (json_object_get(key, "expires") &&
            !time_parse(slice_trim(slice_of(field(edit, key, "expires"))), &old_ms))
            return fail(err, ERROR_CONFIG, "%s: keys[%zu].expires: cannot be read as a time",
                        edit->scope.file, i);
        if (expires_ms < old_ms)
            splice_set(&edit->text, arena_printf(&edit->arena, "keys/%zu/expires", i),
                       time_value(expires_ms));
    }
    return found || fail_to_find(edit, id, err);
}

bool policy_edit_remove_keys(struct policy_edit *edit, const char *id, struct error *err)
{
    const json_t *keys = member(edit, "keys");
    bool found = false;
    for (size_t i = json_array_size(keys); i-- > 0;) {
        if (is_meant(edit, json_array_get(keys, i), id)) {
            splice_remove(&edit->text, arena_printf(&edit->arena, "keys/%zu", i));
            found = true;
        }
    }
    return found || fail_to_find(edit, id, err);
}

static void add_right(struct policy_edit *edit, const char *table, const char *right)
{
    if (!member(edit, "grants"))
        splice_set(&edit->text, "grants", json_object());
    json_t *held = json_object_get(member(edit, "grants"), table);
    json_auto_t *rights = json_is_array(held) ? json_incref(held) : json_pack("[O*]", held);
    for (size_t i = 0; i < json_array_size(rights); i++)
        if (slice_equal(slice_of(json_string_value(json_array_get(rights, i))), slice_of(right)))
            return;
    json_array_append_new(rights, json_string(right));
    splice_set(&edit->text, arena_printf(&edit->arena, "grants/%s", table), json_incref(rights));
}

bool policy_edit_grant(struct policy_edit *edit, const char *grant, struct error *err)
{
    struct slice rights = slice_of(grant), tables, table, right;
    bool fits = slice_split(&rights, ':', &tables) && tables.len;
    while (fits && slice_split(&tables, ',', &table)) {
        table = slice_trim(table);
        fits = name_is_valid(table) || slice_equal(table, SLICE("*"));
        for (struct slice rest = rights.len ? rights : SLICE("write");
             fits && slice_split(&rest, ',', &right);) {
            fits = grant_named(slice_trim(right));
            if (fits)
                add_right(edit, arena_text(&edit->arena, table), arena_text(&edit->arena, slice_trim(right)));
        }
    }
    return fits || fail(err, ERROR_CONFIG,
                        "the grant \"%s\" must be a table or *, then optionally a colon and any of "
                        "write,read,download",
                        grant);
}

void policy_edit_make_admin(struct policy_edit *edit)
{
    splice_set(&edit->text, "admin", json_true());
}
