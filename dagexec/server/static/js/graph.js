// A run's graph, coloured by status. Its boxes never change, so they are laid out only once.

import { get, runPath } from "./api.js";
import { html, show, svg } from "./dom.js";
import { count, plural, sum } from "./format.js";
import { HEIGHT, PADDING, arrange } from "./layout.js";
import { live } from "./live.js";
import { panelLink, place } from "./place.js";
import { viewport } from "./viewport.js";
import { empty, tally } from "./widgets.js";

function caption({ counts, status }) {
  const total = sum(Object.values(counts));
  if (!total) return status;
  if (counts.failed) return `${count(counts.failed)} of ${count(total)} failed`;
  const [[first, size]] = tally(counts);
  if (size === total) return `${count(total)} ${first}`;
  const left = (counts.pending ?? 0) + (counts.running ?? 0);
  if (left) return `${count(total - left)} of ${count(total)} ended`;
  const rest = counts.cancelled ? "cancelled" : "skipped";
  return `${count(counts[rest])} of ${count(total)} ${rest}`;
}

/** A bar along the bottom of a box, in which even one task of thousands can be seen. */
function shares(counts, width) {
  const parts = tally(counts);
  const spare = width - 3 * parts.length;
  const total = sum(Object.values(counts));
  let x = PADDING;
  return parts.map(([status, size]) => {
    const part = 3 + (spare * size) / total;
    x += part;
    return svg("rect", {
      class: `share ${status}`,
      x: x - part,
      y: HEIGHT - 9,
      width: part,
      height: 4,
    });
  });
}

function box(group, { x, y, width, text }, here) {
  const { task, label, counts } = group;
  const total = sum(Object.values(counts));
  const isChosen = task ? [here.task, here.owner].includes(task) : here.group === `${group.group}`;
  const outline = { width, height: HEIGHT, rx: 7 };
  const lift = total ? 0 : 3;
  return svg(
    "a",
    {
      class: `box ${group.status}${isChosen ? " chosen" : ""}`,
      href: panelLink(task ? { task } : { group: group.group, label }),
      transform: `translate(${x - width / 2} ${y - HEIGHT / 2})`,
    },
    svg("title", {}, total ? `${label}: ${plural(total, "task")}` : label),
    total > 0 && svg("rect", { class: "outline", ...outline, x: 4, y: 4 }),
    svg("rect", { class: "outline", ...outline }),
    svg("text", { class: "name", x: PADDING, y: 18 + lift }, text),
    svg("text", { class: "caption", x: PADDING, y: 33 + lift }, caption(group)),
    shares(counts, width - 2 * PADDING),
  );
}

function arrowhead() {
  const size = { markerWidth: 7, markerHeight: 7, markerUnits: "userSpaceOnUse" };
  const marker = { id: "arrow", viewBox: "0 0 8 8", refX: 7, refY: 4, orient: "auto", ...size };
  return svg("marker", marker, svg("path", { d: "M0 0 8 4 0 8z" }));
}

export function graphView(signal, run) {
  const canvas = svg("svg", { class: "graph", "aria-label": "Task graph" });
  const port = viewport(signal, canvas);
  const element = html("div", { class: "column" }, port.element);
  let layout;
  let groups = [];

  function paint() {
    if (!layout) return;
    const here = place();
    const edges = layout.edges.map((d) => svg("path", { class: "edge", d }));
    show(
      canvas,
      arrowhead(),
      edges,
      groups.map((it) => box(it, layout.boxes[it.group], here)),
    );
  }

  function draw(report) {
    groups = report.groups;
    if (!groups.length) return show(element, empty("This run has no tasks."));
    if (!layout) {
      layout = arrange(report, port.room());
      const first = (status) => groups.find((it) => it.status === status);
      port.hold(layout, layout.boxes[(first("failed") ?? first("running") ?? groups[0]).group]);
    }
    paint();
  }

  live(signal, () => get(runPath(run, "graph")), draw);
  addEventListener("hashchange", paint, { signal });
  return element;
}
