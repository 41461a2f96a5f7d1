# shellcheck shell=bash
# Sourced by the scripts that run inside the VM, and refuses to run anywhere else.
[ "$(cat /etc/hostname)" = paddock-vm ] || exit 2
trap 'echo "line $LINENO failed: $BASH_COMMAND"; journalctl -b -n 60 -u "paddock*" -u nginx' ERR

eventually() {
    local deadline=$((SECONDS + 120))
    while [ $SECONDS -lt $deadline ]; do
        ! "$@" >/dev/null 2>&1 || return 0
        sleep 0.5
    done
    "$@"
}
fails() { ! "$@"; }
property() { systemctl show -P "$1" "${2:-paddock-server}"; }
