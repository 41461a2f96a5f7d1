// The pieces that every page is made of.

import { h, svg } from "../dom.js";
import { number, percent } from "../format.js";
import { to, varied } from "../route.js";

export const card = (title, aside, ...body) =>
  h("section", { class: "card" }, h("h2", {}, title, h("span", { class: "aside" }, aside)), body);

export const sideBySide = (...cards) => h("div", { class: "side-by-side" }, cards);

/** `tone` is good, warn, bad or absent. */
export const badge = (text, tone) => h("span", { class: `badge ${tone ?? ""}` }, text);

export const code = (text) => h("code", { title: text }, text);

export const muted = (...text) => h("span", { class: "muted" }, text);

export const empty = (...text) => h("p", { class: "empty" }, text);

export const heading = (title, ...rest) => h("h1", {}, h("bdi", {}, title), rest);

export const pathLink = (page, path, text = path) =>
  h("a", { class: "path", href: to(page, { path }), title: path }, text);

/** A session keeps one hue everywhere, so that it can be followed by eye. Red is for trouble. */
export function hue(session) {
  const sum = [...session].reduce((total, digit) => (total * 31 + digit.charCodeAt(0)) % 9973, 0);
  return `--hue: ${70 + ((sum * 97) % 260)}`;
}

export const sessionLink = (id) =>
  h("a", { class: "session", href: to("session", { id }), style: hue(id) }, id);

export const meter = (share, tone) =>
  h("span", { class: `meter ${tone ?? ""}` }, h("i", { style: `width: ${percent(share)}` }));

/** `columns` maps each title to a function of the row. A title that ends in # holds numbers. */
export function table(rows, columns, whenEmpty) {
  if (!rows.length) return empty(whenEmpty);
  const titles = Object.keys(columns);
  const style = (title) => ({ class: title.endsWith("#") && "number" });
  const head = titles.map((title) => h("th", style(title), title.replace("#", "")));
  const cells = (row) => titles.map((title) => h("td", style(title), columns[title](row)));
  const body = rows.map((row) => h("tr", {}, cells(row)));
  const whole = h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
  return h("div", { class: "scroll" }, whole);
}

/** Offers a longer listing when this one was cut at `limit`. */
export function more(rows, limit) {
  const link = h("a", { href: varied({ limit: limit * 4 }) }, "Show more");
  return rows.length >= limit && empty(`The first ${number(limit)}. `, link, ", or filter.");
}

/** Offers a longer list, by raising the page's `parameter`, when `shown` are not all. */
export function showMore(parameter, shown, total) {
  const link = h("a", { href: varied({ [parameter]: shown * 4 }) }, "Show more");
  return total > shown && empty(`The first ${number(shown)} of ${number(total)}. `, link);
}

export function facts(named) {
  const known = Object.entries(named).filter(([, value]) => value);
  return h(
    "dl",
    {},
    known.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}

/** Links that set one parameter of the page. `options` maps each label to its value. */
export function choice(parameter, chosen, options) {
  const link = ([label, value]) =>
    h("a", { href: varied({ [parameter]: value }), "aria-current": value === chosen }, label);
  return h("span", { class: "choice" }, Object.entries(options).map(link));
}

export const tiles = (...all) => h("div", { class: "tiles" }, all);

export function tile(label, value, { href, tone, trend } = {}) {
  const figure = h("strong", {}, typeof value === "number" ? number(value) : value);
  const body = [muted(label), figure, trend?.length > 1 && sparkline(trend)];
  return h(href ? "a" : "div", { class: `tile ${tone ?? ""}`, href }, body);
}

function sparkline(values) {
  const top = Math.max(...values, 1) * 1.1;
  const points = values.map((value, index) => `${index},${(1 - value / top).toFixed(3)}`).join(" ");
  const last = values.length - 1;
  return svg(
    "svg",
    { viewBox: `0 0 ${last} 1`, preserveAspectRatio: "none", "aria-hidden": "true" },
    svg("polygon", { points: `0,1 ${points} ${last},1` }),
    svg("polyline", { points }),
  );
}
