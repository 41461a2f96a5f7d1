"""A directory that the released `paddock init` wrote."""

import pytest

from cli.pki import certificate, contents, paddock, uris
from harness import released

# The first run builds the release.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


def test_it_takes_hosts_and_a_renewal(rig):
    home = rig.directory / "cluster"
    rig.run(released("paddock"), "init", home, "zk1", "zk2", "--client", "ci")
    client = home / "clients/ci/client.pem"
    start_ms = int(certificate(client).not_valid_before_utc.timestamp() * 1000)
    paddock(rig, "enroll", "web1", "--dir", home)
    assert '["zk1:2281", "zk2:2281"]' in (home / "agents/web1/agent.toml").read_text()

    before = contents(home)
    assert "Renewed 6 certificates" in paddock(rig, "init", home, "--renew").stdout
    changed = [name for name, text in contents(home).items() if before[name] != text]
    assert len(changed) == 6
    for name in changed:
        certificate(home / name).verify_directly_issued_by(certificate(home / "admin/ca.pem"))
    assert uris(client, "issued") == [str(start_ms)]
    rig.run(released("paddock"), "init", home, "zk1", "zk2")
