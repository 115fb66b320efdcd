# What the scripts in this folder share. They source it.
# shellcheck shell=bash disable=SC2034

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
built=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/fathom
target=aarch64-unknown-linux-gnu
glibc=2.27 # JetPack 4
export QEMU_LD_PREFIX=${QEMU_LD_PREFIX:-/usr/aarch64-linux-gnu}

has() { command -v "$1" >/dev/null; }
step() { printf '== %s (%d s)\n' "$*" "$SECONDS" >&2; }
fail() {
    echo "boards/${0##*/}: $*" >&2
    exit 1
}

# Prints the comment at the top of the script, and exits as for a wrong call.
usage() {
    sed -n '2,/^[^#]/s/^# \?//p' "$0" >&2
    exit 2
}

# Installs Debian packages where that is possible, and names them where it is not.
install_packages() {
    if [[ $EUID != 0 ]] || ! has apt-get; then fail "needs these packages: $*"; fi
    apt-get update -qq >&2
    # A qemu from backports that is already installed holds the rest of qemu to its version.
    local suite
    suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)-backports
    get() { DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends "$@" >&2; }
    if [[ $1 == qemu* ]] && apt-cache policy | grep "n=$suite" >/dev/null; then
        get --target-release "$suite" "$@"
    else
        get "$@"
    fi
}

# Each argument is COMMAND:PACKAGE. Installs the package where the command is missing.
need() {
    local pair
    for pair; do has "${pair%:*}" || install_packages "${pair#*:}"; done
}

need_emulator() {
    need qemu-aarch64:qemu-user
    [[ -e $QEMU_LD_PREFIX/lib/ld-linux-aarch64.so.1 ]] || install_packages libc6-arm64-cross
}
