// Numbers and times, as people read them.

export const count = (number) => number.toLocaleString("en");

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);

export const words = (status) => status.replace("_", " ");

export function duration(seconds) {
  if (seconds < 0.001) return "<1 ms";
  if (seconds < 0.9995) return `${Number((seconds * 1000).toPrecision(3))} ms`;
  if (seconds < 59.95) return `${Number(seconds.toPrecision(3))} s`;
  const whole = Math.round(seconds);
  const minutes = Math.floor(whole / 60);
  const hours = Math.floor(minutes / 60);
  if (!hours) return `${minutes}m ${whole % 60}s`;
  return hours < 48 ? `${hours}h ${minutes % 60}m` : `${Math.floor(hours / 24)}d ${hours % 24}h`;
}

/** How long a run, a task or an attempt took, or has taken so far. */
export function took({ started, finished, status }) {
  if (!started || (!finished && status !== "running")) return "";
  return duration(((finished ? Date.parse(finished) : Date.now()) - Date.parse(started)) / 1000);
}

export function moment(time) {
  const style = { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" };
  return time ? new Date(time).toLocaleString(undefined, style) : "";
}

/** Output, less the codes that would colour a terminal. */
export const plain = (text) => text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "").replace(/\r\n?/g, "\n");
