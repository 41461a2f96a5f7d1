"""Debian's Patroni keeps a PostgreSQL primary and its replica, with the cluster as its store."""

import json
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from harness import free_port, holds_for, http, require, wait_for

TTL_SECONDS = 20


class Database:
    def __init__(self, rig, cluster, name):
        self.rig, self.name, self.port = rig, name, free_port()
        self.api = f"127.0.0.1:{free_port()}"
        # PostgreSQL will not run as root, and its user cannot enter pytest's directories.
        self.directory = Path(rig.enter_context(tempfile.TemporaryDirectory()))
        as_postgres = []
        if os.geteuid() == 0:
            shutil.chown(self.directory, "postgres")
            as_postgres = ["setpriv", "--reuid=postgres", "--regid=postgres", "--init-groups"]
        config_file = self.directory / "patroni.yml"
        config_file.write_text(json.dumps(self.config(cluster)))
        patroni = require("/usr/bin/patroni", "patroni")
        self.patroni = rig.spawn(*as_postgres, "env", "-C", self.directory, patroni, config_file)
        rig.callback(self.crash)

    def config(self, cluster):
        address = f"127.0.0.1:{self.port}"
        programs = max(Path(require("/usr/lib/postgresql", "postgresql")).glob("*/bin"))
        return {
            "scope": "shop",
            "name": self.name,
            "restapi": {"listen": self.api, "connect_address": self.api},
            "zookeeper": {"hosts": [server.address for server in cluster]},
            "bootstrap": {"dcs": {"ttl": TTL_SECONDS, "loop_wait": 2, "retry_timeout": 8}},
            "watchdog": {"mode": "off"},
            "postgresql": {
                "listen": address,
                "connect_address": address,
                "data_dir": str(self.directory / "data"),
                "bin_dir": str(programs),
                "pgpass": str(self.directory / "pgpass"),
                "parameters": {"unix_socket_directories": str(self.directory)},
                "authentication": {
                    "superuser": {"username": "postgres"},
                    "replication": {"username": "replicator"},
                },
            },
        }

    def is_(self, role):
        return http(f"http://{self.api}/{role}").status == 200

    def sql(self, statement):
        psql = ["psql", "-XAt", "-h", "127.0.0.1", "-p", self.port, "-U", "postgres"]
        return self.rig.run(*psql, "-c", statement).stdout.strip()

    def crash(self):
        self.patroni.kill()
        pid_file = self.directory / "data/postmaster.pid"
        if pid_file.exists():
            os.kill(int(pid_file.read_text().split()[0]), signal.SIGQUIT)
            wait_for(lambda: not pid_file.exists())


@pytest.mark.slow
def test_the_primary_outlives_the_stores_leader_and_is_replaced_when_it_dies(rig, server_kind):
    cluster = rig.ensemble(server_kind).start()
    primary = Database(rig, cluster, "one")
    wait_for(lambda: primary.is_("primary"))
    replica = Database(rig, cluster, "two")
    wait_for(lambda: replica.is_("replica"))
    primary.sql("create table orders as select 1 as id")

    cluster.leader().kill()
    holds_for(lambda: primary.is_("primary") and not replica.is_("primary"), TTL_SECONDS + 5)
    primary.sql("insert into orders values (2)")
    wait_for(lambda: replica.sql("select count(*) from orders") == "2")

    primary.crash()
    wait_for(lambda: replica.is_("primary"), timeout=3 * TTL_SECONDS)
    wait_for(lambda: replica.sql("insert into orders values (3)"))
    assert replica.sql("select count(*) from orders") == "3"
    assert rig.kazoo(cluster).get("/service/shop/leader")[0] == b"two"
