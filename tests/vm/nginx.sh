#!/bin/bash
# Runs as root inside the VM of test_nginx.py, beside the programs and the shipped units.
set -Eeuo pipefail
# shellcheck source=tests/vm/steps.sh
. ./steps.sh

serves() { [ "$(curl -s localhost)" = "$1" ]; }
state_is() { paddock status /config/nginx --json | grep -q "\"state\":\"$1\""; }
registered() { [ "$(paddock ls /services/web)" = paddock-vm ]; }
site() { echo "server { listen 80 default_server; return 200 $1; }"; }
push() {
    echo "$1" >/tmp/site/site.conf
    paddock push /tmp/site /config/nginx --bake 1s --overwrite-edits
}
rolls_back() {
    local status=0
    push "$1" || status=$?
    [ $status = 3 ]
}

install_programs() {
    install paddock paddock-agent paddock-server /usr/bin
    install -m 644 paddock-{agent,server}.service /etc/systemd/system
    install -m 644 -Dt /etc/paddock agent.toml server.toml
    systemd-sysusers "$PWD"/*.sysusers
    mkdir /etc/paddock/agent.d /tmp/site
    rm /etc/nginx/sites-enabled/default
    cat >/etc/paddock/agent.d/nginx.toml <<'TOML'
[[mirror]]
source = "/config/nginx"
dest = "/etc/nginx/conf.d"
check = ["/usr/sbin/nginx", "-t"]
unit = "nginx.service"
action = "restart"
health = { http = "http://127.0.0.1/", stable = "2s", timeout = "5s" }

[[register]]
path = "/services/web"
unit = "nginx.service"
TOML
    systemctl start paddock-server
    paddock create -p /config/nginx/site.conf "$(site first)"
    systemctl start paddock-agent
    eventually serves first
    eventually registered
}

use_action() {
    sed -i "s/^action = .*/action = \"$1\"/" /etc/paddock/agent.d/nginx.toml
    systemctl reload paddock-agent
}

an_edit_reloads() {
    local before
    eventually state_is ok
    use_action reload
    before=$(property MainPID nginx)
    paddock set /config/nginx/site.conf "$(site second)"
    eventually serves second
    [ "$(property MainPID nginx)" = "$before" ]
    eventually state_is ok
    journalctl -u paddock-agent -o verbose | grep 'TRACE=' >/dev/null
}

bad_pushes_undo_themselves() {
    rolls_back 'no such directive;'
    serves second
    # The check cannot see that the port is taken, so nginx dies when it is restarted.
    use_action restart
    rolls_back "$(site third) server { listen 127.0.0.1:2181; }"
    systemctl is-active nginx
    serves second
    fails grep -q third /etc/nginx/conf.d/site.conf
}

a_unit_that_dies_after_its_reload_is_brought_back() {
    mkdir /etc/systemd/system/nginx.service.d
    cat >/etc/systemd/system/nginx.service.d/doom.conf <<'UNIT'
[Service]
ExecReload=/bin/sh -c '! grep -q doomed /etc/nginx/conf.d/site.conf || systemd-run --on-active=1 --timer-property=AccuracySec=1ms systemctl kill -s KILL nginx'
UNIT
    systemctl daemon-reload
    use_action reload
    rolls_back "$(site doomed)"
    eventually serves second
    push "$(site fourth)"
    serves fourth
}

the_start_limit_is_a_passing_fault() {
    printf '[Unit]\nStartLimitIntervalSec=20\nStartLimitBurst=1\n' \
        >/etc/systemd/system/nginx.service.d/limit.conf
    systemctl daemon-reload
    use_action restart
    for word in fifth sixth seventh; do
        paddock set /config/nginx/site.conf "$(site $word)"
        eventually serves $word
        eventually state_is ok
    done
    rm /etc/systemd/system/nginx.service.d/limit.conf
    systemctl daemon-reload
}

a_stopped_unit_stays_stopped() {
    systemctl stop nginx
    eventually fails registered
    paddock set /config/nginx/site.conf "$(site eighth)"
    eventually grep -q eighth /etc/nginx/conf.d/site.conf
    eventually state_is stopped
    fails systemctl is-active nginx
    systemctl start nginx
    eventually registered
    serves eighth
}

the_agent_works_without_root() {
    install -m 644 -Dt /etc/systemd/system/paddock-agent.service.d paddock-agent-unprivileged.conf
    install -m 644 paddock-agent.rules /usr/share/polkit-1/rules.d/50-paddock-agent.rules
    sed -i '/^check/d' /etc/paddock/agent.d/nginx.toml
    chown -R paddock-agent: /etc/nginx/conf.d
    systemctl daemon-reload
    systemctl restart paddock-agent
    [ "$(ps -o uid= -p "$(property MainPID paddock-agent)")" -ne 0 ]
    push "$(site ninth)"
    serves ninth
}

install_programs
an_edit_reloads
bad_pushes_undo_themselves
a_unit_that_dies_after_its_reload_is_brought_back
the_start_limit_is_a_passing_fault
a_stopped_unit_stays_stopped
the_agent_works_without_root
echo 'every step passed'
