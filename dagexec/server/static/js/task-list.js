// A run's tasks, filtered and paged by the server.

import { get, runPath } from "./api.js";
import { html, show } from "./dom.js";
import { took } from "./format.js";
import { live } from "./live.js";
import {
  TASK_STATUSES,
  badge,
  choice,
  pager,
  searchBox,
  statusChoice,
  table,
  taskLink,
} from "./widgets.js";

const NARROW = { Task: (it) => taskLink(it.task), Status: (it) => badge(it.status), Took: took };
const WIDE = {
  ...NARROW,
  Attempts: (it) => it.attempts || "",
  Worker: (it) => it.worker,
  Note: (it) => it.note,
};
const ORDERS = [
  ["declared", "As declared"],
  ["slowest", "Slowest first"],
];

export function taskList(signal, run, { status: chosen, group, owner, isNarrow }) {
  const pages = pager(100, () => refresh());
  const search = searchBox("Filter by id", pages.restart);
  const status = statusChoice(TASK_STATUSES, pages.restart, chosen);
  const order = choice("Order", ORDERS, pages.restart);
  const list = html("div", { class: "scrolls" });
  const filters = () => ({ search: search.value, status: status.value, order: order.value });
  const refresh = live(
    signal,
    () => get(runPath(run, "tasks"), { group, owner, ...filters(), ...pages.range() }),
    ({ tasks, total }) => {
      show(list, table(isNarrow ? NARROW : WIDE, tasks, "No task matches."));
      pages.update(tasks.length, total);
    },
  );
  addEventListener("hashchange", refresh, { signal });
  const tools = html("div", { class: "tools" }, search, status, order, pages.element);
  return html("div", { class: "column" }, tools, list);
}
