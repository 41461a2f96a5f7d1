// Who held what, and when: one lane for each lock, or for each session of one lock.

import { now } from "../api.js";
import { h } from "../dom.js";
import { clock, count, duration, percent } from "../format.js";
import { to } from "../route.js";
import { card, choice, empty, hue, muted, pathLink, sessionLink } from "./basics.js";

export const HANDOFF_LIMIT = 1000;
const WINDOWS = { "1m": "", "10m": "600", "1h": "3600", "24h": "86400" };
const MOST_LANES = 12;
const TICKS = [0, 0.25, 0.5, 0.75];

export const BY_LOCK = { key: (hold) => hold.path, label: (path) => pathLink("lock", path) };
export const BY_SESSION = { key: (hold) => hold.session, label: sessionLink, waits: true };

/** `cut` says that the listing of hand-offs hit its limit, so older ones are unknown. */
export function timelineCard({ locks, handoffs, cut, window = "" }, lanesBy) {
  const end = now();
  const asked = end - 1000 * (Number(window) || 60);
  const start = Math.min(cut ? Math.max(asked, handoffs.at(-1)?.ended_ms ?? 0) : asked, end - 1);
  const holds = [...unfinished(locks, end, lanesBy.waits), ...handoffs];
  const lanes = new Map();
  for (const hold of holds.filter(({ ended_ms }) => ended_ms > start)) {
    const key = lanesBy.key(hold);
    if (!lanes.has(key)) lanes.set(key, []);
    lanes.get(key).push(hold);
  }
  const share = (ms) => Math.max((ms - start) / (end - start), 0);
  const place = (from, until) =>
    `left: ${percent(share(from))}; width: ${percent(share(until) - share(from))}`;
  const lane = (key) => [
    lanesBy.label(key),
    h(
      "div",
      { class: "lane" },
      lanes.get(key).map((hold) => bars(hold, place, lanesBy.waits)),
    ),
  ];
  const ticks = TICKS.map((tick) => h("span", {}, clock(start + tick * (end - start))));
  const hidden = lanes.size > MOST_LANES && `and ${count(lanes.size - MOST_LANES, "other")}`;
  const axis = [muted(hidden), h("div", { class: "axis" }, ticks)];
  const shown = [...lanes.keys()].slice(0, MOST_LANES).sort();
  const body = h("div", { class: "timeline" }, shown.map(lane), axis);
  const aside = [legend(lanesBy.waits), choice("window", window, WINDOWS)];
  return card("Hand-offs", aside, lanes.size ? body : empty("No lock was held in this time."));
}

/** Present holds and waits, in the shape of hand-offs that end now. */
function unfinished(locks, end, withWaits) {
  return locks.flatMap(({ path, holders, waiters }) => {
    const since = ({ seconds }) => end - 1000 * seconds;
    const open = { path, ended_ms: end, granted_ms: end, wait_seconds: 0 };
    const held = (one) => ({ ...open, ...one, granted_ms: since(one), hold_seconds: one.seconds });
    const waiting = (one) => ({ ...open, ...one, wait_seconds: one.seconds });
    return [...holders.map(held), ...(withWaits ? waiters.map(waiting) : [])];
  });
}

function bars(hold, place, withWaits) {
  const { session, granted_ms: granted, end_reason: ending = "still held" } = hold;
  const queued = granted - 1000 * hold.wait_seconds;
  const lost = !["released", "closed", "still held"].includes(ending);
  const title = `${hold.identifier || hold.address} ${session}
${clock(granted)}, for ${duration(hold.hold_seconds ?? 0)}, ${ending}; token ${hold.token}`;
  const bar = {
    class: lost ? "hold lost" : "hold",
    style: `${place(granted, hold.ended_ms)}; ${hue(session)}`,
    href: to("session", { id: session }),
    tabindex: -1,
    title,
  };
  return [
    withWaits && h("i", { class: "wait", style: place(queued, granted) }),
    "hold_seconds" in hold && h("a", bar),
  ];
}

function legend(withWaits) {
  const entry = (style, text) => [h("i", { class: style }), text];
  const entries = [withWaits && entry("wait", "waiting"), entry("hold", "held, by session")];
  return h("span", { class: "legend" }, entries, entry("hold lost", "lost"));
}
