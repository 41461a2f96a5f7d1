"""kazoo's own test suite, against three Paddock servers."""

import re
import sys

import pytest

from harness import ROOT

# These need Kerberos, or other event loops than threads.
LEFT_OUT = "not GSSAPI and not gevent and not eventlet and not test_build"


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_it_passes(rig):
    env = {
        "PYTHONPATH": str(ROOT / "tests"),
        "ZOOKEEPER_VERSION": "3.9.3",
        "ZOOKEEPER_CLASSPATH": "unused",
        "ZOOKEEPER_PORT_OFFSET": "7000",
    }
    pytest_ = [sys.executable, "-m", "pytest", "-qx", "--tb=short", "--timeout=120"]
    suite = ["-p", "clients.kazoo_suite", "--pyargs", "kazoo.tests", "-k", LEFT_OUT]
    done = rig.run(*pytest_, *suite, env=env, timeout=1400)
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 300
