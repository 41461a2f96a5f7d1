"""Writes the znodes of a fleet directly, for fleets too large or too odd to run."""

import hashlib
import json
import time

from harness import LONG_MS
from harness.wire import EPHEMERAL, create, multi, set_data

SOURCE = "/config/web"
HOSTS = "/paddock/v1/hosts"
DRAINS = "/paddock/v1/drains"
BASE = "/paddock/v1/sets/%2Fconfig%2Fweb"


def now_ms():
    return int(time.time() * 1000)


def digest(text):
    return hashlib.sha256(str(text).encode()).hexdigest()


def content(revision):
    return {"revision": revision, "manifest": digest("files"), "digest": digest(revision)}


def note(why, until_ms=None):
    return {"by": "ada@ops", "why": why, "since_ms": now_ms(), "until_ms": until_ms}


def status(state="ok", revision=1, **fields):
    labels = {name: content(revision) for name in ("wanted", "on_disk", "running")}
    return {"state": state, **labels, **fields}


class Znodes:
    """One set, whose tree is r1."""

    def __init__(self, rig, server):
        self.session = rig.session(server, timeout_ms=LONG_MS)
        below = [f"{BASE}/{name}" for name in ("status", "revs", "log", "blobs", "driver")]
        parents = ["/paddock", "/paddock/v1", "/paddock/v1/sets", HOSTS, DRAINS, BASE, *below]
        self.session.all_ok([create(path) for path in parents])
        self.written = set()
        self.head = {"current": {**content(1), "pushed": True}, "baseline": 1}
        self.revision(1)
        self.put({f"{BASE}/head": {**self.head, "state": "idle"}})

    def put(self, values, flags=0):
        """Creates or sets znodes. Values other than text are written as JSON."""
        requests = []
        for path, value in values.items():
            data = value if isinstance(value, str) else json.dumps(value)
            is_new = path not in self.written
            requests.append(create(path, data, flags) if is_new else set_data(path, data))
        self.written.update(values)
        for start in range(0, len(requests), 100):
            self.session.ok(multi(*requests[start : start + 100]))

    def agents(self, labels_by_host):
        agents = {
            f"{HOSTS}/{host}": {"labels": labels, "mirrors": [SOURCE]}
            for host, labels in labels_by_host.items()
        }
        self.put(agents, EPHEMERAL)

    def statuses(self, by_host):
        self.put({f"{BASE}/status/{host}": value for host, value in by_host.items()})

    def revision(self, number, **fields):
        about = {"kind": "push", "author": "ada@ops", "message": "", "summary": "1 changed"}
        revision = {**content(number), **about, "created_ms": now_ms(), **fields}
        self.put({f"{BASE}/revs/{number}": revision})

    def trial(self, revision, plan, admitted):
        """Puts a rollout in head, and returns it. `plan` gives each host's wave."""
        part = json.dumps(plan)
        index = json.dumps([digest(part)])
        rollout = {
            "revision": revision,
            "digest": digest(revision),
            "base": digest(1),
            "changes": digest("changes"),
            "plan": digest(index),
            "waves": max(plan.values()),
            "admitted": admitted,
            "cursor": 0,
            "paused": False,
            "started_ms": now_ms(),
            "bake_ms": 300_000,
            "deadline_ms": 300_000,
            "budget_percent": 1.0,
        }
        self.put({f"{BASE}/blobs/{digest(blob)}": blob for blob in (part, index)})
        self.put({f"{BASE}/head": {**self.head, "state": "trial", **rollout}})
        return rollout

    def progress(self, rollout, **fields):
        progress = {
            "revision": rollout["revision"],
            "wave": rollout["admitted"],
            "total_waves": rollout["waves"],
            **dict.fromkeys(["hosts", "ok", "failed", "budget"], 0),
            "baked_seconds": 120.0,
            "bake_seconds": 300.0,
            "waiting_for": None,
            "gates": [],
            "updated_ms": now_ms(),
        }
        self.put({f"{BASE}/progress": progress | fields})

    def large_fleet(self):
        """5,000 hosts in racks of 40, in the third wave of r2. Returns the rollout."""
        names = [f"web-{number:04}" for number in range(5000)]
        labels = {
            name: {"dc": ["ams", "fra", "sin"][number // 1680], "rack": f"r{number // 40 + 1}"}
            for number, name in enumerate(names)
        }
        offline = names[4000:4040]
        spread = sorted(set(names) - set(offline), key=lambda name: (int(name[4:]) % 40, name))
        plan = {
            name: 1 + sum(place >= end for end in (1, 50, 1000))
            for place, name in enumerate(spread)
        }
        statuses = {
            name: status(revision=2, trial=2) if plan.get(name, 4) <= 3 else status()
            for name in names
        }
        for name in spread[100:900:4]:
            statuses[name] = status("rejected", trial=2, error='check: unknown directive "http3"')
        statuses["web-4321"] = status("failed", error="install: No space left on device")
        self.agents({name: labels[name] for name in spread})
        self.statuses({name: statuses[name] | {"labels": labels[name]} for name in names})
        self.revision(2, message="turn on HTTP/3")
        return self.trial(2, plan, admitted=3)
