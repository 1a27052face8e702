# Prints what fish offers at the end of the line $argv[2], with the completions under $argv[1].
source $argv[1]/fish/vendor_completions.d/forestall.fish
complete --do-complete $argv[2]
