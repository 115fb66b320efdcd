# Booting the guest, cutting its power, and checking things in it. boards/test-guest sources this.
# shellcheck shell=bash disable=SC2154

system=$cache/guest-$(cat "$root"/boards/guest/{make-system,init,ssh.service} | sha256sum | cut -c1-12)
work=$(mktemp -d)
qemu=''
# How long anything in the guest may take, in seconds.
patience=600

cut_power() {
    [[ -z $qemu ]] || { kill -KILL "$qemu" && wait "$qemu"; } 2>/dev/null || true
    qemu=''
}
trap 'cut_power; rm -rf "$work"' EXIT

guest() { timeout $patience ssh -F "$work/ssh" guest "PATH=/usr/local/bin:/usr/sbin:/usr/bin; $1"; }

boot() {
    if [[ ! -e $work/disk.img ]]; then
        need qemu-system-aarch64:qemu-system-arm ssh:openssh-client python3:python3
        [[ -e $system/disk.img ]] || "$root/boards/guest/make-system" "$system"
        cp --sparse=always "$system/disk.img" "$work"
    fi
    local port until=$((SECONDS + patience))
    port=$(python3 -c 'import socket; s = socket.create_server(("127.0.0.1", 0)); print(s.getsockname()[1])')
    printf '%s\n' "Host guest" "HostName 127.0.0.1" "Port $port" "User root" "IdentityFile \"$system/key\"" \
        "IdentitiesOnly yes" "BatchMode yes" "ConnectTimeout 30" "StrictHostKeyChecking no" \
        "UserKnownHostsFile /dev/null" "LogLevel ERROR" >"$work/ssh"
    # What the guest has not yet handed to its disk dies with it, as on a board.
    qemu-system-aarch64 -machine virt -cpu cortex-a76 -smp 2 -m 2048 -display none -nodefaults \
        -serial "file:$work/console" -kernel "$system/kernel" -initrd "$system/initrd" \
        -append "console=ttyAMA0 quiet net.ifnames=0 mitigations=off cryptomgr.notests" \
        -drive "file=$work/disk.img,format=raw,if=none,id=disk,cache=unsafe" -device virtio-blk-device,drive=disk \
        -netdev "user,id=ssh,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:$port-:22" -device virtio-net-device,netdev=ssh \
        -device virtio-rng-device &
    qemu=$!
    until guest true 2>/dev/null; do
        if ((SECONDS > until)) || ! kill -0 $qemu; then
            cat "$work/console" >&2
            fail "the guest does not boot"
        fi
        sleep 1
    done
}

# Reports the claim $1 as failed, with what was printed and the service's log.
wrong() {
    cat "$work/said" >&2
    guest "journalctl -b -u fathom -n 30 --no-pager" >&2 || true
    fail "FAILED: $1"
}

# The claim $1 holds if the command $2 succeeds in the guest...
holds() {
    guest "$2" >"$work/said" 2>&1 || wrong "$1"
    echo "ok: $1"
}

# ...or if it does before long...
eventually() { holds "$1" "until { $2; } >/dev/null 2>&1; do sleep 2; done"; }

# ...or if the command $3 fails, with the words $2.
refuses() {
    if guest "$3" >"$work/said" 2>&1 || ! grep -qF -- "$2" "$work/said"; then wrong "$1"; fi
    echo "ok: $1"
}
