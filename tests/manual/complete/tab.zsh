# Prints what zsh makes of the line $2 and a tab, with the completions under $1.
# It completes only on a terminal. `show` prints the line and ends the shell.
zmodload zsh/zpty
zpty shell zsh -f -i
zpty -w shell "fpath=(${(q)1}/zsh/vendor-completions \$fpath); autoload compinit; compinit -uD"
zpty -w shell 'show() { print -r -- "<$BUFFER>"; exit }; zle -N show; bindkey "^T" show; PS1=re"ady>"'
zpty -r shell seen '*ready>*'
zpty -wn shell "$2"$'\t\C-t'
zpty -r shell seen '*<forestall*>*'
print -r -- $seen
