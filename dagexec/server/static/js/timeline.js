// Attempts over time, by worker, with the critical path marked. Dragging over it zooms in.

import { get, runPath } from "./api.js";
import { html, show } from "./dom.js";
import { count, duration, plural } from "./format.js";
import { live } from "./live.js";
import { panelLink } from "./place.js";
import { empty, table, taskLink } from "./widgets.js";

const STEPS = { Task: (it) => taskLink(it.task), Took: (it) => duration(it.seconds) };
const CLOCK_STEPS = [15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400];
const NAMED_SHARE = 0.06;

const percent = (share) => `${(100 * share).toFixed(3)}%`;

/** Round times, about eight of them, and a label for each. */
function ticks({ since, until }) {
  const rough = (until - since) / 8;
  const power = 10 ** Math.floor(Math.log10(rough));
  const decimal = [1, 2, 5, 10].map((it) => it * power).find((it) => it >= rough);
  const step = (decimal > 10 && CLOCK_STEPS.find((it) => it >= rough)) || decimal;
  const digits = Math.max(0, -Math.floor(Math.log10(step)));
  const found = [];
  for (let at = Math.ceil(since / step); at * step < until - rough / 2; at++) {
    const time = at * step;
    found.push([time, step > 10 && time ? duration(time) : `${time.toFixed(digits)} s`]);
  }
  return found;
}

function chart(report) {
  const share = (seconds) => seconds / (report.until - report.since);
  const left = (time) => percent(share(time - report.since));

  function bar({ start, end, status, task, attempts, critical }) {
    const attributes = {
      class: `bar ${status}${critical ? " critical" : ""}`,
      href: task && panelLink({ task }),
      draggable: "false",
      title: `${task ?? plural(attempts, "attempt")}: ${status}, ${duration(end - start)}`,
      style: { left: left(start), width: percent(share(end - start)) },
    };
    return html(
      "a",
      attributes,
      share(end - start) > NAMED_SHARE && task?.split(/[./](?=.{4})/).pop(),
    );
  }

  const line = (name, ...track) =>
    html(
      "div",
      { class: "line" },
      html("span", { title: name }, name),
      html("div", { class: "track" }, track),
    );
  const tick = ([time, text]) => html("i", { style: { left: left(time) } }, text);
  const row = (bars) => html("div", { class: "row" }, bars.map(bar));
  return [
    line("", html("div", { class: "axis" }, ticks(report).map(tick))),
    report.workers.map((worker) => line(worker.name, worker.rows.map(row))),
  ];
}

function criticalPath({ critical_path: path, seconds }) {
  const about = `${plural(path.length, "task")}, ${duration(path.seconds)} of the run's ${duration(seconds)}`;
  return [
    html("h3", {}, "Critical path", html("span", { class: "quiet" }, about)),
    table(STEPS, path.tasks, ""),
    path.length > path.tasks.length && empty(`and ${count(path.length - path.tasks.length)} more`),
  ];
}

/** Calls `onChoose` with the shares of the track's width at which a drag began and ended. */
function brush(signal, area, onChoose) {
  const band = html("div", { class: "band", hidden: true });
  let from = null;
  const span = (event) => [from, event.clientX].sort((a, b) => a - b);
  area.addEventListener("pointerdown", (event) => {
    from = event.target.closest(".track") ? event.clientX : null;
  });
  area.addEventListener("pointermove", (event) => {
    if (from === null) return;
    const [low, high] = span(event);
    band.hidden = high - low < 6;
    band.style.left = `${low - area.getBoundingClientRect().left}px`;
    band.style.width = `${high - low}px`;
  });
  function release(event) {
    if (!band.hidden) {
      const { left, width } = area.querySelector(".track").getBoundingClientRect();
      onChoose(span(event).map((x) => Math.min(1, Math.max(0, (x - left) / width))));
    }
    [from, band.hidden] = [null, true];
  }
  addEventListener("pointerup", release, { signal });
  area.append(band);
}

export function timelineView(signal, run) {
  const lines = html("div");
  const area = html("div", { class: "chart" }, lines);
  const path = html("div", { class: "path" });
  const reset = html("button", { hidden: true, onclick: () => look({}) }, "Whole run");
  let range = {};
  let shown;

  function look(at) {
    range = at;
    reset.hidden = at.since === undefined;
    refresh();
  }

  const refresh = live(
    signal,
    () => get(runPath(run, "timeline"), range),
    (report) => {
      shown = report;
      const hasBars = report.workers.length > 0 && report.until > report.since;
      show(lines, hasBars ? chart(report) : empty("No task has started."));
      show(path, hasBars && criticalPath(report));
    },
  );
  brush(signal, area, (shares) => {
    const [since, until] = shares.map((it) => shown.since + it * (shown.until - shown.since));
    if (until - since > 1e-4) look({ since, until });
  });
  const hint = html("span", { class: "quiet" }, "A row for each slot in use. Drag to zoom in.");
  const key = html("span", { class: "key critical" }, "critical path");
  const tools = html("div", { class: "tools" }, key, hint, reset);
  return html("div", { class: "column" }, tools, html("div", { class: "scrolls" }, area, path));
}
