# Prints what bash offers at the end of the line $2, with the completions under $1.
# shellcheck source=/dev/null
. "$1/bash-completion/completions/forestall"
read -ra COMP_WORDS <<<"$2"
COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
completer=$(complete -p forestall | sed 's/.*-F \([^ ]*\).*/\1/')
"$completer" forestall "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
echo "${COMPREPLY[@]}"
