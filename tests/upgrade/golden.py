"""Where the files that the release wrote are kept, and how their tree is written down."""

from harness import ROOT
from harness.wire import get, get_acl

GOLDEN = ROOT / "server/core/tests/golden/v1"
# Every ACL in that tree lets this user, or anyone on loopback, read.
READER = "reader:secret"


def describe(session):
    """Every znode's data, Stat and ACL. Those under /zookeeper are left out."""
    (data, stat), (acl, _) = session.ok(get("/")), session.ok(get_acl("/"))
    return {
        path: {
            "data": None if data is None else data.hex(),
            "stat": stat._asdict(),
            "acl": [{"perms": perms, "scheme": scheme, "id": id_} for perms, scheme, id_ in acl],
        }
        for path, (data, stat, acl) in ({"/": (data, stat, acl)} | session.tree()).items()
    }
