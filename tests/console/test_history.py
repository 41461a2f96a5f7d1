"""The History page: a path's changes, its past values, and the cluster's timeline."""

import re
from datetime import datetime

import pytest
from playwright.sync_api import expect

from console.clients import abandon, connect, id_of, make_parents
from console.pages import (
    MARKUP,
    SETTINGS,
    assert_legible,
    card,
    enter_token,
    link,
    opened,
    visit,
)
from fleet.deployment import V2, Deployment
from harness import wait_for
from harness.wire import ALL, EPHEMERAL, READ, auth, create, delete, set_acl, set_data


@pytest.fixture(scope="module")
def server(module_rig):
    return module_rig.paddock(SETTINGS)


@pytest.fixture(scope="module")
def page(browser, server):
    with opened(browser, server) as page:
        yield page


@pytest.fixture
def writer(rig, server):
    session = connect(rig, server)
    session.call(auth("ada:password"), xid=-4)
    return session


def changes(page):
    return page.locator(".changes > li")


def lines(change, kind):
    return change.locator(f".diff .{kind}")


def test_each_change_has_its_author_and_its_diff(writer, page):
    conf = "".join(f"line {number}\n" for number in range(30))
    writer.ok(create("/app", conf))
    writer.ok(set_data("/app", conf.replace("line 12\n", f"line 12 {MARKUP}\n")))
    writer.ok(create("/app/db", '{"host":"a","port":1}'))
    writer.ok(set_data("/app/db", '{"host":"b","port":1}'))
    writer.ok(set_acl("/app/db", [(READ, "world", "anyone")]))
    writer.ok(delete("/app/db"))
    visit(page, "history")
    page.get_by_label("History of a path").press_sequentially("/app/ ")
    # Until the page is drawn for the path, it has the same changes with links that lack the path.
    expect(link(page, "This znode")).to_be_visible()
    actions = ["delete", "set ACL", "set", "create", "set", "create"]
    expect(changes(page).locator(".badge")).to_have_text(actions)
    _, acl, in_json, _, in_text, created = changes(page).all()
    expect(in_text).to_contain_text(re.compile(f"{id_of(writer)}127.0.0.1.*digest:ada"))
    expect(lines(in_text, "removed")).to_have_text(["line 12"])
    expect(lines(in_text, "added")).to_have_text([f"line 12 {MARKUP}"])
    expect(lines(in_json, "added")).to_have_text(['"host": "b",'])
    expect(lines(acl, "added")).to_have_text(["world:anyone:r"])
    link(created, "Show the whole diff").click()
    expect(lines(created, "added")).to_have_count(30)
    assert_legible(page)
    link(page, "This znode").click()
    expect(changes(page)).to_have_count(2)


def test_a_deleted_node_leads_to_its_past_value_and_children(server, writer, page):
    writer.all_ok([create("/gone", b"\x00\xff"), create("/gone/child", "kept")])
    writer.all_ok([delete("/gone/child"), delete("/gone")])
    visit(page, "tree?path=/gone")
    link(page, "history").click()
    expect(card(page, "Changes")).to_contain_text("paddock undelete /gone")
    link(changes(page).first, "Value before").click()
    past = card(page, "Past value")
    expect(past.locator("pre")).to_contain_text("00 ff")
    expect(past).to_contain_text("paddock revert /gone --to 0x")
    link(changes(page).last, "Value after").click()
    expect(past).to_contain_text(hex(server.api("changes?path=/gone")["changes"][-1]["zxid"]))
    link(changes(page).nth(1), "Value before").click()
    expect(past.locator("pre")).to_have_text("kept")
    link(page.locator("h1"), "gone").click()
    later = datetime.now().replace(microsecond=0).timestamp() + 1
    wait_for(lambda: datetime.now().timestamp() > later)
    # A field's value has no seconds if they are zero.
    moment = datetime.fromtimestamp(later).isoformat().removesuffix(":00")
    past.get_by_label("at", exact=True).fill(moment)
    expect(past).to_contain_text("It did not exist then")


def test_changes_are_paged_and_narrowed_to_a_session(rig, server, writer, page):
    writer.all_ok([create("/paged"), *(create(f"/paged/{number}") for number in range(25))])
    other = connect(rig, server)
    other.ok(set_data("/paged/3", "by another"))
    visit(page, "history?path=/paged")
    expect(changes(page)).to_have_count(20)
    link(page, "Next").click()
    expect(changes(page)).to_have_count(7)
    visit(page, f"session?id={id_of(other)}")
    link(page, "Its changes").click()
    expect(changes(page)).to_have_text([re.compile("by another")])


def test_the_token_shows_what_an_acl_hides(server, writer, page):
    writer.ok(create("/secret", "hunter2", acl=[(ALL, "auth", "")]))
    writer.ok(create("/secret/hidden-name"))
    visit(page, "history?path=/secret")
    expect(page.locator("#notice")).to_contain_text("admin token")
    assert not re.search("hunter2|hidden-name", page.content())
    enter_token(page, "a-wrong-token")
    expect(page.locator("#token")).to_contain_text("did not accept")
    enter_token(page, server.token_file.read_text().strip())
    expect(changes(page)).to_contain_text(["hidden-name", "hunter2"])
    expect(page.locator("#token")).to_be_hidden()
    page.get_by_role("button", name="Forget token").click()
    expect(page.locator("#token")).to_be_visible()
    assert not re.search("hunter2|hidden-name", page.content())


def test_a_purge_takes_the_data_off_an_open_page_and_is_shown_as_a_gap(server, writer, page):
    writer.all_ok([create("/leak", "hunter2"), set_data("/leak", "harmless")])
    visit(page, "history?path=/leak")
    expect(changes(page).last).to_contain_text("hunter2")
    assert server.admin("POST", "history/purge?path=/leak").status == 200
    expect(page.locator("main")).not_to_contain_text("hunter2")
    expect(page.locator(".gaps")).to_contain_text("purge")
    expect(page.locator("#live")).to_have_text("Partial")


def test_the_timeline_has_elections_expiries_pushes_and_deletions(rig, server, writer, page):
    make_parents(writer, "/workers", "/doomed")
    writer.ok(delete("/doomed"))
    expired = abandon(rig, server, create("/workers/one", flags=EPHEMERAL))
    deployment = Deployment(rig, server)
    deployment.hosts(1)
    deployment.push(V2)
    visit(page, "history")
    for kind in ("Elections", "Expiries", "Pushes", "Deletions"):
        expect(page.locator(".track", has_text=kind).locator(".bucket").first).to_be_visible()
    events = card(page, "Events")
    link(events, "expiries").click()
    expect(events).to_contain_text(expired)
    link(events, "deletions").click()
    link(events, "/doomed").click()
    expect(changes(page).first).to_contain_text(id_of(writer))
    visit(page, "history")
    expect(card(page, "Changes")).not_to_contain_text("/workers/one")
    link(page, "Everything").click()
    expect(link(page, "delete")).to_have_attribute("href", re.compile("=all"))
    link(page, "delete").click()
    expect(card(page, "Changes")).to_contain_text("/workers/one")
    visit(page, "history?path=/workers")
    expect(changes(page).first).to_contain_text("its session expired")
