"""Where clients must authenticate, HTTP shows what znodes hold only to an administrator."""

import pytest

from harness import http, program
from harness.wire import EPHEMERAL, auth, create, delete

REQUIRED = {"enforce.auth.enabled": "true", "enforce.auth.schemes": "digest"}
ROUTES = ["tree?path=/app", "locks", "handoffs"]


def fill(rig, server):
    me = rig.session(server)
    me.ok(auth("alice:password"))
    me.all_ok([create("/app", "secret-data"), create("/app/secret-child")])
    me.all_ok([create("/lock", "secret-past", EPHEMERAL), delete("/lock")])
    me.ok(create("/lock", "secret-holder", EPHEMERAL))


@pytest.mark.parametrize("token", [None, "not-the-admin-token"])
def test_data_children_and_identifiers_need_the_token(rig, token):
    server = rig.paddock(REQUIRED)
    fill(rig, server)
    for route in ROUTES:
        shown = server.admin("GET", route)
        assert "secret" in shown.text and "paddock-withheld" not in shown.headers
        withheld = http(f"{server.url}/api/{route}", token=token)
        assert withheld.json() and "secret" not in withheld.text
        assert "admin token" in withheld.headers["paddock-withheld"]
    node = server.api("tree?path=/app")
    assert (node["readable"], node["needs_token"]) == (False, True)


def test_the_cli_sends_the_token_that_it_is_given(rig):
    server = rig.paddock(REQUIRED)
    fill(rig, server)
    locks = [program("paddock"), "--http", server.url, "--json", "locks"]
    assert "secret" in rig.run(*locks, "--token-file", server.token_file).stdout
    assert "secret" not in rig.run(*locks, "--token-file", rig.directory / "missing").stdout


def test_a_filter_does_not_reveal_an_identifier(rig):
    server = rig.paddock(REQUIRED)
    fill(rig, server)
    for route in ["locks?filter=secret", "handoffs?filter=secret"]:
        assert server.api(route) == []
        assert len(server.admin("GET", route).json()) == 1


def test_nothing_is_withheld_where_anyone_may_connect(rig):
    server = rig.paddock()
    fill(rig, server)
    for route in ROUTES:
        shown = http(f"{server.url}/api/{route}")
        assert "secret" in shown.text and "paddock-withheld" not in shown.headers
