// All locks, and one lock.

import { get } from "../api.js";
import { count } from "../format.js";
import { badge, card, empty, heading, more, pathLink, sideBySide } from "../parts/basics.js";
import { deadlockCard } from "../parts/deadlock.js";
import { handoffTable, kindName, lockBadges, lockTable, queueTable } from "../parts/locks.js";
import { BY_LOCK, BY_SESSION, HANDOFF_LIMIT, timelineCard } from "../parts/timeline.js";

const MOST_DEADLOCKS = 4;
const MOST_ENDED_HOLDS = 25;

async function load(filter, limit, keep) {
  const [locks, handoffs, deadlocks] = await Promise.all([
    get("locks", { filter, limit }),
    get("handoffs", { filter, limit: HANDOFF_LIMIT }),
    get("deadlocks"),
  ]);
  const kept = locks.filter(keep);
  const paths = new Set(kept.map((one) => one.path));
  const involved = deadlocks.filter(({ cycle }) => cycle.some((step) => paths.has(step.waits_for)));
  return {
    locks: kept,
    handoffs: handoffs.filter(keep),
    cut: handoffs.length >= HANDOFF_LIMIT,
    cycles: involved.length > 0 && sideBySide(involved.slice(0, MOST_DEADLOCKS).map(deadlockCard)),
  };
}

const endedHolds = ({ handoffs }) =>
  card("Ended holds", "newest first", handoffTable(handoffs.slice(0, MOST_ENDED_HOLDS)));

export async function locks({ q, window, limit = 100 }) {
  const found = await load(q, limit, () => true);
  const table = lockTable(found.locks, q ? "No lock matches." : "No lock is held.");
  return [
    found.cycles,
    timelineCard({ ...found, window }, BY_LOCK),
    card("Locks", "deadlocked first, then by waiters", table, more(found.locks, limit)),
    endedHolds(found),
  ];
}

export async function lock({ path = "", window, limit = 50 }) {
  const found = await load(path, undefined, (one) => one.path === path);
  const [held] = found.locks;
  const queue = held
    ? [queueTable(held, limit), held.waiters.length > limit && more(held.waiters, limit)]
    : empty("Nobody holds or waits for this lock.");
  const badges = held && [badge(kindName(held)), lockBadges(held)];
  return [
    heading(path, badges, pathLink("tree", path, "Browse its nodes")),
    found.cycles,
    card("Queue", held && count(held.waiter_count, "waiter"), queue),
    timelineCard({ ...found, window }, BY_SESSION),
    endedHolds(found),
  ];
}
