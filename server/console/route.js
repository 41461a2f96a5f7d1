// Everything that chooses what is shown lives in the URL, so any view can be linked to.

import { query } from "./api.js";

export const to = (page, parameters = {}) => `#/${page}${query(parameters).replaceAll("%2F", "/")}`;

export function current() {
  const [, page, search] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { page: page || "overview", parameters: Object.fromEntries(new URLSearchParams(search)) };
}

/** This page, with some parameters changed. */
export function varied(changes) {
  const { page, parameters } = current();
  return to(page, { ...parameters, ...changes });
}
