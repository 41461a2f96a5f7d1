#!/bin/bash
# Runs as root inside the VM of test_host.py, beside the programs and the shipped units.
set -Eeuo pipefail
# shellcheck source=tests/vm/steps.sh
. ./steps.sh

units=/etc/systemd/system

says() { paddock status "/config/$1" --json | grep -q "$2"; }
state_is() { says "$1" "\"state\":\"$2\""; }
holds() { [ "$(cat "$1")" = "$2" ]; }
has() { [ "$(stat -c '%a %G' "$1")" = "$2" ]; }

# Makes /config/$1 the only mirror, with the keys that are on the input.
mirror() {
    { printf '[[mirror]]\nsource = "/config/%s"\n' "$1" && cat; } >/etc/paddock/agent.d/test.toml
    systemctl restart paddock-agent
}

install_programs() {
    install paddock paddock-agent paddock-server /usr/bin
    install -m 644 paddock-{agent,server}.service $units
    install -m 644 -Dt /etc/paddock agent.toml server.toml
    systemd-sysusers "$PWD"/*.sysusers
    mkdir /etc/paddock/agent.d
    systemctl start paddock-server
    cat >/usr/local/bin/daemon <<'SCRIPT'
#!/bin/sh
echo $$ >"$1/pid"
while echo alive; do echo >>"$1/beats"; sleep 0.3; done
SCRIPT
    chmod +x /usr/local/bin/daemon
}

daemon_beats() {
    rm -f "$1/beats"
    eventually test -s "$1/beats"
    rm "$1/beats"
    eventually test -s "$1/beats"
}

# $1 names the mirror, and $2 is part of the name of the daemon's cgroup.
a_daemon_outlives_the_agent() {
    local home=/tmp/$1
    install -d -o paddock-agent "$home"
    paddock create -p "/config/$1/a" first
    mirror "$1" <<TOML
dest = "$home/dest"
command = ["sh", "-c", "daemon $home &"]
TOML
    eventually state_is "$1" ok
    holds "$home/dest/a" first
    daemon_beats "$home"
    grep "$2" "/proc/$(cat "$home/pid")/cgroup"
    systemctl reload paddock-agent
    systemctl restart paddock-agent
    daemon_beats "$home"
    systemctl stop paddock-agent
    daemon_beats "$home"
    kill "$(cat "$home/pid")"
    eventually fails pgrep -x cat
}

a_mistyped_unit_is_an_error() {
    paddock create -p /config/typo/a first
    mirror typo <<<$'dest = "/etc/typo"\nunit = "ngnix"'
    eventually says typo 'ngnix.service was not found'
    state_is typo failed
    fails paddock-agent check
}

# The unit, with the lines of its [Service] section as arguments.
unit() { printf '%s\n' '[Service]' "$@" '[Install]' 'WantedBy=multi-user.target'; }

# $1 tells this version of the unit from the others.
a_pushed_unit_file_is_loaded() {
    paddock set /config/units/app.service "$(unit "ExecStart=/bin/sleep $1")"
    eventually pgrep -fx "/bin/sleep $1"
    eventually state_is units ok
}

unit_files_are_loaded_and_reverted() {
    paddock create -p /config/units/app.service "$(unit 'ExecStart=/bin/sleep 1001')"
    mirror units <<TOML
dest = "$units"
unit = "app"
action = "restart"
health = { stable = "1s" }
TOML
    eventually state_is units stopped
    systemctl enable --now app
    eventually state_is units ok
    a_pushed_unit_file_is_loaded 1002
    paddock set /config/units/app.service "$(unit 'Type=simple')"
    eventually state_is units reverted
    [ "$(property LoadState app)" = loaded ]
    systemctl is-active app
    a_pushed_unit_file_is_loaded 1003
    cp /etc/paddock/agent.d/test.toml units.toml
    sed -i 's/"restart"/"reload"/' /etc/paddock/agent.d/test.toml
    { paddock-agent check 2>&1 || true; } | grep 'app.service cannot reload'
}

a_slow_restart_is_waited_for() {
    # shellcheck disable=SC2016 # the unit's shell expands this
    unit 'ExecStartPre=/bin/sh -c "echo >>/run/starts; sleep $$(cat /etc/slow/seconds)"' \
        'ExecStart=/bin/sleep infinity' 'TimeoutStartSec=10min' >$units/slow.service
    systemctl daemon-reload
    paddock create -p /config/slow/seconds 0
    mirror slow <<<$'dest = "/etc/slow"\nunit = "slow"\naction = "restart"'
    eventually state_is slow stopped
    systemctl start slow
    eventually state_is slow ok
    rm /run/starts
    paddock set /config/slow/seconds 40
    eventually test -e /run/starts
    eventually systemctl is-active slow
    eventually state_is slow ok
    [ "$(wc -l </run/starts)" = 1 ]
}

# $1 is the way to install, and $2 names the mirror. The agent is not in the directory's group.
a_setgid_directory_gives_its_group() {
    local dest=/srv/$2/dest
    install -d -o paddock-agent "/srv/$2"
    install -d -o paddock-agent -g www-data -m 2750 "$dest"
    paddock create -p "/config/$2/d/a" first
    mirror "$2" <<<"dest = '$dest'"$'\n'"install = '$1'"
    eventually state_is "$2" ok
    paddock set "/config/$2/d/a" second
    eventually holds "$dest/d/a" second
    has "$dest" '2750 www-data'
    has "$dest/d" '2755 www-data'
    has "$dest/d/a" '644 www-data'
}

drop_root() {
    install -m 644 -Dt $units/paddock-agent.service.d paddock-agent-unprivileged.conf
    install -m 644 paddock-agent.rules /usr/share/polkit-1/rules.d/50-paddock-agent.rules
    systemctl daemon-reload
}

unit_files_are_loaded_without_root() {
    chown paddock-agent $units $units/app.service
    tail -n +3 units.toml | mirror units
    a_pushed_unit_file_is_loaded 1004
}

install_programs
a_daemon_outlives_the_agent as-root paddock-command
a_mistyped_unit_is_an_error
unit_files_are_loaded_and_reverted
a_slow_restart_is_waited_for
a_setgid_directory_gives_its_group swap swapped
drop_root
a_daemon_outlives_the_agent without-root paddock-agent.service
a_setgid_directory_gives_its_group files shared
unit_files_are_loaded_without_root
echo 'every step passed'
