/* Root runs commands too, and what those make in a state folder must stay open to the server's user. */
#pragma once

#include "lib/base/error.h"

/* Whether this is root, in a folder of someone else's. */
bool owner_is_another(const char *folder);

/* If so, gives that user the file or folder with this name in it, and all that it holds. */
void owner_give(const char *folder, const char *name);

/* As folder_make(). A new folder goes to the owner of the one that it is in. */
bool owner_make_folder(const char *folder, struct error *err);
