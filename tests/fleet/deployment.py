"""A server, some hosts and an operator."""

import json

from kazoo.security import make_acl, make_digest_acl

from harness import SOURCE, Tree, program, wait_for

V1 = {"app.conf": b"1", "conf.d/site.conf": b"1"}
V2 = {"app.conf": b"2", "conf.d/site.conf": b"2"}
QUICK = ["--waves", "1,100%", "--bake", "0s"]
BASE = "/paddock/v1/sets/%2Fconfig%2Fapp"


class Deployment:
    def __init__(self, rig, server):
        self.rig, self.server, self.env = rig, server, {}
        self.zk = rig.kazoo(server)
        self.tree, self.agents = Tree(self.zk), []

    def hosts(self, count, files=V1, **mirror):
        """Pushes `files`, and starts hosts that run them."""
        self.push(files)
        self.agents = [self.rig.agent(self.server, **mirror) for _ in range(count)]
        self.agents.sort(key=lambda agent: agent.host)
        for agent in self.agents:
            agent.settings["session_timeout"] = "4s"
            agent.env = self.env
            agent.launch()
        self.wait_until_live()
        return self.agents

    def wait_until_live(self):
        """A push skips a host that has not registered, and an agent may apply before it does."""

        def states():
            return [(host["live"], host["state"]) for host in self.json("status")["hosts"]]

        wait_for(lambda: states() == [(True, "ok")] * len(self.agents), "every host to be live")

    def folder(self, files):
        folder = self.rig.new_directory("config")
        for name, data in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        return folder

    def cli(self, *argv, exits=0):
        done = self.rig.cli(self.server, *argv, check=False, env=self.env)
        assert done.returncode == exits, done.stdout + done.stderr
        return done.stdout + done.stderr

    def json(self, command):
        return json.loads(self.cli(command, SOURCE, "--json"))

    def push(self, files, *flags, exits=0):
        return self.cli("push", self.folder(files), SOURCE, *(flags or QUICK), exits=exits)

    def spawn(self, *argv, target=None, to_be_killed=False):
        """One that is killed keeps the set's lock until its session expires, so that is short."""
        address = (target or self.server).address
        flags = ["--server", address, "--session-timeout", "2s" if to_be_killed else "10s"]
        return self.rig.spawn(program("paddock"), *flags, *argv, env=self.env)

    def begin_push(self, files, bake="60s", **options):
        """Returns the push while its canary bakes."""
        flags = ["--waves", "1,100%", "--bake", bake]
        push = self.spawn("push", self.folder(files), SOURCE, *flags, **options)
        self.agents[0].wait_for_files(files)
        return push

    def wait_for_all(self, files):
        for agent in self.agents:
            agent.wait_for_files(files)

    def status_of(self, agent):
        return next(line for line in self.json("status")["hosts"] if line["host"] == agent.host)

    def policy(self, text):
        file = self.rig.new_directory("policy") / "policy.toml"
        file.write_text(text)
        return file

    def restrict(self):
        """Makes the source, which only `ops` may write. Returns its ACL."""
        acl = [make_digest_acl("ops", "secret", all=True), make_acl("world", "anyone", read=True)]
        self.zk.add_auth("digest", "ops:secret")
        self.zk.ensure_path("/config")
        self.zk.create(SOURCE, acl=acl)
        self.env = {"PADDOCK_AUTH": "ops:secret"}
        return acl
