# shellcheck shell=bash
# Completion for bash. The program says what may come next, so this never needs to be written again.
_landfall() {
    local line=${COMP_LINE:0:COMP_POINT} words offer
    # COMP_WORDS is also cut at each "=" and ":".
    # shellcheck disable=SC2162 # a backslash keeps a space in its word
    read -a words <<<"$line"
    [[ $line != *[!\\]" " ]] || words+=("")
    COMPREPLY=()
    while IFS=$'\t' read -r offer _; do
        case $offer in
        :files) compopt -o default ;;
        :folders) compopt -o dirnames ;;
        *) COMPREPLY+=("$offer") ;;
        esac
    done < <("${1/#\~/$HOME}" __complete "${words[@]:1}" 2>/dev/null)
}
complete -F _landfall landfall
