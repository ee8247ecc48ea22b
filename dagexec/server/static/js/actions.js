// Cancelling and retrying a run. Each asks first.

import { post, runPath } from "./api.js";
import { html } from "./dom.js";

/** A dialog that stays open, showing the reason, if the server refuses. */
function ask(verb, text, fields, act) {
  const error = html("p", { class: "error", role: "alert" });
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await act();
      dialog.close();
    } catch (refusal) {
      error.textContent = refusal.message;
    }
  }
  const buttons = html(
    "div",
    { class: "buttons" },
    html("button", { type: "button", onclick: () => dialog.close() }, "Back"),
    html("button", { class: "primary" }, verb),
  );
  const form = html(
    "form",
    { onsubmit },
    html("h2", {}, verb),
    html("p", {}, text),
    fields,
    error,
    buttons,
  );
  const dialog = html("dialog", { class: "card", onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}

function cancel(run, done) {
  const force = html("input", { type: "checkbox" });
  ask(
    "Cancel run",
    "Running tasks are told to stop, and no others start except cleanups. Nothing is undone.",
    html("label", {}, force, "Stop the cleanups too"),
    () => post(runPath(run, "cancel"), { force: force.checked }).then(done),
  );
}

function retry(run, done) {
  const from = html("input", { type: "text", placeholder: "A task's id" });
  const keep = html("input", { type: "checkbox" });
  const body = () => ({ start_from: from.value ? [from.value] : [], keep: keep.checked });
  ask(
    "Retry run",
    "Every task that did not succeed runs again, with all its descendants.",
    [
      html("label", { class: "stacked" }, "Also redo from (--from)", from),
      html("label", {}, keep, "Trust earlier tasks although a cleanup has run (--keep)"),
    ],
    () => post(runPath(run, "retry"), body()).then(done),
  );
}

export function actions(run, me, done) {
  const stop = html("button", { hidden: true, onclick: () => cancel(run, done) }, "Cancel");
  const again = html("button", { hidden: true, onclick: () => retry(run, done) }, "Retry");
  return {
    element: html("div", { class: "buttons" }, stop, again),
    update({ may_act: mayAct, finished, status }) {
      const isAbandoned = status === "interrupted" && !me.fleet;
      stop.hidden = !mayAct || Boolean(finished) || isAbandoned;
      again.hidden = !mayAct || !finished || !me.fleet;
    },
  };
}
