// Whether anything is wrong, and where to look.

import { get, now } from "../api.js";
import { h } from "../dom.js";
import { card, sideBySide, tile, tiles } from "../parts/basics.js";
import { deadlockCard } from "../parts/deadlock.js";
import { findingsCard } from "../parts/findings.js";
import { lockTable } from "../parts/locks.js";
import { serverTable } from "../parts/servers.js";
import { BY_LOCK, HANDOFF_LIMIT, timelineCard } from "../parts/timeline.js";
import { to } from "../route.js";

const SURVEYED = 100;
const MOST_LOCKS = 8;
const TREND_SAMPLES = 90;
const NOTHING = { locks: [], deadlocks: [], handoffs: [], sessions: [], ended: [] };

const samples = [];

export async function overview({ window }) {
  const cluster = await get("cluster");
  const own = cluster.members.find((member) => member.id === cluster.server);
  const serving = cluster.leader !== null && own?.status?.serving;
  const seen = serving ? await survey() : NOTHING;
  const about = `cluster ${cluster.cluster_id}, term ${cluster.term}`;
  const busiest = seen.locks.slice(0, MOST_LOCKS);
  const all = h("a", { href: to("locks") }, "All locks");
  const cut = seen.handoffs.length >= HANDOFF_LIMIT;
  return [
    figures(cluster),
    sideBySide(findingsCard(cluster, seen), seen.deadlocks.slice(0, 1).map(deadlockCard)),
    serving && timelineCard({ ...seen, cut, window }, BY_LOCK),
    serving && card("Most contended locks", all, lockTable(busiest, "No lock is held.")),
    card("Servers", about, serverTable(cluster)),
  ];
}

async function survey() {
  const [locks, deadlocks, handoffs, sessions, ended] = await Promise.all([
    get("locks", { limit: SURVEYED }),
    get("deadlocks", { limit: SURVEYED }),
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
