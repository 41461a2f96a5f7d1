// All sessions, and one session.

import { get } from "../api.js";
import { h } from "../dom.js";
import { count, dateAndTime, duration, number } from "../format.js";
import {
  card,
  choice,
  code,
  empty,
  facts,
  heading,
  more,
  pathLink,
  sideBySide,
} from "../parts/basics.js";
import { cause, endedTable, liveTable, stateBadge, timeLeft } from "../parts/sessions.js";
import { OF_PATHS, watchTable } from "../parts/watches.js";

export async function sessions({ q, ended = "", limit = 100 }) {
  const [rows, cluster] = await Promise.all([
    get("sessions", { filter: q, ended, limit }),
    get("cluster"),
  ]);
  const whenEmpty = q ? "No session matches." : "No sessions.";
  const order = ended ? "newest first" : "nearest to expiry first";
  return card(
    ended ? "Ended sessions" : count(cluster.sessions, "live session"),
    [order, choice("ended", ended, { Live: "", Ended: "true" })],
    (ended ? endedTable : liveTable)(rows, whenEmpty),
    more(rows, limit),
  );
}

export async function session({ id = "" }) {
  const found = /^0x[0-9a-f]{1,16}$/i.test(id) && (await get(`sessions/${id}`));
  if (!found) return [heading(id), empty("No such session, or it ended too long ago.")];
  const lost = found.end_reason ? " lost" : "";
  const list = (title, page, paths, total = paths.length) => {
    const items = paths.map((path) => h("li", {}, pathLink(page, path)));
    return total > 0 && card(title, number(total), h("ul", { class: "paths" }, items));
  };
  const owned = [
    list(`Locks${lost || " held"}`, "lock", found.held_locks, found.locks_held),
    list("Waiting for", "lock", found.awaited_locks),
    list(`Ephemerals${lost}`, "tree", found.ephemeral_paths, found.ephemerals),
    found.watches > 0 &&
      card(`Watches${lost}`, number(found.watches), watchTable(found.watched, OF_PATHS)),
  ].filter(Boolean);
  const none = card("Locks, ephemerals and watches", "", empty("None."));
  return [
    heading(found.id, stateBadge(found)),
    sideBySide(
      h("div", { class: "stack" }, summary(found)),
      h("div", { class: "stack" }, owned.length ? owned : none),
    ),
  ];
}

function summary(found) {
  const live = !found.end_reason;
  const evict = code(`paddock session evict ${found.id}`);
  const list = facts({
    From: found.address,
    Server: String(found.server),
    Identity: found.identities.join(", "),
    Opened: dateAndTime(found.opened_ms),
    "Socket closed": found.disconnected_ms && dateAndTime(found.disconnected_ms),
    Ended: !live && dateAndTime(found.ended_ms),
    Why: !live && [found.end_reason, cause(found)].filter(Boolean).join(": "),
    "Expires in": live && timeLeft(found),
    Timeout: !live && duration(found.timeout_seconds),
    "Silent for": found.silent_seconds !== null && duration(found.silent_seconds),
    Reconnects: String(found.reconnects),
  });
  return card("Session", "", list, live && h("p", { class: "advice" }, "To end it: ", evict));
}
