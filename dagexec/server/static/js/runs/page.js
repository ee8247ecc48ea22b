// The list of runs, of which several can be selected to cancel or retry.

import { amended, here, replace, runLink } from "../core/address.js";
import { count, took } from "../core/format.js";
import { useLive } from "../core/live.js";
import { html } from "../core/preact.js";
import { useCaller } from "../core/session.js";
import { Action } from "../parts/action.js";
import { Pager, Search, StatusChoice, useListOptions, usePage } from "../parts/filters.js";
import { Table } from "../parts/table.js";
import {
  Badge,
  Empty,
  Params,
  Pending,
  Progress,
  Time,
  useTitle,
  wrappable,
} from "../parts/widgets.js";
import { Cancel, RetrySeveral, canCancel, canRetry, occasion } from "./actions.js";

const STATUSES = [
  "pending",
  "running",
  "interrupted",
  "succeeded",
  "failed",
  "cancelled",
  "timed_out",
];

function people(run) {
  const later = (run.actions ?? []).filter((it) => it.action !== "started");
  const acts = new Set(later.map((it) => `${it.action} by ${it.user}`));
  const line = (text) => text && html`<small class="quiet">${text}</small>`;
  return [run.user, [occasion(run), ...[...acts].slice(-2)].map(line)];
}

const COLUMNS = {
  Workflow: (run) => html`<a class="strong" href=${runLink(run.run)}>${wrappable(run.name)}</a>`,
  Status: (run) => html`
    <${Badge} status=${run.status} />
    ${run.awaits_approval && html`<small class="strong">awaits approval</small>`}`,
  Started: (run) => html`<${Time} of=${run.started} />`,
  Took: took,
  "Tasks ended": (run) =>
    html`<${Progress} done=${run.done} total=${run.tasks} label="Tasks ended" />`,
  Run: (run) =>
    html`<code>${run.run}</code>${run.key && html`<small class="quiet">${run.key}</small>`}`,
  By: people,
  Params: (run) =>
    Object.keys(run.params_text).length > 0 && html`<${Params} texts=${run.params_text} />`,
};

const needsRetry = (run, me) => canRetry(run, me) && run.status !== "succeeded";

const select = (ids) => replace(amended({ selected: ids.join(",") }));

function Selection({ runs, all }) {
  const me = useCaller();
  const toCancel = runs.filter((it) => canCancel(it, me));
  const toRetry = runs.filter((it) => needsRetry(it, me));
  const button = (verb, dialog, some) =>
    some.length > 0 && html`
    <${Action} key=${verb} opens=${html`<${dialog} runs=${some} onDone=${() => select([])} />`}>
      ${verb} ${count(some.length)}
    <//>`;
  return html`
    <div class="tools selection" role="group" aria-label="Selected runs">
      <span>${count(runs.length)} selected</span>
      ${button("Cancel", Cancel, toCancel)}${button("Retry", RetrySeveral, toRetry)}
      ${all.length > runs.length && html`
        <button class="plain" onClick=${() => select(all.map((it) => it.run))}>Select all</button>`}
      <button class="plain" onClick=${() => select([])}>Clear</button>
    </div>`;
}

/** `name` keeps it to one workflow's runs. */
export function RunList({ name }) {
  const me = useCaller();
  const list = useListOptions(50);
  const filters = { search: list.search, status: list.read("status"), after: list.read("after") };
  const answer = useLive("runs", { name, ...filters, ...list.range });
  const rows = usePage(list, answer, "runs");

  const ids = here().options.selected?.split(",") ?? [];
  const selectable = (rows ?? []).filter((it) => canCancel(it, me) || needsRetry(it, me));
  const selected = selectable.filter((it) => ids.includes(it.run));
  const checkbox = (label, some) => {
    const isOn = some.every((it) => selected.includes(it));
    const others = selected.filter((it) => !some.includes(it));
    const toggle = () => select((isOn ? others : [...others, ...some]).map((it) => it.run));
    return html`<input type="checkbox" aria-label=${label} checked=${isOn} onChange=${toggle} />`;
  };
  const Select = (run) =>
    selectable.includes(run) && checkbox(`Select ${run.name} ${run.run}`, [run]);

  const isFiltered = answer.values?.search || answer.values?.status;
  return html`
    <section class="card runs" aria-label="Runs">
      <div class="tools">
        <${Search} list=${list} label="Name, run, key, user" />
        <${StatusChoice} list=${list} statuses=${STATUSES} />
        <${Pager} list=${list} answer=${answer} rows=${rows} />
      </div>
      ${rows
        ? html`<${Table} columns=${{ Select, ...COLUMNS }} rows=${rows} keyOf=${(it) => it.run}
            headings=${{ Select: checkbox("Select all on this page", selectable) }}
            labelled=${["By"]}
            ifNone=${isFiltered ? "No run matches." : "There are no runs yet."} />`
        : html`<${Pending} error=${answer.error} />`}
      ${answer.data?.next && !answer.data.more && html`
        <${Empty}>
          Only recent runs were searched.${" "}
          <a href=${list.filtered("after", answer.data.next)}>Search older runs</a>
        <//>`}
      ${selected.length > 0 && html`<${Selection} runs=${selected} all=${selectable} />`}
    </section>`;
}

export function RunsPage() {
  useTitle("Runs");
  return html`<div class="sheet"><h1>Runs</h1><${RunList} /></div>`;
}
