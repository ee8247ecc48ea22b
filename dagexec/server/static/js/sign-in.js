// Asks for a token.

import { signIn } from "./api.js";
import { html } from "./dom.js";

export function signInPage() {
  const token = html("input", { type: "password", "aria-label": "Token", autofocus: true });
  const error = html("p", { class: "error", role: "alert" });

  async function onsubmit(event) {
    event.preventDefault();
    try {
      await signIn(token.value.trim());
      location.reload();
    } catch (refusal) {
      error.textContent =
        refusal.status === 401 ? "This server does not know that token." : refusal.message;
    }
  }

  return html(
    "form",
    { class: "card sign-in", onsubmit },
    html("h1", {}, "Sign in"),
    html("p", { class: "quiet" }, "Enter your token, or open the link that the server printed."),
    token,
    html("button", { class: "primary" }, "Sign in"),
    error,
  );
}
