// A drawing that can be dragged and zoomed.

import { html } from "./dom.js";

const SMALLEST_LEGIBLE = 0.78;

export function viewport(signal, drawing) {
  const pane = html("div", { class: "pane", onpointermove: drag });
  let size;
  let scale = 1;
  let isChosen = false;

  const room = () => ({ width: pane.offsetWidth - 16, height: pane.offsetHeight - 16 });
  const whole = () => Math.min(1.15, room().width / size.width, room().height / size.height);

  function drag(event) {
    if (event.buttons === 1) pane.scrollBy(-event.movementX, -event.movementY);
  }

  function resize(to) {
    scale = to;
    drawing.setAttribute("width", size.width * scale);
    drawing.setAttribute("height", size.height * scale);
  }

  /** Keeps the middle of the pane on the same part of the drawing. */
  function zoom(to) {
    const x = (pane.scrollLeft + pane.clientWidth / 2) / pane.scrollWidth;
    const y = (pane.scrollTop + pane.clientHeight / 2) / pane.scrollHeight;
    isChosen = true;
    resize(Math.min(3, Math.max(0.05, to)));
    pane.scrollTo(
      x * pane.scrollWidth - pane.clientWidth / 2,
      y * pane.scrollHeight - pane.clientHeight / 2,
    );
  }

  function suit() {
    if (!size || isChosen) return;
    const wide = Math.max(SMALLEST_LEGIBLE, Math.min(1, room().width / size.width));
    resize(whole() >= SMALLEST_LEGIBLE ? whole() : wide);
  }

  const observer = new ResizeObserver(suit);
  observer.observe(pane);
  signal.addEventListener("abort", () => observer.disconnect());
  const button = (text, label, to) =>
    html("button", { "aria-label": label, onclick: () => size && zoom(to()) }, text);
  const controls = html(
    "div",
    { class: "buttons zoom" },
    button("−", "Zoom out", () => scale / 1.25),
    button("+", "Zoom in", () => scale * 1.25),
    button("Fit", "Fit", whole),
  );
  pane.append(drawing);
  return {
    element: html("div", { class: "viewport" }, pane, controls),
    room,
    /** Show a drawing of a given size: whole, if it can be read so, or else around a point. */
    hold(given, { x, y }) {
      size = given;
      drawing.setAttribute("viewBox", `0 0 ${size.width} ${size.height}`);
      suit();
      pane.scrollTo(x * scale - pane.clientWidth / 2, y * scale - pane.clientHeight / 2);
    },
  };
}
