#!/bin/sh
# A container's entry point. It unpacks the gateway's folder from the environment, and runs `landfall "$@"`.
set -eu
mkdir -p "${LANDFALL_CONFIG%/*}"
cd "${LANDFALL_CONFIG%/*}"
mkdir -p schemas policies tmp
export TMPDIR="$PWD/tmp"

for part in 0 1 2 3 4 5 6 7; do
    printenv "LANDFALL_FOLDER_$part"
done | base64 -d | gzip -d >tmp/folder
while IFS=: read -r content path; do
    mkdir -p "./$(dirname "./$path")"
    printf %s "$content" | base64 -d >"./$path"
done <tmp/folder
rm tmp/folder

# A server would start with a broken schema or policy. Failing here leaves the last good release serving.
[ "$1" != serve ] || landfall check
exec landfall "$@"
