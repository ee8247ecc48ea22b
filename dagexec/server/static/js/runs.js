// The list of runs.

import { get } from "./api.js";
import { html, show } from "./dom.js";
import { count, moment, took } from "./format.js";
import { live } from "./live.js";
import { runLink } from "./place.js";
import { badge, pager, searchBox, statusChoice, table } from "./widgets.js";

const STATUSES = [
  "pending",
  "running",
  "interrupted",
  "succeeded",
  "failed",
  "cancelled",
  "timed_out",
];

const COLUMNS = {
  Workflow: (run) => html("a", { href: runLink(run.run), class: "strong" }, run.name),
  Run: (run) => html("code", {}, run.run),
  Status: (run) => badge(run.status),
  "Tasks ended": (run) => [
    html("progress", { value: run.done, max: run.tasks || 1 }),
    `${count(run.done)} / ${count(run.tasks)}`,
  ],
  User: (run) => run.user,
  Started: (run) => moment(run.started),
  Took: took,
};

export function runsPage(signal) {
  const pages = pager(50, () => refresh());
  const search = searchBox("Workflow, run or user", pages.restart);
  const status = statusChoice(STATUSES, pages.restart);
  const list = html("div", { class: "scrolls" });
  const refresh = live(
    signal,
    () => get("runs", { search: search.value, status: status.value, ...pages.range() }),
    ({ runs, more }) => {
      const isFiltered = search.value || status.value;
      show(list, table(COLUMNS, runs, isFiltered ? "No run matches." : "There are no runs yet."));
      pages.update(runs.length, undefined, more);
    },
  );
  const tools = html("div", { class: "tools" }, search, status, pages.element);
  const card = html("section", { class: "card" }, tools, list);
  return html("div", { class: "sheet" }, html("h1", {}, "Runs"), card);
}
