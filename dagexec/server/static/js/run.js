// One run: its heading, one of its views, and a side panel for a task or a group of them.

import { actions } from "./actions.js";
import { get, runPath } from "./api.js";
import { html, show } from "./dom.js";
import { count, moment, took } from "./format.js";
import { graphView } from "./graph.js";
import { live, slot } from "./live.js";
import { logView } from "./logs.js";
import { panelLink, place, runLink } from "./place.js";
import { taskList } from "./task-list.js";
import { taskPanel } from "./task.js";
import { timelineView } from "./timeline.js";
import { badge, meter, tally } from "./widgets.js";

const VIEWS = {
  graph: ["Graph", graphView],
  timeline: ["Timeline", timelineView],
  tasks: ["Tasks", (signal, run) => taskList(signal, run, { status: place().status })],
  logs: ["Logs", logView],
};

function heading(run) {
  const params = Object.entries(run.params).map(([name, value]) => {
    return html("code", {}, `${name}=${typeof value === "string" ? value : JSON.stringify(value)}`);
  });
  const about = [html("code", {}, run.run), run.user, run.mode, moment(run.started), took(run)];
  return [
    html("h1", {}, run.name, badge(run.status), run.stopping && badge("cancelled", "stopping")),
    html(
      "p",
      { class: "about" },
      [...about, ...params].map((it) => it && html("span", {}, it)),
    ),
  ];
}

function progress(run) {
  const link = ([status, size]) => {
    const href = runLink(run.run, { view: "tasks", status });
    return html("a", { class: `key ${status}`, href }, `${count(size)} ${status}`);
  };
  const note = run.status === "interrupted" ? "Nothing coordinates this run now." : run.reason;
  return [
    meter(run.counts),
    html("div", { class: "keys" }, tally(run.counts).map(link)),
    note && html("p", { class: "notice cancelled" }, note),
  ];
}

function panel(signal, run, { task, group, owner, label }) {
  if (!task && !group && !owner) return null;
  const title = task ?? (owner ? `Members of ${owner}` : (label ?? "Group"));
  const close = html("a", { class: "close", href: panelLink(), "aria-label": "Close" }, "×");
  return [
    html("div", { class: "tools" }, html("h2", {}, title), close),
    task ? taskPanel(signal, run, task) : taskList(signal, run, { group, owner, isNarrow: true }),
  ];
}

export function runPage(signal, run, me) {
  const title = html("div", { class: "title" });
  const standing = html("div", { class: "standing" });
  const tabs = html("nav", { class: "tabs" });
  const body = html("div", { class: "view" });
  const side = html("aside", { class: "card" });
  const buttons = actions(run, me, () => refresh());
  const refresh = live(
    signal,
    () => get(runPath(run, "summary")),
    (summary) => {
      document.title = `${summary.name} · ${summary.status} · dagexec`;
      show(title, heading(summary));
      show(standing, progress(summary));
      buttons.update(summary);
    },
  );

  const fillBody = slot(signal, body);
  const fillSide = slot(signal, side);
  function follow() {
    if (signal.aborted) return;
    const here = place();
    const view = Object.hasOwn(VIEWS, here.view) ? here.view : "graph";
    const tab = ([name, [text]]) => {
      const href = panelLink({ view: name, status: null, task: here.task });
      return html("a", { href, "aria-current": name === view && "page" }, text);
    };
    show(tabs, Object.entries(VIEWS).map(tab));
    fillSide(JSON.stringify([here.task, here.group, here.owner]), (it) => panel(it, run, here));
    side.querySelector(".close")?.setAttribute("href", panelLink());
    fillBody(`${view}/${here.status}`, (it) => VIEWS[view][1](it, run));
  }
  addEventListener("hashchange", follow, { signal });
  follow();

  return html(
    "div",
    { class: "run" },
    html("header", {}, title, buttons.element),
    standing,
    html("div", { class: "split" }, html("section", { class: "card" }, tabs, body), side),
  );
}
