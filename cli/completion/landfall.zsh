#compdef landfall
# Completion for zsh. The program says what may come next, so this never needs to be written again.
_landfall() {
    local -a offers=(${(f)"$(${~${(Q)words[1]}} __complete "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)"})
    compset -P 1 '--[^=]#='
    case $offers[1] in
    :files) _files ;;
    :folders) _files -/ ;;
    *)
        offers=("${(@)offers/$'\t'/:}")
        _describe landfall offers
        ;;
    esac
}

# From $fpath this file is the function's body. Otherwise it is being sourced.
if [[ $funcstack[1] == _landfall ]]; then _landfall "$@"; else compdef _landfall landfall; fi
