// A task that waits for a person, with the buttons that answer it.

import { path } from "../core/api.js";
import { duration } from "../core/format.js";
import { html } from "../core/preact.js";
import { Action, Dialog, Field } from "../parts/action.js";
import { RunName, mayOn } from "../runs/actions.js";
import { ParamFields, givenParams } from "../workflows/params.js";
import { TaskLink, useRun } from "./context.js";

const ANSWERS = {
  approve: ["Approve", "It succeeds, and the tasks that need it start."],
  reject: ["Reject", "It fails, and the run goes on as after any other failure."],
};

function Answer({ run, task, prompt, params, answer }) {
  const [verb, effect] = ANSWERS[answer];
  const approves = answer === "approve";
  const act = (send, fields) =>
    send(path("runs", run.run, answer), {
      task,
      note: fields.get("note"),
      ...(approves && { params: givenParams(fields, params) }),
    });
  return html`
    <${Dialog} title="${verb} ${task}?" verb="${verb} task" act=${act}
      isDangerous=${!approves}>
      <p><${RunName} run=${run} /></p>
      <blockquote>${prompt}</blockquote>
      <p>${effect}</p>
      ${approves && html`<${ParamFields} params=${params} />`}
      <${Field} label="Note" hint="Recorded with your name."><input name="note" /><//>
    <//>`;
}

export function Approval({ task, item_text: item, prompt, params, seconds_left: left }) {
  const run = useRun();
  const button = (answer, style) => html`
    <${Action} class=${style}
      opens=${html`<${Answer} ...${{ run, task, prompt, params, answer }} />`}>
      ${ANSWERS[answer][0]}
    <//>`;
  return html`
    <div class="notice cancelled approval" role="group" aria-label="Approval of ${task}">
      <span>
        <${TaskLink} task=${task} item_text=${item} /> asks: <b>${prompt}</b>
        ${left != null && html` <time>(${duration(Math.max(1, Math.round(left)))} left)</time>`}
      </span>
      ${mayOn(run, "approve") && html`
        <div class="buttons">${button("reject")}${button("approve", "primary")}</div>`}
    </div>`;
}
