// Calls to the HTTP API, and the token that they carry.

const KEY = "dagexec-token";

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasToken = () => localStorage.getItem(KEY) !== null;

/** Keep a token, if the server knows it. */
export async function signIn(token) {
  if (!/^[!-~]+$/.test(token)) throw new Refusal(401, "That is not a token.");
  await call("me", {}, token);
  localStorage.setItem(KEY, token);
}

export function signOut() {
  localStorage.removeItem(KEY);
  location.reload();
}

export function query(values) {
  const given = Object.entries(values).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export const get = (path, values = {}) => call(path + query(values));

export const post = (path, body) => call(path, { method: "POST", body: JSON.stringify(body) });

export const runPath = (run, rest) => `runs/${encodeURIComponent(run)}/${rest}`;

async function call(path, options = {}, token = localStorage.getItem(KEY)) {
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  const reply = await fetch(`api/${path}`, { ...options, headers }).catch(() => {
    throw new Refusal(0, "The server does not answer.");
  });
  if (reply.ok) return reply.json();
  const body = await reply.json().catch(() => ({}));
  throw new Refusal(reply.status, body.error ?? `The server answered ${reply.status}.`);
}
