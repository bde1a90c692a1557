#compdef etcdrescue
# zsh completion for etcdrescue. The program names the candidates; with none, zsh offers files.
_etcdrescue() {
  local -a candidates
  candidates=(${(f)"$("${words[1]}" complete-words -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (( $#candidates )); then
    compadd -a candidates
  else
    compset -P '--*='
    _files
  fi
}

if [[ $funcstack[1] == _etcdrescue ]]; then
  _etcdrescue "$@"
else
  compdef _etcdrescue etcdrescue
fi
