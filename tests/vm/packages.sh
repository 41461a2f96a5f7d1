#!/bin/bash
# Runs as root inside the VM of test_packages.py, once before its reboot and once after.
set -Eeuo pipefail
# shellcheck source=tests/vm/steps.sh
. ./steps.sh

says() { property StatusText | grep -qi "$1"; }
holds() { [ "$(paddock get /config/app/a)" = "$1" ]; }
mirrored() { [ "$(cat /etc/app/a)" = "$1" ]; }

install_beside_a_taken_port() {
    systemd-run --quiet --unit taken systemd-socket-activate -l 2181 sleep infinity
    eventually grep -q ':0885 ' /proc/net/tcp /proc/net/tcp6
    dpkg -i paddock-server_*.deb
    fails systemctl is-enabled paddock-server
    systemctl stop taken
    dpkg --purge paddock-server
}

install_and_use() {
    dpkg -i ./*.deb
    paddock ls / | grep -qx zookeeper
    systemctl is-active paddock-server paddock-agent
    [ "$(ps -o user= -p "$(property MainPID)")" = paddock ]
    grep -q '0100007F:0885 00000000:0000 0A' /proc/net/tcp
    systemd-analyze security --threshold=19 paddock-server | tail -n 1
    systemd-analyze verify --man=no /usr/lib/systemd/system/paddock-*
    eventually says serving
    property StatusText

    printf '[[mirror]]\nsource = "/config/app"\ndest = "/etc/app"\n' >/etc/paddock/agent.d/app.toml
    systemctl reload paddock-agent paddock-server
    paddock create -p /config/app/a first
    eventually mirrored first
    systemctl enable --now paddock-backup.timer
    systemctl start paddock-backup
    paddock restore /var/lib/paddock-backup/*.backup /tmp/restored
    [ "$(property NRestarts)" = 0 ]
}

come_back() {
    eventually holds first
    systemctl is-active paddock-backup.timer
    paddock set /config/app/a second
    eventually mirrored second

    local frozen
    frozen=$(property MainPID)
    kill -STOP "$frozen"
    eventually test ! -e "/proc/$frozen"
    eventually holds second
    journalctl -b -u paddock-server | grep -i 'watchdog timeout'
}

upgrade_and_remove() {
    local before
    echo '# kept' >>/etc/paddock/server.toml
    before=$(property MainPID)
    dpkg -i paddock-server_*.deb
    [ "$(property MainPID)" != "$before" ]
    grep -q kept /etc/paddock/server.toml
    eventually holds second

    dpkg --remove paddock-server
    fails paddock ls /
    dpkg -i paddock-server_*.deb
    eventually holds second
    dpkg --purge paddock-server
    dpkg -i paddock-server_*.deb
    eventually holds second
}

upgrade_with_a_steward_and_masked_units() {
    local before
    dpkg -i paddock_*.deb
    fails systemctl is-active paddock-steward
    systemctl start paddock-steward
    before=$(property MainPID paddock-steward)
    dpkg -i paddock_*.deb
    systemctl is-active paddock-steward
    [ "$(property MainPID paddock-steward)" != "$before" ]
    [ "$(readlink "/proc/$(property MainPID paddock-steward)/exe")" = /usr/bin/paddock ]

    # Whether they still run afterwards is not checked: systemd ignores the watchdog messages of a
    # masked unit, and so ends it after a while.
    systemctl mask paddock-agent paddock-steward
    dpkg -i paddock_*.deb paddock-agent_*.deb
    [ "$(readlink /etc/systemd/system/paddock-agent.service)" = /dev/null ]
    [ "$(readlink /etc/systemd/system/paddock-steward.service)" = /dev/null ]
    systemctl unmask paddock-agent paddock-steward
    systemctl stop paddock-agent paddock-steward
}

follow_paddock_init() {
    echo '127.0.0.1 localhost' >>/etc/hosts
    paddock init /root/cluster localhost
    install -m 640 -g paddock /root/cluster/servers/localhost/* /etc/paddock/
    install -m 600 /root/cluster/agent/* /etc/paddock/
    systemctl restart paddock-server paddock-agent
    (
        # shellcheck source=/dev/null
        . /root/cluster/admin/env
        eventually paddock init --acl /config/safe
        printf '[[mirror]]\nsource = "/config/safe"\ndest = "/etc/app"\n' >/etc/paddock/agent.d/app.toml
        paddock create /config/safe/a third
    )
    rm -r /etc/app
    systemctl reload paddock-agent
    eventually mirrored third
    systemctl start paddock-backup

    install -m 644 /usr/share/paddock/systemd/paddock-steward-tls.conf \
        -Dt /etc/systemd/system/paddock-steward.service.d
    install -m 600 /root/cluster/admin/admin.pem /etc/paddock/
    echo PADDOCK_SERVER=localhost:2281 >/etc/default/paddock-steward
    systemctl daemon-reload
    systemctl start paddock-steward
    eventually steward_is_connected
    systemctl stop paddock-steward
}

steward_is_connected() (
    # shellcheck source=/dev/null
    . /root/cluster/admin/env
    [ "$(paddock sessions --json | grep -o 'x509:CN=paddock-admin' | wc -l)" -ge 1 ]
)

wait_for_a_quorum_in_zookeepers_place() {
    adduser --quiet --system --group --home /var/lib/zookeeper zookeeper
    echo 1 >/var/lib/zookeeper/myid
    mkdir -p /etc/zookeeper/conf
    printf '%s\n' dataDir=/var/lib/zookeeper clientPort=2181 \
        server.{1=127.0.0.1,2=127.0.0.2,3=127.0.0.3}:2888:3888 >/etc/zookeeper/conf/zoo.cfg
    install -m 644 /usr/share/paddock/systemd/paddock-server-zookeeper.conf \
        -Dt /etc/systemd/system/paddock-server.service.d
    systemctl daemon-reload
    systemctl restart paddock-server
    [ "$(stat -c %U /var/lib/zookeeper/paddock)" = zookeeper ]
    # Longer than the watchdog's patience.
    sleep 35
    says waiting
    property StatusText
    [ "$(property NRestarts)" = 0 ]
}

if [ ! -e rebooted ]; then
    install_beside_a_taken_port
    install_and_use
    touch rebooted
    systemctl reboot
    sleep infinity
fi
come_back
upgrade_and_remove
upgrade_with_a_steward_and_masked_units
follow_paddock_init
wait_for_a_quorum_in_zookeepers_place
echo 'every step passed'
