# bash completion for etcdrescue. The program names the candidates; with none, bash offers files.
_etcdrescue() {
  # COMP_WORDS is of no use, as it splits --flag=value and URLs.
  local line=${COMP_LINE:0:COMP_POINT} words candidate
  read -ra words <<<"$line"
  [[ $line == *[[:space:]] ]] && words+=("")
  COMPREPLY=()
  while IFS= read -r candidate; do
    COMPREPLY+=("${candidate#*=}")
  done < <("$1" complete-words -- "${words[@]:1}" 2>/dev/null)
}
complete -o default -F _etcdrescue etcdrescue
