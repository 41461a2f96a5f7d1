// Who watches what.

import { get } from "../api.js";
import { duration } from "../format.js";
import { card, more, sideBySide, tile, tiles } from "../parts/basics.js";
import { KINDS, OF_PATHS, OF_SESSIONS, watchTable } from "../parts/watches.js";

export async function watches({ q, limit = 25 }) {
  const found = await get("watches", { filter: q, limit });
  const top = (title, rows, subject) =>
    card(title, "", watchTable(rows, subject), more(rows, limit));
  const ofKind = (kind) =>
    tile(kind[0].toUpperCase() + kind.slice(1), found.kinds[kind], { tone: kind });
  return [
    tiles(
      tile("Watches", found.total),
      KINDS.map(ofKind),
      tile("Fired", found.fired),
      tile("Mean fan-out", found.mean_fanout.toFixed(1)),
      tile("Mean delivery", duration(found.mean_delivery_seconds)),
    ),
    sideBySide(
      top("Sessions that watch most", found.top_sessions, OF_SESSIONS),
      top("Paths watched most", found.top_paths, OF_PATHS),
    ),
  ];
}
