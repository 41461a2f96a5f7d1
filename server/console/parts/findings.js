// What needs attention. Each finding is a tone, its words, and what it means or what to do.

import { now } from "../api.js";
import { h } from "../dom.js";
import { bytes, clock, count, duration, number } from "../format.js";
import { to } from "../route.js";
import { card, code, empty, pathLink, sessionLink } from "./basics.js";
import { isHeldLong } from "./locks.js";
import { cause } from "./sessions.js";

const MOST_SHOWN = 5;
const RECENT_MS = 5 * 60 * 1000;

export function findingsCard(cluster, { deadlocks, locks, sessions, ended }) {
  const found = [
    ...ofCluster(cluster),
    ...cluster.members.flatMap((member) => [...ofMember(member)]),
    ...deadlocks.map(ofDeadlock),
    ...locks.flatMap((lock) => [...ofLock(lock)]),
    ...ofSessions(sessions, ended),
  ];
  if (!found.length) return h("p", { class: "card all-well" }, "Nothing needs attention.");
  const worstFirst = ["bad", "warn"].flatMap((tone) => found.filter(([own]) => own === tone));
  const item = ([tone, words, advice]) =>
    h("li", { class: tone }, h("span", {}, words, h("small", {}, advice)));
  return card(
    "Needs attention",
    h("span", {}, "more from ", code("paddock doctor")),
    h("ul", { class: "findings" }, worstFirst.slice(0, MOST_SHOWN).map(item)),
    found.length > MOST_SHOWN && empty(`And ${found.length - MOST_SHOWN} more.`),
  );
}

function* ofCluster({ leader, sequences_running_out: parents }) {
  if (leader === null) {
    yield [
      "bad",
      "There is no leader.",
      "No client is served until a majority of voters is connected.",
    ];
  }
  for (const { path } of parents) {
    const words = [pathLink("tree", path), " has used over half of its sequence numbers."];
    yield ["warn", words, "Past the last, sequential creates under it are refused."];
  }
}

function* ofMember({ id, status, peer_address: peer }) {
  const about = (tone, words, advice) => [tone, `Server ${id} ${words}.`, advice];
  if (!status)
    return yield about("bad", "is unreachable", `Check its service, and the way to ${peer}.`);
  const { disk_free_bytes: free, lag_entries: lag, slowest_sync_seconds: sync } = status;
  if (status.diverged) yield about("bad", "differs from the leader", "Replace its data directory.");
  if (!status.serving)
    yield about("bad", "is not serving", "It lacks a leader, or is catching up.");
  if (free < Math.min(status.disk_total_bytes / 10, 10 * 2 ** 30)) {
    yield about("bad", `has ${bytes(free)} of disk left`, "A server that cannot write stops.");
  }
  if (lag > 1000) yield about("warn", `is ${number(lag)} entries behind`, "Its reads are stale.");
  if (sync > 0.25)
    yield about("warn", `took ${duration(sync)} to sync`, "Writes wait for its disk.");
  for (const warning of status.warnings) yield about("warn", "has a risky set-up", warning);
}

function ofDeadlock({ cycle }) {
  const links = cycle.map((step, index) => [index > 0 && ", ", pathLink("lock", step.waits_for)]);
  const waited = duration(Math.min(...cycle.map((step) => step.seconds)));
  return [
    "bad",
    ["Suspected deadlock on ", links],
    `${cycle.length} sessions have waited ${waited} for each other.`,
  ];
}

function* ofLock(lock) {
  const about = (words, advice) => ["warn", [pathLink("lock", lock.path), ` ${words}.`], advice];
  if (isHeldLong(lock)) {
    const advice = `It has ${count(lock.waiter_count, "waiter")}. If the holder is stuck, evict its session.`;
    yield about(`has been held for ${duration(lock.holders[0].seconds)}`, advice);
  }
  const absent = lock.holders.find((holder) => !holder.connected);
  if (absent) {
    const advice = `Unless it returns, the lock passes on in ${duration(absent.expires_in_seconds)}.`;
    yield about("is held by a disconnected session", advice);
  }
  if (lock.mixed_clients) yield about("is used by mixed libraries", "Two may hold it at once.");
}

function* ofSessions(live, ended) {
  const silent = live.filter((one) => one.near_expiry);
  if (silent.length) {
    const link = h("a", { href: to("sessions") }, count(silent.length, "session"));
    const [{ id, expires_in_seconds: left }] = silent;
    yield ["warn", [link, " near expiry."], [sessionLink(id), ` has ${duration(left)} left.`]];
  }
  const expired = ended.filter(
    (one) => one.end_reason === "expired" && one.ended_ms > now() - RECENT_MS,
  );
  if (expired.length) {
    const link = h(
      "a",
      { href: to("sessions", { ended: true }) },
      count(expired.length, "session"),
    );
    const [last] = expired;
    const advice = [sessionLink(last.id), ` at ${clock(last.ended_ms)}: ${cause(last)}.`];
    yield ["warn", [link, " expired in the last five minutes."], advice];
  }
}
