// Tables of locks, their queues and their past holds.

import { h } from "../dom.js";
import { clock, duration, number } from "../format.js";
import { badge, hue, muted, pathLink, sessionLink, table } from "./basics.js";

const KINDS = { read_write: "read/write", single: "single node" };
const ENDING_TONES = { expired: "bad", broken: "bad", evicted: "warn" };
const MOST_DOTS = 10;
const LONG_HOLD_SECONDS = 60;

export const kindName = (lock) => KINDS[lock.kind] ?? lock.kind;

export const endingBadge = (reason) => badge(reason, ENDING_TONES[reason]);

export function isHeldLong({ kind, deadlocked, holders, waiter_count: waiting }) {
  const blocksOthers = kind !== "election" && !deadlocked && waiting > 0;
  return blocksOthers && holders.some((holder) => holder.seconds > LONG_HOLD_SECONDS);
}

export const lockBadges = (lock) => [
  lock.deadlocked && badge("deadlocked", "bad"),
  isHeldLong(lock) && badge("held long", "warn"),
  lock.holders.some((holder) => !holder.connected) && badge("holder disconnected", "warn"),
  lock.mixed_clients && badge("mixed libraries", "warn"),
];

const identifier = (one) => h("span", { class: "text", title: one.identifier }, one.identifier);

export function lockTable(locks, whenEmpty) {
  const columns = {
    Lock: (lock) => [pathLink("lock", lock.path), lockBadges(lock)],
    Kind: (lock) => muted(kindName(lock)),
    Holder: ({ holders: [first, ...others] }) =>
      first && [sessionLink(first.session), others.length > 0 && badge(`+${others.length}`)],
    Identifier: ({ holders: [first] }) =>
      first && (first.identifier ? identifier(first) : muted(first.address)),
    "Held#": ({ holders: [first] }) => first && duration(first.seconds),
    "Waiting#": (lock) => lock.waiter_count > 0 && number(lock.waiter_count),
    Queue: (lock) => lock.waiters.slice(0, MOST_DOTS).map(dot),
    "Longest wait#": ({ waiters }) =>
      waiters.length > 0 && duration(Math.max(...waiters.map((waiter) => waiter.seconds))),
  };
  return table(locks, columns, whenEmpty);
}

function dot(waiter) {
  const title = `${waiter.identifier || waiter.address} ${waiter.session}`;
  return h("i", { class: "dot", style: hue(waiter.session), title });
}

export function queueTable(lock, limit) {
  const holds = badge(lock.kind === "election" ? "leads" : "holds", "good");
  const place = (index) => muted(lock.kind === "single" ? "may wait" : `waits, #${index + 1}`);
  const rows = [
    ...lock.holders.map((holder) => ({ ...holder, place: holds.cloneNode(true) })),
    ...lock.waiters.slice(0, limit).map((waiter, index) => ({ ...waiter, place: place(index) })),
  ];
  return table(rows, {
    Place: (one) => [one.place, one.shared && badge("read")],
    Session: (one) => [
      sessionLink(one.session),
      !one.connected &&
        badge(`disconnected, expires in ${duration(one.expires_in_seconds)}`, "warn"),
      one.behind_itself && badge("queued behind itself", "warn"),
    ],
    Address: (one) => one.address,
    Identifier: identifier,
    "For#": (one) => duration(one.seconds),
    "Fencing token#": (one) => one.token > 0 && String(one.token),
  });
}

export function handoffTable(handoffs) {
  const columns = {
    Ended: (hold) => clock(hold.ended_ms),
    Lock: (hold) => pathLink("lock", hold.path),
    Session: (hold) => sessionLink(hold.session),
    Identifier: identifier,
    "Waited#": (hold) => duration(hold.wait_seconds),
    "Held#": (hold) => duration(hold.hold_seconds),
    "Fencing token#": (hold) => String(hold.token),
    How: (hold) => endingBadge(hold.end_reason),
  };
  return table(handoffs, columns, "No hold has ended yet.");
}
