# fish completion for etcdrescue. The program names the candidates; with none, fish offers files.
function __etcdrescue_complete
    set -l words (commandline --tokenize --cut-at-cursor --current-process)
    set -l current (commandline --cut-at-cursor --current-token)
    set -l candidates ($words[1] complete-words -- $words[2..] "$current" 2>/dev/null)
    if set -q candidates[1]
        printf '%s\n' $candidates
    else
        set -l flag (string match --regex -- '^--[^=]+=' "$current")
        for path in (__fish_complete_path (string replace -- "$flag" '' "$current"))
            printf '%s%s\n' "$flag" $path
        end
    end
end
complete --command etcdrescue --no-files --arguments '(__etcdrescue_complete)'
