/* One attempt to bring the portal in line with one dataset. */
#include "lib/base/clock.h"
#include "lib/base/log.h"
#include "lib/config/document.h"
#include "lib/publish/extract.h"
#include "lib/publish/portal.h"

#define FIRST_RETRY_MS (10 * SECOND_MS)
#define RENEWAL_RETRY_MS (5 * MINUTE_MS)

enum { FINGERPRINT_DIGITS = 32 };

struct run {
    struct portal portal;
    struct extract extract;
    struct attempt_note *note;
    bool source_failed; /* a database's message may quote a value, and so stays out of the server's log */
};

struct sweep {
    struct store *store;
    const char *spared;
    const struct dataset *dataset;
};

static bool sweep_file(void *context, const struct store_entry *file, struct error *err)
{
    const struct sweep *sweep = context;
    return (sweep->spared && strcmp(file->key, sweep->spared) == 0) ||
           (dataset_check_lease(sweep->dataset, err) && store_remove(sweep->store, file->key, err));
}

bool extracts_delete(const struct publisher *publisher, const struct dataset *dataset, const char *spared,
                     struct error *err)
{
    SCOPED(heap_release) char *folder = must_printf(EXTRACTS_FOLDER "/%s", dataset->mark);
    /* They lie where they were made, though the settings may now name another store. */
    const struct sink *sink = gateway_sink(publisher->gateway, document_string(dataset->scope, "store"));
    struct store *store = sink && sink->store ? sink->store : publisher->store;
    return !store || store_walk_keys(store, folder, sweep_file, &(struct sweep){store, spared, dataset}, err);
}

/* Changes when the settings would give the portal another kind of link, or a link to another place. */
static const char *route_now(struct portal *portal, struct error *err)
{
    const struct publisher *publisher = portal->publisher;
    const struct publish_settings *settings = &publisher->settings;
    if (settings->upload)
        return arena_printf(portal->arena, "%s upload", settings->portal);
    const char *base = link_base(publisher, portal->db, portal->arena, err);
    struct digest_hex secret = digest_to_hex(sha256(slice_of(settings->link_secret)));
    return base ? arena_printf(portal->arena, "%s %s %s %.8s", settings->portal, settings->store, base,
                               secret.text)
                : NULL;
}

static bool link_is_due(const struct dataset *dataset)
{
    return dataset->renew_ms && dataset->renew_ms <= clock_now_ms();
}

static json_t *file_facts(int64_t bytes)
{
    /* CKAN wants UTC with no zone. */
    struct time_text now = time_format(clock_now_ms());
    return json_pack("{so, ss%}", "size", json_sprintf("%lld", (long long)bytes), "last_modified", now.text,
                     strlen(now.text) - 1);
}

/* Gives the portal the extract under `key`: the one just made, or for a renewal the one that it has. */
static bool put_resource(struct run *run, const char *key, const char *route, struct error *err)
{
    struct portal *portal = &run->portal;
    struct dataset *dataset = portal->dataset;
    bool uploads = portal->publisher->settings.upload, is_new = strcmp(key, dataset->extract) != 0;
    json_auto_t *fields = is_new ? file_facts(run->extract.bytes) : json_object();
    struct ckan_upload upload = {run->extract.path,
                                 arena_printf(portal->arena, "%s.csv", dataset->fields[FIELD_NAME])};
    struct link link = {0};
    int64_t start_ms = clock_now_ms();
    if (!uploads) {
        if (!link_make(portal->publisher, portal->db, key, portal->arena, &link, err))
            return false;
        json_object_update_new(fields, json_pack("{ss, ss}", "url", link.url, "url_type", ""));
    }
    if (!portal_put_resource(portal, fields, uploads ? &upload : NULL, err))
        return false;
    dataset->extract = key;
    dataset->route = route;
    dataset->renew_ms = uploads ? 0 : start_ms + (link.expires_ms - start_ms) / 2;
    return list_save_progress(portal->db, dataset, err);
}

static bool store_extract(struct run *run, const char *key, struct error *err)
{
    struct store *store = run->portal.publisher->store;
    struct store_entry there;
    if (store_stat(store, key, &there, err))
        return true;
    if (err->kind != ERROR_NOT_FOUND)
        return false;
    struct put put = {.key = key, .content.path = run->extract.path};
    if (store_put(store, &put))
        return true;
    *err = put.error;
    return false;
}

/* An extract can take minutes, and what was withdrawn meanwhile must not be published. */
static bool check_still_wanted(struct portal *portal, struct error *err)
{
    struct dataset now;
    json_t *scope;
    if (!dataset_check_lease(portal->dataset, err) ||
        !list_load(portal->db, portal->dataset->table_name, portal->arena, &now, err))
        return false;
    scope_of(portal->publisher, &now, portal->arena, &scope, &(struct error){0});
    return (now.state == DATASET_ACTIVE && json_equal(scope, portal->dataset->scope)) ||
           fail(err, ERROR_CONFLICT, "the dataset was changed during its extract");
}

/* Returns the key that the data, as it is now, would have in the store. */
static const char *refresh_extract(struct run *run, struct error *err)
{
    struct portal *portal = &run->portal;
    struct dataset *dataset = portal->dataset;
    const char *folder = path_join(portal->arena, portal->publisher->gateway->settings->state, "publish");
    run->extract.path = arena_printf(portal->arena, "%s/%s.csv", folder, dataset->mark);
    bool is_landed = strcmp(dataset->origin, ORIGIN_LANDED) == 0;
    if (!folder_make(folder, err) ||
        !(is_landed ? extract_landed : extract_source)(&run->extract, portal->publisher, dataset, err) ||
        !extract_end(&run->extract, err))
        return NULL;
    run->note->rows = run->extract.rows;
    return arena_printf(portal->arena, EXTRACTS_FOLDER "/%s/%s-%lld-%.*s.csv", dataset->mark,
                        dataset->fields[FIELD_NAME], (long long)dataset->epoch, FINGERPRINT_DIGITS,
                        digest_to_hex(run->extract.fingerprint).text);
}

static bool renew_link(struct run *run, const char *route, struct error *err)
{
    run->note->outcome = "renewed";
    return portal_open_package(&run->portal, err) &&
           put_resource(run, run->portal.dataset->extract, route, err);
}

static bool update_portal(struct run *run, const char *key, const char *route, struct error *err)
{
    struct portal *portal = &run->portal;
    const struct dataset *dataset = portal->dataset;
    bool has_data = strcmp(key, dataset->extract) == 0 && strcmp(route, dataset->route) == 0;
    if (has_data && portal_has_metadata(dataset)) {
        run->note->outcome = "unchanged";
        return !link_is_due(dataset) || renew_link(run, route, err);
    }
    run->note->outcome = *dataset->resource_id ? "updated" : "published";
    if (!portal_open_package(portal, err) || !portal_patch_package(portal, err))
        return false;
    has_data = has_data && *dataset->route; /* a package that had to be made again has none */
    return (has_data && !link_is_due(dataset)) || put_resource(run, key, route, err);
}

static bool end_links(struct portal *portal, struct error *err)
{
    struct dataset *dataset = portal->dataset;
    dataset->extract = dataset->route = "";
    dataset->renew_ms = 0;
    dataset->epoch++;
    return list_save_progress(portal->db, dataset, err) &&
           extracts_delete(portal->publisher, dataset, NULL, err);
}

/* Takes back whatever shows more than `scope`, or to more people, whether or not a new extract can be had.
 * Each step is tried though another fails, and the scope is saved last, so that a later run tries again. */
static bool confine(struct portal *portal, json_t *scope, bool is_delisted, struct error *err)
{
    struct dataset *dataset = portal->dataset;
    bool takes_back = is_delisted || !scope_covers(scope, dataset->scope);
    bool done = !takes_back || end_links(portal, err);
    /* A private package is looked at every time, as an editor may have opened it. */
    if ((takes_back || !dataset_is_public(dataset)) && !portal_find_package(portal, err))
        return false;
    if (portal_exposes_dataset(portal)) {
        done &= takes_back || end_links(portal, err);
        done &= portal_make_private(portal, err);
        takes_back = true;
    }
    done &= !takes_back || portal_delete_upload(portal, is_delisted, err);
    portal->package = NULL; /* it will be out of date once the extract is made */
    if (!done || json_equal(scope, dataset->scope))
        return done;
    dataset->scope = scope;
    return list_save_progress(portal->db, dataset, err);
}

/* What needs no new extract goes ahead without one: an edit to the metadata, and a renewal, as the last
 * extract is better than a dead link. The first failure is the one to report, so these are not. */
static void salvage(struct run *run, const char *route)
{
    struct portal *portal = &run->portal;
    const struct dataset *dataset = portal->dataset;
    struct error unreported;
    if (!portal->package && *dataset->package_id && !portal_has_metadata(dataset) &&
        portal_open_package(portal, &unreported))
        portal_patch_package(portal, &unreported);
    if (!portal->publisher->settings.upload && link_is_due(dataset))
        renew_link(run, route, &unreported);
}

static bool publish(struct run *run, struct error *err)
{
    struct portal *portal = &run->portal;
    struct publisher *publisher = portal->publisher;
    struct dataset *dataset = portal->dataset;
    bool uploads = publisher->settings.upload;
    json_t *scope;
    struct error obstacle, absence;
    bool can_extract = scope_of(publisher, dataset, portal->arena, &scope, &obstacle);
    /* First without the source, which may take long to answer. */
    const char *route = confine(portal, scope, false, err) ? route_now(portal, err) : NULL;
    bool is_listed = origin_find(publisher, dataset, portal->arena, &absence);
    bool is_delisted = !is_listed && absence.kind == ERROR_INVALID;
    if ((is_delisted && !confine(portal, scope, true, err)) || !route)
        return false;
    if (!uploads && *dataset->extract && dataset->wanted == dataset->served)
        return renew_link(run, route, err);

    if (!is_listed || !can_extract)
        *err = is_listed ? obstacle : absence;
    const char *key = is_listed && can_extract ? refresh_extract(run, err) : NULL;
    run->source_failed = !key && !is_delisted && can_extract;
    if (!check_still_wanted(portal, err))
        return false;
    if (key && (uploads || store_extract(run, key, err)) && update_portal(run, key, route, err))
        return extracts_delete(publisher, dataset, uploads ? NULL : key, err);
    salvage(run, route);
    return false;
}

static bool withdraw(struct run *run, struct error *err)
{
    struct portal *portal = &run->portal;
    run->note->outcome = "removed";
    return end_links(portal, err) && portal_delete_resource(portal, err) &&
           list_finish_removal(portal->db, portal->dataset, err);
}

static void plan_next_run(struct dataset *dataset, bool succeeded, int64_t link_lifetime_ms)
{
    if (succeeded) {
        dataset->served = dataset->wanted;
        dataset->failures = dataset->retry_ms = 0;
        return;
    }
    /* A renewal that ended the links leaves none to fall due, and must be tried again all the same. */
    if (!dataset->renew_ms && dataset->served == dataset->wanted)
        dataset->served--;
    int64_t now_ms = clock_now_ms();
    dataset->retry_ms = now_ms + backoff_ms((unsigned)dataset->failures++, FIRST_RETRY_MS, LONGEST_RETRY_MS);
    /* A link must be renewed on time, and get several more chances before it dies. */
    int64_t pause_ms = link_lifetime_ms / 8 < RENEWAL_RETRY_MS ? link_lifetime_ms / 8 : RENEWAL_RETRY_MS;
    int64_t latest_ms = link_is_due(dataset) ? now_ms + pause_ms : dataset->renew_ms;
    if (latest_ms && latest_ms < dataset->retry_ms)
        dataset->retry_ms = latest_ms;
}

static bool attempt(struct portal portal, struct attempt_note *note, struct error *err)
{
    struct dataset *dataset = portal.dataset;
    struct run run = {.portal = portal, .note = note};
    struct error why;
    *note = (struct attempt_note){dataset->table_name, clock_now_ms(), .rows = -1, .message = ""};
    bool succeeded = dataset->state == DATASET_ACTIVE ? publish(&run, &why) : withdraw(&run, &why);
    extract_release(&run.extract);
    if (!succeeded && portal_has_deleted_package(&run.portal))
        end_links(&run.portal, &why); /* an editor has taken it down */
    if (!succeeded) {
        note->outcome = "failed";
        note->message = arena_text(portal.arena, slice_of(why.message));
    }
    log_event(succeeded || latch_is_set(&portal.publisher->stop) ? LOG_INFO : LOG_WARNING, "publish",
              LOG_TEXT("dataset", note->table_name), LOG_TEXT("outcome", note->outcome),
              LOG_TEXT("message", succeeded || run.source_failed ? NULL : note->message));
    plan_next_run(dataset, succeeded, portal.publisher->settings.link_lifetime_ms);
    return list_end_attempt(portal.db, dataset, note, err);
}

bool dataset_run(struct publisher *publisher, const char *table_name, enum run_reason reason,
                 struct arena *arena, struct attempt_note *out, struct error *err)
{
    struct dataset dataset;
    SCOPED(db_release) struct db *db = publisher_db(publisher, err);
    if (!db || !list_load(db, table_name, arena, &dataset, err))
        return false;
    SCOPED(lease_release)
    struct lease *lease =
        lease_take(publisher->gateway->state, arena_printf(arena, "publish-%s", dataset.mark), err);
    if (!lease || (reason == RUN_ASKED && !list_want(db, dataset.table_name, err)) ||
        !list_load(db, table_name, arena, &dataset, err))
        return false;
    dataset.lease = lease;
    if (dataset.state == DATASET_REMOVED)
        return fail(err, ERROR_NOT_FOUND, NO_SUCH_DATASET);
    int64_t wait_ms = dataset.retry_ms - clock_now_ms();
    if ((dataset.wanted == dataset.served && !link_is_due(&dataset)) ||
        (wait_ms > 0 && wait_ms <= 2 * LONGEST_RETRY_MS))
        return fail(err, ERROR_CONFLICT, "another run has just done this");
    return attempt((struct portal){publisher, db, &dataset, arena}, out, err);
}
