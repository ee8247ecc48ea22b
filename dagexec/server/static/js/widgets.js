// Small parts that several pages share.

import { html } from "./dom.js";
import { count, words } from "./format.js";
import { panelLink } from "./place.js";

export const TASK_STATUSES = ["succeeded", "failed", "cancelled", "skipped", "running", "pending"];

export const badge = (status, text = words(status)) =>
  html("span", { class: `badge ${status}` }, text);

export const taskLink = (task) => html("a", { href: panelLink({ task }), title: task }, task);

export const empty = (text) => html("p", { class: "empty" }, text);

/** The statuses that some tasks have, in a fixed order, each with its count. */
export const tally = (counts) =>
  TASK_STATUSES.filter((status) => counts[status]).map((status) => [status, counts[status]]);

export function meter(counts) {
  const part = ([status, size]) => html("i", { class: status, style: { flexGrow: size } });
  return html("div", { class: "meter" }, tally(counts).map(part));
}

/** `columns` maps each heading to a function from a row to its cell. */
export function table(columns, rows, ifNone) {
  if (!rows.length) return empty(ifNone);
  const cells = (row) =>
    Object.entries(columns).map(([name, cell]) => html("td", { "data-column": name }, cell(row)));
  return html(
    "table",
    {},
    html(
      "thead",
      {},
      html(
        "tr",
        {},
        Object.keys(columns).map((name) => html("th", {}, name)),
      ),
    ),
    html(
      "tbody",
      {},
      rows.map((row) => html("tr", {}, cells(row))),
    ),
  );
}

/** Names and values, leaving out those that have none. */
export function facts(values) {
  const given = Object.entries(values).filter(([, value]) => value);
  return html(
    "dl",
    {},
    given.map(([name, it]) => [html("dt", {}, name), html("dd", {}, it)]),
  );
}

export function choice(label, options, oninput, chosen = "") {
  const option = ([value, text]) => html("option", { value, selected: value === chosen }, text);
  return html("select", { "aria-label": label, oninput }, options.map(option));
}

export const statusChoice = (statuses, oninput, chosen) =>
  choice("Status", [["", "Any status"], ...statuses.map((it) => [it, words(it)])], oninput, chosen);

export const searchBox = (label, oninput) =>
  html("input", { type: "search", placeholder: label, "aria-label": label, oninput });

export function pager(limit, onTurn) {
  let offset = 0;
  const turn = (to) => {
    offset = Math.max(0, to);
    onTurn();
  };
  const label = html("span", { class: "quiet" });
  const back = html(
    "button",
    { "aria-label": "Previous page", onclick: () => turn(offset - limit) },
    "‹",
  );
  const next = html(
    "button",
    { "aria-label": "Next page", onclick: () => turn(offset + limit) },
    "›",
  );
  return {
    element: html("div", { class: "pager" }, label, back, next),
    range: () => ({ offset, limit }),
    restart: () => turn(0),
    /** Say what the page holds. Without a total, `more` says whether another follows. */
    update(shown, total, more = offset + shown < total) {
      const range = `${count(offset + 1)}–${count(offset + shown)}`;
      label.textContent = shown ? range + (total ? ` of ${count(total)}` : "") : "";
      back.disabled = !offset;
      next.disabled = !more;
    },
  };
}
