/* A dataset's package and resource on the portal. Whatever might be written is noted in the control list
 * first, and whatever is made carries the dataset's mark, so a run after a crash or a lost reply finds it. */
#pragma once

#include "lib/publish/ckan.h"
#include "lib/publish/private.h"

/* One run's dealings with the portal. */
struct portal {
    struct publisher *publisher;
    struct db *db;
    struct dataset *dataset;
    struct arena *arena;
    json_t *package; /* as the portal last showed it; the arena's */
};

/* Whether the package has the dataset's fields, as far as is known without a call. */
bool portal_has_metadata(const struct dataset *dataset);

/* Finds the package if there is one, for the next four. */
bool portal_find_package(struct portal *portal, struct error *err);

/* Whether it can be seen by others than the dataset is meant for. */
bool portal_exposes_dataset(const struct portal *portal);

bool portal_has_deleted_package(const struct portal *portal);

/* On its own, so that no other field that the portal refuses can hold it up. */
bool portal_make_private(struct portal *portal, struct error *err);

/* Has the portal delete the file that was uploaded, if any, and with `unlist` its resource too. */
bool portal_delete_upload(struct portal *portal, bool unlist, struct error *err);

/* Finds or makes the package, which the next two need. */
bool portal_open_package(struct portal *portal, struct error *err);

/* Sends the fields that have changed, if any. */
bool portal_patch_package(struct portal *portal, struct error *err);

/* Finds or makes the resource, and gives it these fields and perhaps a file. It refuses a package that
 * exposes the dataset. */
bool portal_put_resource(struct portal *portal, json_t *fields, const struct ckan_upload *upload,
                         struct error *err);

/* The package stays, as it may hold the work of others. */
bool portal_delete_resource(struct portal *portal, struct error *err);
