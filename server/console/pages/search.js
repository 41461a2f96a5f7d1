// Everything that mentions some text.

import { get } from "../api.js";
import { h } from "../dom.js";
import { card, empty, pathLink } from "../parts/basics.js";
import { handoffTable, lockTable } from "../parts/locks.js";
import { endedTable, liveTable } from "../parts/sessions.js";
import { OF_PATHS, watchTable } from "../parts/watches.js";

const LIMIT = 20;

export async function search({ q = "" }) {
  const filter = q.trim();
  if (!filter) return empty("Type part of a path, a session id, an address or an identifier.");
  const asked = { filter, limit: LIMIT };
  const [paths, locks, live, ended, handoffs, watches] = await Promise.all([
    znodes(filter),
    get("locks", asked),
    get("sessions", asked),
    get("sessions", { ...asked, ended: true }),
    get("handoffs", asked),
    get("watches", asked),
  ]);
  const section = (title, rows, draw) =>
    rows.length > 0 && card(title, rows.length >= LIMIT && `the first ${LIMIT}`, draw(rows));
  const item = (path) => h("li", {}, pathLink("tree", path));
  const sections = [
    section("Znodes", paths, (rows) => h("ul", { class: "paths" }, rows.map(item))),
    section("Locks", locks, lockTable),
    section("Live sessions", live, liveTable),
    section("Ended sessions", ended, endedTable),
    section("Watched paths", watches.top_paths, (rows) => watchTable(rows, OF_PATHS)),
    section("Ended holds", handoffs, handoffTable),
  ];
  return sections.some(Boolean) ? sections : empty("Nothing matches.");
}

/** Completes the last name of a path. */
async function znodes(text) {
  if (!text.startsWith("/")) return [];
  const split = text.lastIndexOf("/");
  const [parent, filter] = [text.slice(0, split), text.slice(split + 1)];
  // Half-typed text need not be a valid path.
  const node = await get("tree", { path: parent || "/", filter, limit: LIMIT }).catch(() => null);
  return node?.children.map((name) => `${parent}/${name}`) ?? [];
}
