#include "lib/publish/portal.h"

#include "lib/config/document.h"

#define MARK_KEY "landfall_id"

/* The result is the arena's. */
static json_t *call(struct portal *portal, const char *action, json_t *arguments,
                    const struct ckan_upload *upload, struct error *err)
{
    if (!dataset_check_lease(portal->dataset, err))
        return NULL;
    const struct publish_settings *settings = &portal->publisher->settings;
    struct ckan ckan = {settings->portal, settings->api_key, settings->ca_file, settings->timeout_ms,
                        &portal->publisher->stop};
    return document_keep(portal->arena, ckan_call(&ckan, action, arguments, upload, err));
}

static json_t *call_with_id(struct portal *portal, const char *action, const char *id, struct error *err)
{
    json_auto_t *arguments = json_pack("{ss}", "id", id);
    return call(portal, action, arguments, NULL, err);
}

static json_t *find_entry(const json_t *list, const char *key, const char *value)
{
    for (size_t i = 0; *value && i < json_array_size(list); i++)
        if (strcmp(document_string(json_array_get(list, i), key), value) == 0)
            return json_array_get(list, i);
    return NULL;
}

static bool bears_mark(const json_t *package, const char *mark)
{
    const json_t *extra = find_entry(json_object_get(package, "extras"), "key", MARK_KEY);
    return strcmp(document_string(extra, "value"), mark) == 0 ||
           strcmp(document_string(package, MARK_KEY), mark) == 0;
}

/* Leaves portal->package NULL if there is none. */
static bool show_package(struct portal *portal, const char *id_or_name, struct error *err)
{
    portal->package = *id_or_name ? call_with_id(portal, "package_show", id_or_name, err) : NULL;
    return portal->package || !*id_or_name || err->kind == ERROR_NOT_FOUND;
}

/* By its id, or else by the name under which it may have been made. */
bool portal_find_package(struct portal *portal, struct error *err)
{
    const struct dataset *dataset = portal->dataset;
    if (*dataset->package_id)
        return show_package(portal, dataset->package_id, err);
    if (!show_package(portal, document_string(dataset->sent, "name"), err))
        return false;
    if (!bears_mark(portal->package, dataset->mark))
        portal->package = NULL;
    return true;
}

static bool has_changed(const struct dataset *dataset, enum dataset_field field)
{
    const char *sent = json_string_value(json_object_get(dataset->sent, dataset_field_names[field]));
    return !sent || strcmp(sent, dataset->fields[field]) != 0;
}

bool portal_has_metadata(const struct dataset *dataset)
{
    for (enum dataset_field field = 0; field < FIELD_COUNT; field++)
        if (has_changed(dataset, field))
            return false;
    return *dataset->package_id != '\0';
}

static bool lists_tag(const char *tag_string, const char *name)
{
    struct slice rest = slice_of(tag_string), tag;
    while (slice_split(&rest, ',', &tag))
        if (slice_equal(tag, slice_of(name)))
            return true;
    return false;
}

/* A list replaces the whole list, so the tags that editors added go back with ours. */
static json_t *merged_tags(const struct dataset *dataset, const json_t *package)
{
    const json_t *present = json_object_get(package, "tags");
    json_t *tags = json_array();
    for (size_t i = 0; i < json_array_size(present); i++)
        if (!lists_tag(document_string(dataset->sent, "tag_string"),
                       document_string(json_array_get(present, i), "name")))
            json_array_append(tags, json_array_get(present, i));
    struct slice rest = slice_of(dataset->fields[FIELD_TAG_STRING]), tag;
    while (slice_split(&rest, ',', &tag)) {
        json_auto_t *entry = json_pack("{ss%}", "name", tag.ptr, tag.len);
        if (!find_entry(tags, "name", document_string(entry, "name")))
            json_array_append(tags, entry);
    }
    return tags;
}

/* Likewise for extras. An empty value takes the extra away. */
static void set_extra(json_t *changes, const json_t *package, const char *key, const char *value)
{
    const json_t *present = json_object_get(json_object_get(changes, "extras") ? changes : package, "extras");
    json_t *extras = json_array();
    for (size_t i = 0; i < json_array_size(present); i++)
        if (strcmp(document_string(json_array_get(present, i), "key"), key) != 0)
            json_array_append(extras, json_array_get(present, i));
    if (*value)
        json_array_append_new(extras, json_pack("{ss, ss}", "key", key, "value", value));
    json_object_set_new(changes, "extras", extras);
}

static void add_change(const struct portal *portal, enum dataset_field field, json_t *changes)
{
    const char *key = dataset_field_names[field], *value = portal->dataset->fields[field];
    /* Stock CKAN silently drops top-level fields that are not its own. */
    bool is_extra = field >= FIELD_ACCESSLEVEL && portal->publisher->settings.metadata == METADATA_EXTRAS;
    if (field == FIELD_TAG_STRING)
        json_object_set_new(changes, "tags", merged_tags(portal->dataset, portal->package));
    else if (is_extra)
        set_extra(changes, portal->package, key, value);
    else if (*value || (portal->package && field != FIELD_OWNER_ORG))
        json_object_set_new(changes, key, json_string(value));
    if (field == FIELD_ACCESSLEVEL)
        json_object_set_new(changes, "private", json_boolean(!dataset_is_public(portal->dataset)));
}

static bool note_all_sent(struct portal *portal, struct error *err)
{
    for (size_t i = 0; i < FIELD_COUNT; i++)
        json_object_set_new(portal->dataset->sent, dataset_field_names[i],
                            json_string(portal->dataset->fields[i]));
    return list_save_progress(portal->db, portal->dataset, err);
}

/* CKAN lets a new package take the name of a deleted one, and with it the package, so look first. */
static bool create_package(struct portal *portal, struct error *err)
{
    struct dataset *dataset = portal->dataset;
    const char *name = dataset->fields[FIELD_NAME];
    if (!show_package(portal, name, err))
        return false;
    if (portal->package)
        return bears_mark(portal->package, dataset->mark) ||
               fail(err, ERROR_CONFLICT, "the name \"%s\" belongs to someone else's package: choose another",
                    name);
    json_auto_t *package = json_object();
    for (enum dataset_field field = 0; field < FIELD_COUNT; field++)
        add_change(portal, field, package);
    set_extra(package, NULL, MARK_KEY, dataset->mark);
    dataset->package_id = dataset->route = "";
    return note_all_sent(portal, err) &&
           (portal->package = call(portal, "package_create", package, NULL, err));
}

/* Until the reply comes the field may have either value, and the tags of both are ours. */
static void note_in_doubt(struct portal *portal, enum dataset_field field)
{
    const struct dataset *dataset = portal->dataset;
    const char *key = dataset_field_names[field];
    const char *old = document_string(dataset->sent, key);
    const char *added = arena_printf(portal->arena, ",%s", dataset->fields[field]);
    if (field != FIELD_TAG_STRING)
        json_object_set_new(dataset->sent, key, json_null());
    else if (!slice_ends_with(slice_of(old), slice_of(added)))
        json_object_set_new(dataset->sent, key, json_sprintf("%s,%s", old, added));
}

static const json_t *own_resource(const struct portal *portal)
{
    const json_t *resources = json_object_get(portal->package, "resources");
    return find_entry(resources, "id", portal->dataset->resource_id)
               ?: find_entry(resources, MARK_KEY, portal->dataset->mark);
}

/* The resource is named after the dataset's title. */
static bool rename_resource(struct portal *portal, struct error *err)
{
    const json_t *resource = own_resource(portal);
    const char *title = portal->dataset->fields[FIELD_TITLE];
    if (!resource || strcmp(document_string(resource, "name"), title) == 0)
        return true;
    json_auto_t *change = json_pack("{ss, ss}", "id", document_string(resource, "id"), "name", title);
    return call(portal, "resource_patch", change, NULL, err) != NULL;
}

bool portal_patch_package(struct portal *portal, struct error *err)
{
    struct dataset *dataset = portal->dataset;
    if (portal_has_metadata(dataset))
        return true;
    bool has_new_title = has_changed(dataset, FIELD_TITLE);
    json_auto_t *changes = json_pack("{ss}", "id", dataset->package_id);
    for (enum dataset_field field = 0; field < FIELD_COUNT; field++) {
        if (has_changed(dataset, field)) {
            add_change(portal, field, changes);
            note_in_doubt(portal, field);
        }
    }
    return list_save_progress(portal->db, dataset, err) &&
           (portal->package = call(portal, "package_patch", changes, NULL, err)) &&
           (!has_new_title || rename_resource(portal, err)) && note_all_sent(portal, err);
}

bool portal_has_deleted_package(const struct portal *portal)
{
    return strcmp(document_string(portal->package, "state"), "deleted") == 0;
}

static bool has_other_owner(const struct portal *portal)
{
    const char *owner = portal->dataset->fields[FIELD_OWNER_ORG];
    return *owner && strcmp(owner, document_string(portal->package, "owner_org")) != 0 &&
           strcmp(owner, document_string(json_object_get(portal->package, "organization"), "name")) != 0;
}

bool portal_exposes_dataset(const struct portal *portal)
{
    return portal->package && !dataset_is_public(portal->dataset) && !portal_has_deleted_package(portal) &&
           (!json_is_true(json_object_get(portal->package, "private")) || has_other_owner(portal));
}

static bool check_not_exposed(const struct portal *portal, struct error *err)
{
    return !portal_exposes_dataset(portal) ||
           fail(err, ERROR_UNAVAILABLE,
                "the portal has not made the package private to its organisation, so nothing is published");
}

static bool patch_one_field(struct portal *portal, const char *key, json_t *value, struct error *err)
{
    json_auto_t *change = json_pack("{ss, so}", "id", document_string(portal->package, "id"), key, value);
    json_t *package = call(portal, "package_patch", change, NULL, err);
    portal->package = package ?: portal->package;
    return package != NULL;
}

/* Only a package that has an owner can be private, and a new owner may be refused: hence this order. */
bool portal_make_private(struct portal *portal, struct error *err)
{
    struct dataset *dataset = portal->dataset;
    json_auto_t *owner = json_string(dataset->fields[FIELD_OWNER_ORG]);
    bool needs_owner = !*document_string(portal->package, "owner_org") && has_other_owner(portal);
    note_in_doubt(portal, FIELD_ACCESSLEVEL);
    return list_save_progress(portal->db, dataset, err) &&
           (!needs_owner || patch_one_field(portal, "owner_org", json_incref(owner), err)) &&
           patch_one_field(portal, "private", json_true(), err) &&
           (!has_other_owner(portal) || patch_one_field(portal, "owner_org", json_incref(owner), err)) &&
           check_not_exposed(portal, err);
}

bool portal_open_package(struct portal *portal, struct error *err)
{
    struct dataset *dataset = portal->dataset;
    if (!portal_find_package(portal, err) || (!portal->package && !create_package(portal, err)))
        return false;
    dataset->package_id = document_string(portal->package, "id");
    if (portal_has_deleted_package(portal))
        return fail(err, ERROR_CONFLICT,
                    "the package was deleted on the portal: restore it, or remove the dataset");
    return true;
}

bool portal_put_resource(struct portal *portal, json_t *fields, const struct ckan_upload *upload,
                         struct error *err)
{
    struct dataset *dataset = portal->dataset;
    if (!check_not_exposed(portal, err))
        return false;
    const char *id = document_string(own_resource(portal), "id");
    json_object_update_new(fields, *id ? json_pack("{ss}", "id", id)
                                       : json_pack("{ss, ss, ss, ss, ss}", "package_id", dataset->package_id,
                                                   "name", dataset->fields[FIELD_TITLE], "format", "CSV",
                                                   "mimetype", "text/csv", MARK_KEY, dataset->mark));
    dataset->route = "";
    if (!list_save_progress(portal->db, dataset, err))
        return false;
    const json_t *resource = call(portal, *id ? "resource_patch" : "resource_create", fields, upload, err);
    if (!resource)
        return false;
    dataset->resource_id = document_string(resource, "id");
    return !upload || strcmp(document_string(resource, "url_type"), "upload") == 0 ||
           fail(err, ERROR_UNAVAILABLE,
                "the portal did not keep the file: it needs ckan.storage_path for uploads");
}

static bool delete_resource(struct portal *portal, struct error *err)
{
    const char *id = document_string(own_resource(portal), "id");
    if (*id && !portal_has_deleted_package(portal) && !call_with_id(portal, "resource_delete", id, err))
        return false;
    portal->dataset->resource_id = "";
    return true;
}

static bool has_upload(const struct portal *portal)
{
    return strcmp(document_string(own_resource(portal), "url_type"), "upload") == 0 &&
           !portal_has_deleted_package(portal);
}

/* Deleting a resource would leave its file on the portal's disk. */
bool portal_delete_upload(struct portal *portal, bool unlist, struct error *err)
{
    const json_t *resource = own_resource(portal);
    if (!has_upload(portal))
        return true;
    json_auto_t *change =
        json_pack("{ss, sb, ss}", "id", document_string(resource, "id"), "clear_upload", true, "url", "");
    const json_t *cleared = call(portal, "resource_patch", change, NULL, err);
    bool is_gone = cleared && strcmp(document_string(cleared, "url_type"), "upload") != 0;
    return (is_gone && !unlist) || delete_resource(portal, err);
}

bool portal_delete_resource(struct portal *portal, struct error *err)
{
    if (!portal_find_package(portal, err))
        return false;
    return has_upload(portal) ? portal_delete_upload(portal, true, err) : delete_resource(portal, err);
}
