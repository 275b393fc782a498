# shellcheck shell=bash
# The driver of a lasting shell. Each request is shell code that ends with a NUL, and names the file of a cell.
# After each cell, it writes to descriptor 4 a script that gives a new shell the same state.
#
# Nothing here outlives `exit`, `set -e` or a timeout. Bash has no way to abandon a command that is sure to run
# no more of it, so the guest replaces the shell.

# These are closed while a cell runs. The copies of the output undo a cell's `exec >file`.
exec 6>&4 7<&3 8>&1 9>&2 3<&- 4>&-
shopt -s expand_aliases
declare -A __sable_first

# __sable_differs KEY VALUE succeeds unless the shell's first cell had that setting, and so started with it.
__sable_differs() {
	[[ ${__sable_started-} ]] || __sable_first[$1]=$2
	[[ ${__sable_first[$1]+set} != set || ${__sable_first[$1]} != "$2" ]]
}

# __sable_export NAME VALUE holds until the cell ends.
__sable_export() {
	if [[ ${!1+set} ]]; then
		builtin printf -v __sable_undo '%s=%q; %s' "$1" "${!1}" "$__sable_undo"
	else
		__sable_undo="builtin unset $1; $__sable_undo"
	fi
	builtin export "$1=$2"
}

# __sable_default NAME VALUE gives way to the shell's own value, and to any that the cell sets.
__sable_default() {
	[[ ${!1+set} ]] && builtin return
	builtin printf -v __sable_undo '[[ ${%s-} != %q ]] || builtin unset %s; %s' "$1" "$2" "$1" "$__sable_undo"
	builtin export "$1=$2"
}

# __sable_cd FOLDER holds until the cell ends. If it fails, the cell does not run.
__sable_cd() {
	builtin printf -v __sable_undo 'builtin cd -- %q; %s' "$PWD" "$__sable_undo"
	builtin cd -- "$1" || __sable_cell=
}

# __sable_run_trap takes the words that `trap -p EXIT` prints. A cell that cleans up on exit means its own end.
__sable_run_trap() {
	builtin trap - EXIT
	(builtin exit "$__sable_status")
	builtin eval -- "${3-}"
}

# __sable_recall gives a cell the $? of the one before it.
__sable_recall() { builtin return "$__sable_status"; }

# A copy that cannot enter the folder must run nothing. Bash's own variables cannot all be set, which is harmless.
# Functions are read with every pattern allowed and no alias expanded, and no two copies draw the same numbers.
__sable_save() {
	builtin printf 'builtin unset BASH_ENV; builtin cd -- %q || builtin exit; exec 9>&2 2>/dev/null; shopt -s extglob\n' "$PWD"
	builtin umask -p
	builtin declare -p
	builtin declare -f
	builtin printf '%s\n' 'RANDOM=$((RANDOM + $$)); builtin shopt -u extglob; exec 2>&9 9>&-' '{'
	builtin alias -p
	builtin shopt -ps
	builtin echo '} 2>/dev/null'
}

# After `set -n` no command runs, and only this kind of loop still ends.
for ((__sable_status = 0, __sable_runs = 1; __sable_runs--; )); do
	__sable_runs=1
	IFS= TMOUT= builtin read -r -d '' -u 7 __sable_request || builtin exit 0
	__sable_undo='' __sable_traps=''
	builtin echo begin >&7
	builtin eval "$__sable_request"
	__sable_started=1
	builtin export -n "${!__sable_@}" # for `set -a`
	for _ in 1; do # for a stray `break`
		if [[ $__sable_cell ]]; then
			__sable_recall
			builtin source "$__sable_cell" </dev/null >&8 2>&9 6>&- 7>&- 8>&- 9>&-
		else
			builtin test ''
		fi
	done
	# The usual first lines of a script are meant for that script alone.
	{
		__sable_status=$?
		builtin trap - DEBUG ERR RETURN
		builtin set +euvxET +o pipefail
	} 2>/dev/null
	[[ ! $__sable_traps ]] || builtin eval "__sable_run_trap $(builtin trap -p EXIT)"
	builtin eval "$__sable_undo"
	__sable_request='' __sable_undo=''
	__sable_save >&6
	builtin echo "done $__sable_status" >&7
done
