// Draws the page that the URL names, and keeps it current.

import { gaps, withheld } from "./api.js";
import { h, patch } from "./dom.js";
import { fleet } from "./pages/fleet.js";
import { lock, locks } from "./pages/locks.js";
import { overview } from "./pages/overview.js";
import { search } from "./pages/search.js";
import { session, sessions } from "./pages/sessions.js";
import { tree } from "./pages/tree.js";
import { watches } from "./pages/watches.js";
import { current, to, varied } from "./route.js";
import { askForToken, onTokenChange } from "./token.js";

const REFRESH_MS = 1000;
const TYPING_PAUSE_MS = 120;
const AIMING_MS = 1500;

// On a page with `filters` the search box narrows that page; elsewhere it searches everything.
// A page that `keepsScroll` stays where it is when only its parameters change.
const PAGES = new Map([
  ["overview", { draw: overview, tab: "overview" }],
  ["fleet", { draw: fleet, tab: "fleet", filters: "Filter hosts", keepsScroll: true }],
  ["locks", { draw: locks, tab: "locks", filters: "Filter locks" }],
  ["lock", { draw: lock, tab: "locks" }],
  ["sessions", { draw: sessions, tab: "sessions", filters: "Filter sessions" }],
  ["session", { draw: session, tab: "sessions" }],
  ["watches", { draw: watches, tab: "watches", filters: "Filter watches" }],
  ["tree", { draw: tree, tab: "tree", filters: "Filter children" }],
  ["search", { draw: search, filters: "Search" }],
]);

const [main, box, live, failure, theme] = ["main", "#search", "#live", "#failure", "#theme"].map(
  (selector) => document.querySelector(selector),
);
const notice = document.querySelector("#notice");
const page = () => PAGES.get(current().page) ?? PAGES.get("overview");

let paused = false;
let timer;
let latest = 0;
let drawnHash;

async function refresh() {
  clearTimeout(timer);
  const [turn, began, hash] = [++latest, performance.now(), location.hash];
  gaps.clear();
  withheld.clear();
  const [drawn] = await Promise.allSettled([page().draw(current().parameters)]);
  if (turn !== latest) return;
  // After a failure the old figures stay, dimmed, unless they belong to another page.
  if (drawn.value || hash !== drawnHash) patch(main, h("main", {}, drawn.value));
  drawnHash = hash;
  notice.textContent = [...withheld, ...gaps].sort().join(" ");
  notice.hidden = !notice.textContent;
  askForToken(withheld.size > 0);
  failure.hidden = !drawn.reason;
  failure.textContent = drawn.reason ? `${drawn.reason.message} Trying again.` : "";
  showState();
  // A server that is slow to answer is asked less often.
  if (!paused) refreshIn(Math.max(REFRESH_MS, 4 * (performance.now() - began)));
}

function refreshIn(delayMs) {
  clearTimeout(timer);
  timer = setTimeout(() => document.hidden || refresh(), Math.min(delayMs, 10 * REFRESH_MS));
}

function showState() {
  const working = paused ? "Paused" : "Live";
  live.textContent = failure.hidden ? working : "Stale";
  document.body.dataset.state = live.textContent.toLowerCase();
}

function showRoute() {
  const { page: name, parameters } = current();
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.hash === `#/${page().tab}` ? "page" : null;
  }
  document.title = `${parameters.path ?? parameters.id ?? name} · Paddock`;
  box.placeholder = page().filters ?? "Search paths, sessions, addresses";
}

function navigate() {
  box.value = current().parameters.q ?? "";
  showRoute();
  refresh();
}

box.addEventListener("input", () => {
  if (page().filters) history.replaceState(null, "", varied({ q: box.value }));
  else history.pushState(null, "", to("search", { q: box.value }));
  showRoute();
  latest += 1;
  refreshIn(TYPING_PAUSE_MS);
});

live.addEventListener("click", () => {
  paused = !paused;
  latest += 1;
  clearTimeout(timer);
  showState();
  if (!paused) refresh();
});

// Rows change places as they update, which must not happen under a pointer that is aiming at one.
main.addEventListener("pointermove", (event) => {
  const settled = !paused && drawnHash === location.hash;
  if (settled && event.target.closest("tbody")) refreshIn(AIMING_MS);
});

theme.addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const dark = matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = (dataset.theme || (dark ? "dark" : "light")) === "dark" ? "light" : "dark";
  localStorage.setItem("paddock-theme", dataset.theme);
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input")) return;
  event.preventDefault();
  box.focus();
});

document.addEventListener("visibilitychange", () => paused || refreshIn(0));
window.addEventListener("hashchange", ({ oldURL }) => {
  const isSamePage = new URL(oldURL).hash.split("?")[0] === location.hash.split("?")[0];
  if (!isSamePage || !page().keepsScroll) window.scrollTo(0, 0);
  navigate();
});
onTokenChange(() => {
  // What a forgotten token showed must go, even if the server no longer answers.
  main.replaceChildren();
  refresh();
});
navigate();
document.documentElement.dataset.theme = localStorage.getItem("paddock-theme") ?? "";
