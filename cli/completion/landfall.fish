# Completion for fish. The program says what may come next, so this never needs to be written again.
function __landfall_complete
    set -l words (commandline -opc)
    set -l typed (commandline -ct)
    set -l offers ($words[1] __complete $words[2..] "$typed" 2>/dev/null)
    switch "$offers[1]"
        case :files
            # A command that has no completions gets those of files.
            complete --do-complete "__landfall_no_command $typed"
        case :folders
            __fish_complete_directories "$typed"
        case '?*'
            printf '%s\n' $offers
    end
end
complete --command landfall --no-files --arguments '(__landfall_complete)'
