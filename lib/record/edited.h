/* JSON that people write by hand, such as settings and policies. These are document_parse() and
 * document_load(), with a mistake named as plainly as one in a body. */
#pragma once

#include "lib/config/document.h"

/* The text must hold an object. */
json_t *edited_parse(struct slice text, const char *name, struct error *err);
json_t *edited_load(const char *path, struct error *err);
