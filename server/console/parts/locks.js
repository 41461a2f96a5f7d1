// Tables of locks, their queues and their past holds.

import { list, optional } from "../api.js";
import { h } from "../dom.js";
import { clock, duration, number } from "../format.js";
import { current, refiltered } from "../route.js";
import { advice, badge, card, choice, link, muted } from "./basics.js";
import { byCursor, cursorPager, NONE_SO_FAR, table } from "./lists.js";
import { hue, pathLink, phrase, sessionLink } from "./names.js";
import { chosenRange, coverage } from "./range.js";

const KINDS = { read_write: "read/write", single: "single node" };
/** The endings by which a holder loses its lock without asking to. */
const LOSS_TONES = { expired: "bad", broken: "bad", evicted: "warn" };
const ENDINGS = ["lost", "expired", "evicted", "broken", "closed", "released"];
const MOST_DOTS = 10;
const ENDED_HOLDS = 25;

export const kindName = (lock) => KINDS[lock.kind] ?? lock.kind;

export const isLost = (hold) => hold.end_reason in LOSS_TONES;

export const endingBadge = (reason) => badge(reason, LOSS_TONES[reason]);

/** Chooses how the holds or sessions in a list have ended. */
export function endingChoice(endings) {
  const options = Object.fromEntries(endings.map((ending) => [ending, ending]));
  return choice("end", current().parameters.end ?? "", { any: "", ...options });
}

export const lockBadges = (lock) => [
  lock.deadlocked && badge("deadlocked", "bad"),
  lock.held_long && badge("held long", "warn"),
  lock.holders.some((holder) => holder.connected === false) && badge("holder disconnected", "warn"),
  lock.mixed_clients && badge("mixed libraries", "warn"),
];

export function lockTable(locks, whenEmpty) {
  const columns = {
    Lock: (lock) => [pathLink("lock", lock.path), lockBadges(lock)],
    Kind: (lock) => muted(kindName(lock)),
    Holder: ({ holders: [first], holder_count: holders }) =>
      first && [sessionLink(first.session), holders > 1 && badge(`+${number(holders - 1)}`)],
    Identifier: ({ holders: [first] }) =>
      first && (phrase(first.identifier) || muted(first.address)),
    "Held#": ({ holders: [first] }) => first && duration(first.seconds),
    "Waiting#": (lock) => lock.waiter_count > 0 && number(lock.waiter_count),
    Queue: (lock) => [
      lock.waiters.slice(0, MOST_DOTS).map(dot),
      lock.waiter_count > MOST_DOTS && muted("…"),
    ],
    "Longest wait#": (lock) => lock.waiter_count > 0 && duration(lock.longest_wait_seconds),
  };
  return table(locks, (lock) => lock.path, columns, whenEmpty);
}

function dot(waiter) {
  const title = `${waiter.identifier || waiter.address} ${waiter.session}`;
  return h("i", { class: "dot", style: hue(waiter.session), title });
}

/** `offset` is the number of waiters on earlier pages. */
export function queueTable(lock, mostHolders, offset) {
  const holds = () => badge(lock.kind === "election" ? "leads" : "holds", "good");
  const waits = (index) =>
    muted(lock.kind === "single" ? "may wait" : `waits, #${number(offset + index + 1)}`);
  const rows = [
    ...(lock?.holders ?? []).slice(0, mostHolders).map((holder) => ({ ...holder, place: holds() })),
    ...(lock?.waiters ?? []).map((waiter, index) => ({ ...waiter, place: waits(index) })),
  ];
  const columns = {
    Place: (one) => [one.place, one.shared && badge("read")],
    Session: (one) => [
      sessionLink(one.session),
      one.connected === false &&
        badge(`disconnected, expires in ${duration(one.expires_in_seconds)}`, "warn"),
      one.behind_itself && badge("queued behind itself", "warn"),
    ],
    Address: (one) => one.address,
    Identifier: (one) => phrase(one.identifier),
    "For#": (one) => duration(one.seconds),
    "Fencing token#": (one) => one.token > 0 && String(one.token),
  };
  const key = (one) => `${one.token} ${one.session}`;
  return table(rows, key, columns, "Nobody holds or waits for this lock.");
}

/** `chosen` is a `path`, a `session` or a `filter`. Until a range is chosen, all times are listed. */
export async function loadEndedHolds(chosen) {
  const range = chosenRange();
  const { end } = current().parameters;
  const asked = { ...chosen, ...range.bounds, end, ...byCursor("holds", ENDED_HOLDS) };
  const found = await optional("ended holds", list("handoffs", asked));
  return found && { ...found, range };
}

export function endedHoldsCard(found) {
  if (!found) return null;
  const columns = {
    Lock: (hold) => pathLink("lock", hold.path),
    How: (hold) => endingBadge(hold.end_reason),
    Ended: (hold) => clock(hold.ended_ms),
    Session: (hold) => sessionLink(hold.session),
    Identifier: (hold) => phrase(hold.identifier),
    "Waited#": (hold) => duration(hold.wait_seconds),
    "Held#": (hold) => duration(hold.hold_seconds),
    "Fencing token#": (hold) => String(hold.token),
  };
  const key = (hold) => `${hold.token} ${hold.path}`;
  const isNarrowed = found.range.seconds > 0 || found.range.bounds.until > 0;
  return card(
    "Ended holds",
    endingChoice(ENDINGS),
    table(found.rows, key, columns, found.next ? NONE_SO_FAR : "No such hold is known."),
    cursorPager("holds", found),
    advice(
      h("span", {}, coverage(found.range, found.knownSince)),
      isNarrowed && link(refiltered({ window: "", until: "" }), "Show all times"),
    ),
  );
}
