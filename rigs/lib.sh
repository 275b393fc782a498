# shellcheck shell=bash
# What the rigs share. Sourced, never run.

set -euo pipefail
shopt -s inherit_errexit

rig=${0##*/}
rigs=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
cache=$(realpath -m "${SABLE_RIG_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/sable-rigs}")

say() { echo "rigs/$rig: $*" >&2; }

# die MESSAGE [LOG...] ends with 125, which tells a broken rig from a failed command.
die() {
	say "$1"
	shift
	if (($#)); then tail -n 30 "$@" >&2 || true; fi
	exit 125
}

((EUID == 0 || ${rootless:-0})) || die "needs root; run it with sudo on a machine made for tests"
mkdir -p "$cache"

# apt_update refreshes the package lists. They have a lock of their own, which
# DPkg::Lock::Timeout does not wait for.
apt_update() {
	local log deadline=$((SECONDS + 300))
	until log=$(LC_ALL=C apt-get -o DPkg::Lock::Timeout=300 update 2>&1); do
		[[ $log == *"Could not get lock"* && $SECONDS -lt $deadline ]] || die "apt-get update failed: $log"
		sleep 1
	done
}

# need PACKAGE... installs those that are missing, and starts none of their services.
need() {
	local package missing=()
	for package; do
		[[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
	done
	((${#missing[@]})) || return 0
	say "installing ${missing[*]}"
	(
		flock 9
		apt_update
		# Maintainer scripts ask policy-rc.d before they start a service. Ours
		# is a mount that only this install sees, over the machine's own or
		# over an empty file, which those scripts ignore.
		# shellcheck disable=SC2016
		DEBIAN_FRONTEND=noninteractive unshare --mount sh -ec '
			[ -e /usr/sbin/policy-rc.d ] || {
				touch /usr/sbin/policy-rc.d
				trap "umount /usr/sbin/policy-rc.d; rm /usr/sbin/policy-rc.d" EXIT
			}
			mount --bind "$0" /usr/sbin/policy-rc.d
			apt-get -o DPkg::Lock::Timeout=300 -o DPkg::Options::=--force-unsafe-io install -y --no-install-recommends "$@"
		' "$rigs/policy-rc.d" "${missing[@]}" </dev/null >"$cache/apt.log" 2>&1 || die "cannot install ${missing[*]}" "$cache/apt.log"
	) 9>"$cache/apt.lock"
}

# cached NAME BUILD [INPUT...] prints the folder that the function BUILD filled.
# The key is the text of BUILD and the inputs. One caller builds while the
# others wait, and the folder gets its name only when it is whole.
cached() {
	local name=$1 build=$2 key
	shift 2
	key=$({ declare -f "$build"; printf '%s\n' "$@"; } | sha256sum)
	local dir=$cache/$name-${key:0:16}
	if [[ ! -d $dir ]]; then
		(
			flock 9
			[[ ! -d $dir ]] || exit 0
			say "building $dir"
			rm -rf --one-file-system "$dir.part"
			mkdir "$dir.part"
			trap 'status=$?; ((status == 0)) || die "cannot build $dir" "$dir.log"' EXIT
			("$build" "$dir.part") </dev/null >"$dir.log" 2>&1
			mv -T "$dir.part" "$dir"
		) 9>"$dir.lock"
	fi
	echo "$dir"
}

debian_release() { sed -n 's/^VERSION_CODENAME=//p' /etc/os-release; }

# bootstrap DIR OPTION... makes DIR/root.tar with mmdebstrap, from this machine's Debian sources.
bootstrap() {
	local dir=$1 sources
	shift
	need mmdebstrap
	apt_update
	# shellcheck disable=SC2016 # apt expands these
	sources=$(apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) $(COMPONENT)' 'Identifier: Packages' 'Origin: Debian' | sort -u)
	[[ $sources ]] || die "apt has no Debian source; run this on Debian 12"
	apt-config dump | grep -i '^Acquire::\(http\|Check-\)' >"$dir/apt.conf" || true
	# The namespace keeps mmdebstrap's mounts from outliving a killed build.
	# shellcheck disable=SC2016 # mmdebstrap expands the hook
	TMPDIR=$dir unshare --mount mmdebstrap --mode=root --verbose --aptopt="$dir/apt.conf" --dpkgopt=force-unsafe-io "$@" \
		--customize-hook='rm -f "$1"/etc/apt/apt.conf.d/99mmdebstrap "$1"/etc/resolv.conf "$1"/etc/hostname' \
		"$(debian_release)" "$dir/root.tar" - <<<"$sources"
	rm "$dir/apt.conf"
}

# Signals become exits, so that the EXIT trap of each rig runs.
trap 'exit 129' HUP
trap 'exit 130' INT
trap 'exit 143' TERM
