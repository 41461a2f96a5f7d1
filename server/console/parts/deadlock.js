// Draws a deadlock as a ring of sessions and the locks between them.

import { h, svg } from "../dom.js";
import { count, duration } from "../format.js";
import { to } from "../route.js";
import { card, code, hue } from "./basics.js";

const BOX = { width: 196, height: 46 };
const MARGIN = 14;
const ARROW_GAP = 5;
const LABEL_CHARACTERS = 24;

export function deadlockCard({ cycle }) {
  const evict = code(`paddock session evict ${cycle[0].session}`);
  const advice = h("p", { class: "advice" }, "If it lasts, end one of them: ", evict);
  return card("Suspected deadlock", count(cycle.length, "session"), ring(cycle), advice);
}

function ring(cycle) {
  const stops = cycle.flatMap(({ session, address, waits_for: path, seconds }) => [
    {
      label: session,
      note: address,
      link: { class: "owner", href: to("session", { id: session }), style: hue(session) },
      onward: `waits ${duration(seconds)} for`,
    },
    { label: path, note: "lock", link: { href: to("lock", { path }) }, onward: "held by" },
  ]);
  const radius = { x: 60 + 36 * stops.length, y: Math.max(84, 7 * stops.length ** 1.6) };
  for (const [index, stop] of stops.entries()) {
    const angle = (2 * Math.PI * index) / stops.length;
    Object.assign(stop, { x: -radius.x * Math.cos(angle), y: -radius.y * Math.sin(angle) });
  }
  const [x, y] = [radius.x + BOX.width / 2 + MARGIN, radius.y + BOX.height / 2 + MARGIN];
  return svg(
    "svg",
    { class: "cycle", viewBox: `${-x} ${-y} ${2 * x} ${2 * y}`, height: Math.min(2 * y, 560) },
    stops.map((stop, index) => arrow(stop, stops[(index + 1) % stops.length])),
    stops.map(box),
  );
}

function box({ x, y, label, note, link }) {
  const short = label.length > LABEL_CHARACTERS ? `…${label.slice(1 - LABEL_CHARACTERS)}` : label;
  return svg(
    "a",
    { ...link, transform: `translate(${x} ${y})` },
    svg("title", {}, label),
    svg("rect", { ...BOX, x: -BOX.width / 2, y: -BOX.height / 2 }),
    svg("text", { class: "label", y: -2 }, short),
    svg("text", { y: 14 }, note),
  );
}

function arrow(from, onto) {
  const [dx, dy] = [onto.x - from.x, onto.y - from.y];
  // The share of the way between two centres that lies inside one box.
  const inside = Math.min(
    (BOX.width / 2 + ARROW_GAP) / Math.abs(dx),
    (BOX.height / 2 + ARROW_GAP) / Math.abs(dy),
  );
  const at = (share) => [from.x + dx * share, from.y + dy * share];
  const degrees = (Math.atan2(dy, dx) * 180) / Math.PI;
  const tip = `translate(${at(1 - inside)}) rotate(${degrees})`;
  const [x, y] = at(0.5);
  // The words go outside the ring, where they cross nothing.
  const side = Math.abs(x) < 1 ? 0 : Math.sign(x);
  const words = {
    x: x + 22 * side,
    y: y + (side ? 2 + 4 * Math.sign(y) : 4 + (BOX.height / 2 + 8) * Math.sign(y)),
    class: ["left", "", "right"][side + 1],
  };
  return [
    svg("path", { class: "edge", d: `M${at(inside)} L${at(1 - inside)}` }),
    svg("path", { class: "edge", d: "M-8,-4.5 L0,0 L-8,4.5", transform: tip }),
    svg("text", words, from.onward),
  ];
}
