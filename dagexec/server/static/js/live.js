// Keeping a part of the page up to date.

import { signOut } from "./api.js";

const troubles = new Map();

function note(source, message) {
  if (message) troubles.set(source, message);
  else troubles.delete(source);
  const banner = document.getElementById("trouble");
  banner.textContent = [...new Set(troubles.values())].join(" ");
  banner.hidden = !troubles.size;
}

/**
 * Call `load`, hand its result to `draw`, and do so again after a pause until `signal` aborts.
 * `draw` may return the milliseconds to pause. Returns a function that refreshes at once.
 */
export function live(signal, load, draw) {
  let timer;
  let latest = 0;

  async function refresh() {
    clearTimeout(timer);
    if (signal.aborted) return;
    const turn = ++latest;
    const began = performance.now();
    const isCurrent = () => turn === latest && !signal.aborted;
    let pause;
    try {
      const result = await load();
      if (!isCurrent()) return;
      pause = draw(result);
      note(refresh, null);
    } catch (error) {
      if (!isCurrent()) return;
      if (error.status === 401) signOut();
      note(refresh, error.message);
    }
    // A busy server is asked less often.
    timer = setTimeout(whenSeen, pause ?? Math.min(5000, 1000 + 3 * (performance.now() - began)));
  }

  function whenSeen() {
    if (document.hidden) timer = setTimeout(whenSeen, 500);
    else refresh();
  }

  signal.addEventListener("abort", () => note(refresh, null));
  refresh();
  return refresh;
}

/** A place whose content is built again, and its refreshing stopped, when its key changes. */
export function slot(signal, element) {
  let shownKey;
  let current = new AbortController();
  signal.addEventListener("abort", () => current.abort());
  return (key, build) => {
    if (key === shownKey) return;
    shownKey = key;
    current.abort();
    current = new AbortController();
    element.replaceChildren(...[build(current.signal) ?? []].flat());
  };
}
