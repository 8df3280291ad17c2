/* Shared by the S3 store and the ways in which it comes by its keys. Private to lib/store. */
#pragma once

#include "lib/store/cloud.h"

enum s3_credentials { S3_AUTO, S3_KEYS, S3_WEB_IDENTITY, S3_CONTAINER, S3_INSTANCE };

struct s3_config {
    const char *bucket, *prefix, *region, *endpoint;
    enum { S3_ADDRESSING_AUTO, S3_ADDRESSING_PATH, S3_ADDRESSING_HOST } addressing;
    enum s3_credentials credentials;
    const char *access_key_id, *secret_access_key, *session_token;
    const char *role_arn, *web_identity_token_file, *sts_endpoint;
    const char *metadata_endpoint;
    struct cloud_config cloud;
};

struct s3 {
    struct cloud cloud;
    struct s3_config settings; /* completed from the environment */
    const char *session_name;
    const char *container_token, *container_token_file;
    _Atomic bool lacks_conditions; /* the service has refused If-None-Match */
};

/* "amazonaws.com", or its like in the region's partition. */
const char *s3_domain(const char *region);

/* Sets up cloud.credentials, once settings.region is known. */
bool s3_choose_credentials(struct s3 *s3, const struct option_scope *scope, struct error *err);
