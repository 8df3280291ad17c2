/* The subjects of certificates. Threads: any. */
#pragma once

#include "lib/base/digest.h"

/* Gives every spelling of one subject the same digest, which no certificate has: RFC 4514's "CN=acme,O=Acme",
 * and OpenSSL's "subject=O = Acme, CN = acme" and "/O=Acme/CN=acme". The order of the attributes does not
 * count, nor the case of their names. False if the text is no subject. */
bool subject_digest(struct slice text, struct digest *out);
