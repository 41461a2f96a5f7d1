"""What stays put while a page is updated, and what the indicator says when it is not."""

import re

import pytest
from playwright.sync_api import expect

from console.clients import abandon, connect, contend, create_all, id_of, make_parents
from console.pages import SETTINGS, assert_legible, card, link, rows, visit
from harness import wait_for
from harness.wire import EPHEMERAL_SEQUENTIAL, add_watch, create, delete

VIEWS = ["history", "load", "fleet", "locks", "sessions", "watches", "tree", "search?q=a"]


def top_of(locator):
    return locator.bounding_box()["y"]


def scroll_of(page):
    return page.evaluate("scrollY")


@pytest.fixture
def children(rig, server):
    """A session that has made /list/100 to /list/249."""
    session = connect(rig, server)
    create_all(session, {"/list": ""} | {f"/list/{number}": "" for number in range(100, 250)})
    return session


def test_the_focus_stays_on_its_link_while_rows_come_and_go(children, page):
    visit(page, "tree?path=/list")
    link(page, "101").focus()
    page.keyboard.press("Tab")
    children.all_ok([create("/list/000"), create("/list/001"), delete("/list/100")])
    expect(link(page, "001")).to_be_visible()
    expect(link(page, "102")).to_be_focused()

    children.ok(delete("/list/102"))
    expect(rows(page).filter(has=link(page, "102"))).to_have_attribute("data-kept", "gone")
    expect(link(page, "102")).to_be_focused()
    page.keyboard.press("Shift+Tab")
    expect(link(page, "001")).to_be_focused()
    expect(link(page, "102")).to_have_count(0)


def test_the_row_under_the_pointer_stays_there_and_updates_go_on(children, page):
    visit(page, "tree?path=/list")
    link(page, "105").hover()
    top = top_of(link(page, "105"))
    for name in ("000", "001"):
        children.all_ok([create(f"/list/{name}"), create(f"/list/105/{name}")])

        def is_shown_while_pointing(name=name):
            link(page, "105").hover()
            return link(page, name).is_visible()

        wait_for(is_shown_while_pointing)
    expect(rows(page).filter(has=link(page, "105")).locator("td").nth(1)).to_have_text("3")
    assert top_of(link(page, "105")) == top
    expect(page.locator("#live")).to_have_text("Live")
    page.locator("h1").hover()
    expect(rows(page).nth(7).locator(".path")).to_have_text("105")


def test_a_queue_that_drains_does_not_move_the_control_under_the_pointer(children, page):
    make_parents(children, "/lock")
    queue = children.all_ok([contend("/lock")] * 4)
    visit(page, "lock?path=/lock")
    link(page, "1h").hover()
    top = top_of(link(page, "1h"))
    children.all_ok([delete(node) for node in queue[1:]])
    expect(rows(card(page, "Queue"))).to_have_count(1)
    assert top_of(link(page, "1h")) == top


def test_a_selection_and_a_half_typed_filter_survive_updates(children, page):
    visit(page, "tree?path=/list")
    link(page, "103").select_text()
    children.all_ok([create("/list/000"), delete("/list/101"), delete("/list/102")])
    expect(link(page, "102")).to_have_count(0)
    assert page.evaluate("String(getSelection())") == "103"
    page.get_by_label("Filter children").press_sequentially("24")
    expect(link(page, "000")).to_have_count(0)
    page.keyboard.type("9")
    expect(rows(page).locator(".path")).to_have_text(["249"])


def test_paging_a_time_range_and_back_keep_the_scroll_position(children, page):
    visit(page, "tree?path=/list")
    link(page, "Next").scroll_into_view_if_needed()
    top = top_of(link(page, "Next"))
    link(page, "Next").click()
    expect(page.locator(".pager")).to_contain_text("101–150")
    expect(link(page, "Next")).to_be_focused()
    assert top_of(link(page, "Next")) == pytest.approx(top, abs=2)

    link(page, "240").scroll_into_view_if_needed()
    scroll = scroll_of(page)
    assert scroll > 0
    link(page, "240").click()
    expect(page.locator("h1 .crumbs")).to_have_text("/list/240")
    assert scroll_of(page) == 0
    page.go_back()
    expect(link(page, "241")).to_be_visible()
    assert scroll_of(page) == scroll

    make_parents(children, "/lock")
    children.all_ok([contend("/lock")] * 40)
    visit(page, "lock?path=/lock")
    link(page, "24h").scroll_into_view_if_needed()
    scroll = scroll_of(page)
    assert scroll > 0
    link(page, "24h").click()
    expect(link(page, "24h")).to_have_attribute("aria-current", "true")
    assert scroll_of(page) == scroll


def test_a_pause_is_said_and_a_click_on_stale_never_stops_the_retries(server, children, page):
    visit(page, "tree?path=/list")
    indicator = page.locator("#live")
    indicator.click()
    expect(indicator).to_have_text("Paused")
    expect(page.locator("#notice")).to_contain_text("paused since")
    children.ok(create("/list/000"))
    indicator.click()
    expect(link(page, "000")).to_be_visible()

    server.kill()
    expect(page.get_by_role("alert")).to_contain_text(re.compile("does not answer.*Trying again"))
    expect(indicator).to_have_text("Stale")
    indicator.click()
    assert_legible(page)
    server.start()
    expect(indicator).to_have_text("Live")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_server_that_hangs_is_stale(server, page):
    visit(page, "sessions")
    server.freeze()
    expect(page.get_by_role("alert")).to_contain_text(re.compile("slow to|does not answer"))
    expect(page.locator("#live")).to_have_text("Stale")
    server.thaw()
    expect(page.locator("#live")).to_have_text("Live")


def test_the_watches_that_a_session_lost_add_up_before_and_after_a_restart(rig, server, page):
    watches = [add_watch(f"/wanted/{number}") for number in range(4)]
    visit(page, f"session?id={abandon(rig, server, *watches)}")
    lost = card(page, "Watches lost")
    expect(lost.locator(".aside")).to_have_text("4")
    expect(rows(lost)).to_have_count(4)
    server.restart()
    page.reload()
    expect(lost.locator(".aside")).to_have_text("4")
    expect(rows(lost)).to_have_count(4)


class TestWithServersDown:
    @pytest.fixture
    def cluster(self, rig):
        return rig.cluster(settings=SETTINGS)

    @pytest.fixture
    def server(self, cluster):
        return cluster[0]

    def test_each_page_says_what_is_missing_and_recovers(self, rig, cluster, page):
        sessions = [connect(rig, member) for member in cluster]
        for session in sessions:
            session.ok(add_watch("/wanted"))
        visit(page, "watches")
        expect(page.locator(".tile").first).to_have_text("Watches3")
        cluster[2].kill()
        expect(page.locator(".tile").first).to_contain_text("Watches, at least")
        expect(page.locator("#live")).to_have_text("Partial")
        expect(page.locator("#notice")).to_contain_text("clients on server 3 are not counted")

        cluster[1].kill()
        alert = page.get_by_role("alert")
        expect(alert).to_contain_text("quorum")
        for view in [*VIEWS, f"session?id={id_of(sessions[0])}", "lock?path=/a"]:
            visit(page, view, state=re.compile("Stale|Partial"))
            expect(alert).to_contain_text(re.compile("quorum.*See the overview"))
        link(alert, "See the overview").click()
        expect(card(page, "Needs attention")).to_contain_text("leader")
        expect(card(page, "Servers").locator(".badge", has_text="unreachable")).to_have_count(2)
        assert_legible(page)

        link(page.locator("nav"), "Tree").click()
        cluster.start()
        expect(page.locator("#live")).to_have_text("Live")
        expect(card(page, "Stat")).to_be_visible()
        link(page.locator("nav"), "History").click()
        expect(rows(card(page, "Events")).filter(has_text="election").nth(1)).to_be_visible()


def test_every_holder_of_a_shared_lock_is_reached_by_paging(children, page):
    make_parents(children, "/shared")
    name = "/shared/_c_00000000-0000-4000-8000-000000000000-__READ__"
    children.all_ok([create(name, f"reader {n}.", EPHEMERAL_SEQUENTIAL) for n in range(1060)])
    visit(page, "lock?path=/shared")
    queue = card(page, "Queue")
    expect(queue.locator(".pager")).to_contain_text("1–50 of 1,060 holders")
    expect(rows(queue)).to_have_count(50)
    link(queue, "Last").click()
    expect(rows(queue)).to_contain_text([f"reader {n}." for n in range(1050, 1060)])
    expect(rows(queue)).to_have_count(10)
