# shellcheck shell=bash
# Sourced by each server's script, which defines install_server (into $home) and run_server FOLDER PORT...,
# then calls: serve NAME-VERSION "$@"
set -euo pipefail

cache=${LANDFALL_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/landfall-tests}

# For a tool that might call home: a proxy that is not there, for every address but loopback.
# shellcheck disable=SC2034
offline=(HTTP_PROXY=http://127.0.0.1:0 HTTPS_PROXY=http://127.0.0.1:0 NO_PROXY=127.0.0.1
    AWS_EC2_METADATA_DISABLED=true)

serve() {
    home=$cache/$1
    case ${2:-} in
    install)
        mkdir -p "$home"
        exec 9>"$home.lock"
        flock 9
        if [ ! -e "$home.installed" ]; then
            echo "Installing $1 into $home" >&2
            install_server
            touch "$home.installed"
        fi
        ;;
    run)
        shift 2
        run_server "$@"
        ;;
    *)
        echo "usage: $0 install | run FOLDER PORT..." >&2
        exit 2
        ;;
    esac
}
