// A table of watches by kind.

import { h } from "../dom.js";
import { number, percent } from "../format.js";
import { muted, pathLink, sessionLink, table } from "./basics.js";

export const KINDS = ["data", "child", "persistent", "recursive"];

export const OF_PATHS = { Path: (row) => pathLink("tree", row.path) };
export const OF_SESSIONS = {
  Session: (row) => [sessionLink(row.session), " ", muted(row.address)],
};

export function watchTable(rows, subject) {
  const most = Math.max(...rows.map((row) => row.total));
  const used = (row) => KINDS.filter((kind) => row.kinds[kind] > 0);
  const slice = (row, kind) =>
    h("i", { class: kind, style: `width: ${percent(row.kinds[kind] / most)}` });
  const columns = {
    ...subject,
    "Watches#": (row) => number(row.total),
    "By kind": (row) => [
      h(
        "span",
        { class: "meter" },
        used(row).map((kind) => slice(row, kind)),
      ),
      muted(
        used(row)
          .map((kind) => `${number(row.kinds[kind])} ${kind}`)
          .join(", "),
      ),
    ],
  };
  return table(rows, columns, "No watches.");
}
