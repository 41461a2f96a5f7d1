// All locks, and one lock.

import { list } from "../api.js";
import { count } from "../format.js";
import { badge, card, filterField, heading, link, toolbar } from "../parts/basics.js";
import { deadlockCards, loadDeadlocks } from "../parts/deadlock.js";
import { lanesCard, loadLanes } from "../parts/lanes.js";
import { byOffset, pager } from "../parts/lists.js";
import {
  endedHoldsCard,
  kindName,
  loadEndedHolds,
  lockBadges,
  lockTable,
  queueTable,
} from "../parts/locks.js";
import { name } from "../parts/names.js";
import { MINUTE } from "../parts/range.js";
import { to } from "../route.js";

const DEADLOCKS = 8;
const HOLDERS = 50;
const LOCKS = 50;
const WAITERS = 50;

const load = (chosen, place, defaultSeconds) =>
  Promise.all([
    list("locks", { ...chosen, ...place }),
    loadDeadlocks(chosen, DEADLOCKS),
    loadLanes(chosen, defaultSeconds),
    loadEndedHolds(chosen),
  ]);

export async function locks({ q }) {
  const place = byOffset("locks", LOCKS);
  const [held, deadlocks, lanes, ended] = await load({ filter: q }, place, MINUTE);
  return [
    toolbar(filterField("Filter locks")),
    deadlockCards(deadlocks),
    lanesCard(lanes),
    card(
      "Locks",
      `${count(held.total, "lock")}, deadlocked first, then by waiters`,
      lockTable(held.rows, q ? "No lock that is held matches." : "No lock is held."),
      pager("locks", place, held.total),
    ),
    endedHoldsCard(ended),
  ];
}

export async function lock({ path = "/" }) {
  const place = byOffset("waiters", WAITERS);
  const holders = byOffset("holders", HOLDERS);
  const pages = { ...place, holders_offset: holders.offset };
  const [found, deadlocks, lanes, ended] = await load({ path }, pages, 10 * MINUTE);
  const [held] = found.rows;
  return [
    heading(
      name(path),
      held && [badge(kindName(held)), lockBadges(held)],
      link(to("tree", { path }), "Browse its nodes"),
      link(to("history", { path }), "History"),
    ),
    deadlockCards(deadlocks),
    card(
      "Queue",
      held && count(held.waiter_count, "waiter"),
      queueTable(held, HOLDERS, place.offset),
      pager("holders", holders, held?.holder_count ?? 0, " holders"),
      pager("waiters", place, held?.waiter_count ?? 0, " waiters"),
    ),
    lanesCard(lanes, held?.waiters),
    endedHoldsCard(ended),
  ];
}
