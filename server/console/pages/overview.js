// Whether anything is wrong, and where to look.

import { get, now } from "../api.js";
import { h } from "../dom.js";
import { clock, count, duration } from "../format.js";
import { card, empty, pathLink, sessionLink, sideBySide, tile, tiles } from "../parts/basics.js";
import { deadlockCard } from "../parts/deadlock.js";
import { isHeldLong, lockTable } from "../parts/locks.js";
import { serverTable, troubles } from "../parts/servers.js";
import { cause } from "../parts/sessions.js";
import { BY_LOCK, HANDOFF_LIMIT, timelineCard } from "../parts/timeline.js";
import { to } from "../route.js";

const SURVEYED = 100;
const MOST_LOCKS = 8;
const MOST_FINDINGS = 7;
const TREND_SAMPLES = 90;
const RECENT_MS = 5 * 60 * 1000;
const NOTHING = { locks: [], deadlocks: [], handoffs: [], sessions: [], ended: [] };

const samples = [];

export async function overview({ window }) {
  const cluster = await get("cluster");
  const own = cluster.members.find((member) => member.id === cluster.server);
  const serving = cluster.leader !== null && own?.status?.serving;
  const seen = serving ? await survey() : NOTHING;
  const found = [...serverFindings(cluster), ...clientFindings(seen)];
  found.sort(([a], [b]) => a.localeCompare(b));
  const about = `cluster ${cluster.cluster_id}, term ${cluster.term}`;
  const busiest = seen.locks.slice(0, MOST_LOCKS);
  const all = h("a", { href: to("locks") }, "All locks");
  const cut = seen.handoffs.length >= HANDOFF_LIMIT;
  return [
    figures(cluster),
    sideBySide(findingsCard(found), seen.deadlocks.map(deadlockCard)),
    serving && timelineCard({ ...seen, cut, window }, BY_LOCK),
    serving && card("Most contended locks", all, lockTable(busiest, "No lock is held.")),
    card("Servers", about, serverTable(cluster)),
  ];
}

async function survey() {
  const [locks, deadlocks, handoffs, sessions, ended] = await Promise.all([
    get("locks", { limit: SURVEYED }),
    get("deadlocks", { limit: 1 }),
    get("handoffs", { limit: HANDOFF_LIMIT }),
    get("sessions", { limit: SURVEYED }),
    get("sessions", { limit: SURVEYED, ended: true }),
  ]);
  return { locks, deadlocks, handoffs, sessions, ended };
}

function figures(cluster) {
  const statuses = cluster.members.flatMap((member) => member.status ?? []);
  const total = (field) => statuses.reduce((sum, status) => sum + status[field], 0);
  const sample = { ...cluster, at: now(), watches: total("watches"), requests: total("requests") };
  const last = samples.at(-1);
  if (last?.reached === statuses.length && sample.at > last.at) {
    sample.rate = (1000 * Math.max(sample.requests - last.requests, 0)) / (sample.at - last.at);
  }
  samples.push({ ...sample, reached: statuses.length });
  samples.splice(0, samples.length - TREND_SAMPLES);

  const trending = (label, field, page) => {
    const trend = samples.flatMap((one) => one[field] ?? []);
    return tile(label, sample[field] ?? "–", { href: page && to(page), trend });
  };
  const serving = statuses.filter((status) => status.serving).length;
  const tone = serving === cluster.members.length ? "good" : "bad";
  return tiles(
    tile("Servers serving", `${serving} of ${cluster.members.length}`, { tone }),
    trending("Requests a second", "rate"),
    trending("Sessions", "sessions", "sessions"),
    trending("Locks held", "locks_held", "locks"),
    trending("Waiting for locks", "lock_waiters", "locks"),
    trending("Watches", "watches", "watches"),
    trending("Znodes", "znodes", "tree"),
  );
}

// A finding is a tone followed by its words.
function* serverFindings({ leader, members, sequences_running_out: parents }) {
  if (leader === null)
    yield ["bad", "There is no leader: a majority of voters must be up and connected."];
  for (const member of members) {
    for (const [tone, words] of troubles(member)) yield [tone, `Server ${member.id} ${words}.`];
  }
  for (const { path } of parents) {
    yield ["warn", pathLink("tree", path), " has used over half of its sequence numbers."];
  }
}

function* clientFindings({ locks, sessions, ended }) {
  for (const lock of locks) {
    const link = () => pathLink("lock", lock.path);
    const waiters = count(lock.waiter_count, "waiter");
    const absent = lock.holders.find((holder) => !holder.connected);
    if (lock.deadlocked) yield ["bad", link(), ` is in a suspected deadlock, with ${waiters}.`];
    if (isHeldLong(lock)) {
      yield [
        "warn",
        link(),
        ` has been held for ${duration(lock.holders[0].seconds)}, with ${waiters}.`,
      ];
    }
    if (absent) {
      const left = duration(absent.expires_in_seconds);
      yield ["warn", link(), ` is held by a disconnected session, which expires in ${left}.`];
    }
    if (lock.mixed_clients) yield ["warn", link(), " is used by libraries that ignore each other."];
  }
  for (const { id, expires_in_seconds: left } of sessions.filter((one) => one.near_expiry)) {
    yield ["warn", sessionLink(id), ` has gone silent, and expires in ${duration(left)}.`];
  }
  const expired = ended.filter(
    (one) => one.end_reason === "expired" && one.ended_ms > now() - RECENT_MS,
  );
  if (expired.length) {
    const [last] = expired;
    yield ["warn", sessionLink(last.id), ` expired at ${clock(last.ended_ms)}: ${cause(last)}.`];
  }
  if (expired.length > 1) {
    const link = h(
      "a",
      { href: to("sessions", { ended: true }) },
      count(expired.length, "session"),
    );
    yield ["warn", link, " expired in the last five minutes."];
  }
}

function findingsCard(found) {
  if (!found.length) return h("p", { class: "card all-well" }, "Nothing needs attention.");
  const item = ([tone, ...words]) => h("li", { class: tone }, h("span", {}, words));
  const hidden = found.length - MOST_FINDINGS;
  return card(
    "Needs attention",
    ["paddock doctor says what to do"],
    h("ul", { class: "findings" }, found.slice(0, MOST_FINDINGS).map(item)),
    hidden > 0 && empty(`And ${hidden} more.`),
  );
}
