// The server's HTTP API, and its clock.

import { token } from "./token.js";

const TIMEOUT_MS = 10_000;
// The Date header has whole seconds, so a smaller difference says nothing.
const NOTICEABLE_SKEW_MS = 3000;

let skewMs = 0;

/** What the answers since the last `clear` have lacked, as sentences. */
export const gaps = new Set();
/** The same for what they withheld, which the admin token would show. */
export const withheld = new Set();

/** The server's time, in which hand-offs and sessions are stamped. */
export const now = () => Date.now() + skewMs;

export function query(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export async function get(route, parameters = {}) {
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const sent = token();
  const headers = sent ? { authorization: `Bearer ${sent}` } : {};
  // What the token shows must not outlive the tab in the browser's cache.
  const options = { signal, headers, cache: "no-store" };
  const response = await fetch(`api/${route}${query(parameters)}`, options).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (response.status === 404) return null;
  if (!response.ok) throw new Error(`The server says: ${await response.text()}`);
  const partial = response.headers.get("paddock-partial");
  if (partial) gaps.add(`This page is incomplete: ${partial}.`);
  const why = response.headers.get("paddock-withheld");
  const what = route.startsWith("fleet") ? "Sets or hosts" : "Data, children and lock identifiers";
  // An answer that was asked for before the token changed says nothing about the new one.
  if (why && sent === token()) withheld.add(`${what} are withheld: ${why}.`);
  const skew = Date.parse(response.headers.get("date")) - Date.now();
  skewMs = Math.abs(skew) > NOTICEABLE_SKEW_MS ? skew : 0;
  return response.json();
}
