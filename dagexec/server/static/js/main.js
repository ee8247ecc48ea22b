// Signs in, and shows the page that the address names.

import { get, hasToken, signIn, signOut } from "./api.js";
import { html, show } from "./dom.js";
import { fleetPage } from "./fleet.js";
import { live, slot } from "./live.js";
import { place } from "./place.js";
import { runPage } from "./run.js";
import { runsPage } from "./runs.js";
import { signInPage } from "./sign-in.js";

const forever = new AbortController().signal;
const fillPage = slot(forever, document.getElementById("page"));

/** Take the token from a link that the server printed, and keep it out of the browser's history. */
async function acceptLink() {
  const [, token] = location.hash.match(/^#token=(.+)/) ?? [];
  if (!token) return false;
  history.replaceState(null, "", "#/");
  return signIn(token).then(
    () => true,
    () => false,
  );
}

function route(me) {
  const { page, run } = place();
  const pages = { runs: "Runs", fleet: me.fleet ? "Fleet" : "Locks" };
  const link = ([name, text]) =>
    html("a", { href: `#/${name}`, "aria-current": name === page && "page" }, text);
  show(document.getElementById("nav"), Object.entries(pages).map(link));
  fillPage(`${page}/${run}`, (signal) => {
    document.title = "dagexec";
    if (page === "fleet") return fleetPage(signal, me);
    return run ? runPage(signal, run, me) : runsPage(signal);
  });
}

function start(me) {
  const leave = html("button", { class: "plain", onclick: signOut }, "Sign out");
  document.getElementById("who").append(`${me.user} · ${me.role}`, leave);
  addEventListener("hashchange", () => route(me));
  route(me);
}

await acceptLink();
addEventListener("hashchange", async () => (await acceptLink()) && location.reload());
if (hasToken()) {
  const starting = new AbortController();
  live(
    starting.signal,
    () => get("me"),
    (me) => {
      starting.abort();
      start(me);
    },
  );
} else {
  fillPage("sign-in", signInPage);
}
