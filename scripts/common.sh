# shellcheck shell=bash
# Sourced by the other scripts, which then run from the root of the checkout.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

cache=${LANDFALL_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/landfall-tests}
# Tests spend about half of their time waiting.
# shellcheck disable=SC2034
workers=$((2 * $(nproc)))

# Meson uses ccache where it finds it. These let one checkout reuse what another compiled.
export CCACHE_BASEDIR=$PWD CCACHE_NOHASHDIR=1

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

install_debian() {
    local package missing=()
    for package; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    echo "Installing with apt: ${missing[*]}" >&2
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Installs what is missing from the named lists in scripts/packages.
need() {
    if ! command -v dpkg-query >/dev/null; then
        echo "This is not Debian or Ubuntu: install the equivalents of scripts/packages/{$*} yourself." >&2
        return 0
    fi
    local packages
    mapfile -t packages < <(cd scripts/packages && sort -u "$@")
    install_debian "${packages[@]}"
}

need_node() {
    command -v npm >/dev/null || install_debian nodejs npm
}

need_micromamba() {
    PATH=$PATH:$cache/bin
    command -v micromamba >/dev/null && return
    echo "micromamba is needed to fetch MinIO, OpenTofu, Helm and Kubernetes from conda-forge: see https://mamba.readthedocs.io" >&2
    return 1
}

# Puts a Python with tests/requirements.txt first on the PATH.
need_python() {
    mkdir -p "$cache"
    (
        flock 9
        cmp -s tests/requirements.txt "$cache/venv/requirements.txt" && exit
        echo "Installing tests/requirements.txt into $cache/venv" >&2
        /usr/bin/python3 -m venv "$cache/venv" &&
            "$cache/venv/bin/pip" install -q -r tests/requirements.txt &&
            cp tests/requirements.txt "$cache/venv/requirements.txt"
    ) 9>"$cache/venv.lock"
    PATH=$cache/venv/bin:$PATH
}

# configure FOLDER [MESON OPTION]...
configure() {
    [ -e "$1/build.ninja" ] || meson setup "$@" >"$1.log" || { cat "$1.log" >&2 && return 1; }
    rm -f "$1.log"
}

configure_fuzzers() {
    local launcher
    launcher=$(command -v ccache || true)
    CC="$launcher clang" CXX="$launcher clang++" configure build-fuzz -Dfuzzers=true --buildtype=debug \
        -Doptimization=1 -Dwerror=true
}
