// Fetches the status again and again, and asks for a key when the gateway does.

import { charts } from "./charts.js";
import { byId, hasSelection, html } from "./dom.js";
import * as sections from "./sections.js";
import { clock, span } from "./words.js";

const EVERY_MS = 2000;
const TIMEOUT_MS = 10000;
const KEY = "evenkeel-key";

const main = document.querySelector("main");
let latest = null;
let timer;
/** Counts the polls, so that a slow one cannot undo a later one. */
let polls = 0;

function draw() {
  const { status } = latest;
  const { tone, title, detail } = sections.verdict(status);
  document.title = `${title} · evenkeel`;
  const fleet = status.fleet && (status.fleet.connected ? `fleet of ${status.fleet.members}` : "cut off from its fleet");
  byId("about").textContent = [status.version, `up ${span(status.uptime_seconds)}`, fleet].filter(Boolean).join(" · ");
  const period = byId("period").querySelector(":checked").value;
  byId("verdict").replaceChildren(html(`h1.${tone}`, title), html("p.quiet", detail));
  byId("totals").replaceChildren(...sections.totals(status[period], status.spend_limit));
  byId("deployments").replaceChildren(...sections.deployments(status));
  // A failure holds still while it is being copied.
  if (!hasSelection(byId("failures"))) byId("failures").replaceChildren(...sections.failures(status.failures));
  charts.forEach((chart) => chart.draw(status.history));
}

function show(state, tone, problem = "") {
  Object.assign(byId("live"), { textContent: state, className: `pill ${tone}` });
  Object.assign(byId("problem"), { textContent: problem, hidden: !problem });
  if (state !== "Live") document.title = `${state} · evenkeel`;
  main.classList.toggle("stale", Boolean(problem));
  main.hidden = !latest;
  byId("unlock").hidden = state !== "Locked";
  byId("forget").hidden = !sessionStorage.getItem(KEY);
}

function lock(wasRefused) {
  sessionStorage.removeItem(KEY);
  latest = null;
  show("Locked", "idle");
  byId("refused").hidden = !wasRefused;
  byId("key").focus();
}

async function ask(key) {
  try {
    const headers = key ? { "x-evenkeel-key": key } : {};
    const reply = await fetch("status?history", { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
    const body = await reply.json();
    if (reply.ok) return { status: body };
    return { needsKey: reply.status === 401, problem: `The gateway says: ${body.error.message}.` };
  } catch {
    return { problem: "The gateway does not answer." };
  }
}

async function poll() {
  clearTimeout(timer);
  const [number, key] = [++polls, sessionStorage.getItem(KEY)];
  const { status, needsKey, problem } = await ask(key);
  if (number !== polls) return;
  if (needsKey) return lock(Boolean(key));
  timer = setTimeout(pollIfWatched, EVERY_MS);
  if (problem) return show("Offline", "bad", latest ? `${problem} These figures are from ${latest.time}.` : problem);
  latest = { status, time: clock(0) };
  show("Live", "good");
  draw();
}

function pollIfWatched() {
  if (!document.hidden && byId("unlock").hidden) poll();
}

byId("charts").append(...charts.map((chart) => chart.node));
byId("period").addEventListener("change", draw);
byId("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem(KEY, byId("key").value.trim());
  event.target.reset();
  poll();
});
byId("forget").addEventListener("click", () => {
  sessionStorage.removeItem(KEY);
  location.reload();
});
document.addEventListener("visibilitychange", pollIfWatched);
poll();
