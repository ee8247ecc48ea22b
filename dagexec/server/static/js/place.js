// Where the user is. It is all in the address, so any view can be linked to.

import { query } from "./api.js";

export function place() {
  const { pathname, searchParams } = new URL(location.hash.slice(1) || "/", "app://dagexec");
  const [, page, run] = pathname.split("/");
  return { page: page || "runs", run, ...Object.fromEntries(searchParams) };
}

export function runLink(run, values = {}) {
  return `#/runs/${encodeURIComponent(run)}${query(values)}`;
}

/** A link to the same run and view, with the side panel showing a task, a group, or nothing. */
export function panelLink(panel = {}) {
  const { run, view, status } = place();
  return runLink(run, { view, status, ...panel });
}
