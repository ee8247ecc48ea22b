// Starting, pausing and backfilling a registered workflow.

import { go, runLink } from "../core/address.js";
import { path } from "../core/api.js";
import { count, moment, plural, zonedMoment } from "../core/format.js";
import { html, useState } from "../core/preact.js";
import { useCaller } from "../core/session.js";
import { Action, Dialog, Field, Forecast, useDryRun } from "../parts/action.js";
import { ParamFields, givenParams } from "./params.js";

function Start({ name, version, tasks, params }) {
  function act(send, fields) {
    const body = { params: givenParams(fields, params), key: fields.get("key").trim() || null };
    return send(path("workflows", name, "start"), body);
  }
  return html`
    <${Dialog} title="Start ${name}?" verb="Start run" act=${act}
      onDone=${({ run }) => go(runLink(run))}>
      <p>
        A run of ${plural(tasks, "task")} starts now under your name, from version ${version} of the
        workflow.
      </p>
      <${ParamFields} params=${params} />
      <${Field} label="Key (optional)"
        hint="If a run has this key already, it is shown and none starts.">
        <input name="key" autocapitalize="none" autocomplete="off" />
      <//>
    <//>`;
}

function Pause({ name, paused }) {
  const [verb, effect] = paused
    ? ["Resume", "Its runs can start again. Scheduled times that passed meanwhile stay missed."]
    : [
        "Pause",
        "No run of it starts, by hand or on schedule, until it is resumed. Runs under way go on.",
      ];
  return html`
    <${Dialog} title="${verb} ${name}?" verb="${verb} workflow"
      act=${(send) => send(path("workflows", name, verb.toLowerCase()))}>
      <p>${effect}</p>
    <//>`;
}

function describeBackfill({ total, skipped }) {
  const left = skipped
    ? ` ${count(skipped)} of the ${count(total)} scheduled times succeeded already.`
    : "";
  return `${plural(total - skipped, "run")} will start.${left}`;
}

function Backfill({ name, schedule, params: declared }) {
  const params = Object.fromEntries(
    Object.entries(declared).filter(([it]) => it !== schedule.param),
  );
  const target = path("workflows", name, "backfill");
  const [request, setRequest] = useState(null);
  const forecast = useDryRun(target, request);

  function onInput({ currentTarget: form }) {
    const fields = new FormData(form);
    const range = { from: fields.get("from"), to: fields.get("to") };
    const concurrency = Number(fields.get("concurrency"));
    setRequest(
      form.checkValidity() ? { ...range, concurrency, params: givenParams(fields, params) } : null,
    );
  }

  return html`
    <${Dialog} title="Backfill ${name}?" verb="Start backfill"
      act=${(send) => send(target, request)}
      onInput=${onInput} isBlocked=${forecast.error?.isRefusal}>
      <p>
        Each scheduled time in the range that has not succeeded gets a run, behind regular runs.
        ${` Both days are included, in the zone ${schedule.timezone}.`}
      </p>
      <div class="side-by-side">
        <${Field} label="From"><input type="date" name="from" required /><//>
        <${Field} label="To"><input type="date" name="to" required /><//>
        <${Field} label="Runs at once">
          <input type="number" name="concurrency" min="1" defaultValue="1" required />
        <//>
      </div>
      <${ParamFields} params=${params} />
      ${request && html`<${Forecast} ...${forecast} describe=${describeBackfill} />`}
    <//>`;
}

export function CancelBackfill({ id, workflow, first, last }) {
  const dialog = html`
    <${Dialog} title="Cancel a backfill of ${workflow}?" verb="Cancel backfill" isDangerous
      act=${(send) => send(path("workflows", workflow, "backfill", "cancel"), { id })}>
      <p>
        No more runs start for ${moment(first)} to ${zonedMoment(last)}.
        ${" Those under way are cancelled."}
      </p>
    <//>`;
  return html`<${Action} opens=${dialog}>Cancel<//>`;
}

export function WorkflowActions({ workflow }) {
  const { name, paused, schedule } = workflow;
  const { may, workflows: startable } = useCaller();
  const mayStart = may.includes("start") && (startable?.includes(name) ?? true);
  const button = (verb, dialog, style) => html`
    <${Action} class=${style} aria-label="${verb} ${name}"
      opens=${html`<${dialog} ...${workflow} />`}>
      ${verb}
    <//>`;
  return html`
    <div class="buttons">
      ${may.includes("backfill") && schedule && !paused && button("Backfill", Backfill)}
      ${may.includes("pause") && button(paused ? "Resume" : "Pause", Pause)}
      ${mayStart && !paused && button("Start", Start, "primary")}
    </div>`;
}
