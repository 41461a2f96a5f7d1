// One znode, with its data and children.

import { get } from "../api.js";
import { h } from "../dom.js";
import { bytes, dateAndTime, number, zxid } from "../format.js";
import { badge, card, empty, facts, more, pathLink, sessionLink } from "../parts/basics.js";

const SHOWN_BYTES = 64 * 1024;
const CLOSED_BY_ACL = "Its ACL does not let everyone read it.";
const NEEDS_TOKEN =
  "This server requires clients to authenticate. Enter the admin token, or use paddock get.";

const withheld = (node) => empty(node.needs_token ? NEEDS_TOKEN : CLOSED_BY_ACL);

export async function tree({ path = "/", q, limit = 200 }) {
  const node = await get("tree", { path, filter: q, limit });
  const title = h("h1", {}, h("span", { class: "crumbs" }, crumbs(path)), node && badge(node.kind));
  if (!node) return [title, empty("No such znode.")];
  const stat = facts({
    Owner: node.owner && sessionLink(node.owner),
    Version: String(node.version),
    Created: `${dateAndTime(node.created_ms)}, zxid ${zxid(node.czxid)}`,
    Modified: `${dateAndTime(node.modified_ms)}, zxid ${zxid(node.mzxid)}`,
  });
  const details = [card("Data", bytes(node.data_length), data(node)), card("Stat", "", stat)];
  const list = card(
    "Children",
    number(node.child_count),
    children(node),
    more(node.children, limit),
  );
  return [title, h("div", { class: "browser" }, list, h("div", { class: "stack" }, details))];
}

function crumbs(path) {
  const names = path.split("/").filter(Boolean);
  const crumb = (name, index) => [
    index > 0 ? " / " : " ",
    pathLink("tree", `/${names.slice(0, index + 1).join("/")}`, name),
  ];
  return [pathLink("tree", "/"), names.map(crumb)];
}

function children(node) {
  if (!node.readable) return withheld(node);
  if (!node.children.length) return empty(node.child_count ? "No child matches." : "None.");
  const parent = node.path.replace(/\/$/, "");
  const item = (name) => h("li", {}, pathLink("tree", `${parent}/${name}`, name));
  return h("ul", { class: "paths" }, node.children.map(item));
}

function data(node) {
  if (!node.readable) return withheld(node);
  if (!node.data) return empty("Empty.");
  const cut = node.data_length > SHOWN_BYTES && empty("The first 64 KiB; paddock get prints all.");
  return [h("pre", {}, node.data), cut];
}
