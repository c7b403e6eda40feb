// Fetches the status again and again, and asks for a key when the gateway does.

import { charts } from "./charts.js";
import { byId, fill, hasSelection, html } from "./dom.js";
import { headline } from "./headline.js";
import * as requests from "./requests.js";
import * as sections from "./sections.js";
import * as usage from "./usage.js";
import { clock, span } from "./words.js";

const EVERY_MS = 2000;
/** The ledger is on a disk or in Redis, so it is read less often. */
const USAGE_EVERY_MS = 30000;
const TIMEOUT_MS = 10000;
const KEY = "evenkeel-key";

const main = document.querySelector("main");
let latest = null;
let timer;
/** Counts the polls, so that a slow one cannot undo a later one. */
let polls = 0;
let usageDue = 0;

function draw() {
  const { status, isStale } = latest;
  const { tone, title, detail, others } = headline(status);
  const fleet = status.fleet && (status.fleet.connected ? `fleet of ${status.fleet.members}` : "cut off from its fleet");
  const period = byId("period").querySelector(":checked").value;
  const areCurrent = [
    fill(byId("about"), [status.version, `up ${span(status.uptime_seconds)}`, fleet].filter(Boolean).join(" · ")),
    fill(
      byId("verdict"),
      html(`h1.${tone}`, isStale ? `Last seen: ${title}` : title),
      html("p.quiet", detail),
      ...others.map((other) => html(`p.other.${other.tone}`, `Also: ${other.title}.`)),
    ),
    fill(byId("totals"), ...sections.totals(status[period], status.spend_limit)),
    fill(byId("deployments"), ...sections.deployments(status, isStale)),
    fill(byId("clients"), ...sections.clients(status.clients)),
    // Failures change places, so the whole list holds still while one is being copied.
    !hasSelection(byId("failures")) && fill(byId("failures"), ...sections.failures(status.failures)),
  ];
  byId("spenders").hidden = Object.keys(status.clients).length === 0;
  byId("by-client").hidden = Object.keys(status.clients).length < 2;
  charts.forEach((chart) => chart.draw(status.history));
  if (isStale) return;
  document.title = `${title} · evenkeel`;
  byId("held").hidden = areCurrent.every(Boolean);
}

function show(state, tone, problem = "") {
  fill(byId("live"), state);
  byId("live").className = `pill ${tone}`;
  fill(byId("problem"), problem);
  byId("problem").hidden = !problem;
  byId("held").hidden = true;
  if (state !== "Live") document.title = `${state} · evenkeel`;
  main.classList.toggle("stale", Boolean(problem));
  main.hidden = !latest;
  byId("unlock").hidden = state !== "Locked";
  byId("forget").hidden = !sessionStorage.getItem(KEY);
}

function lock(wasRefused) {
  sessionStorage.removeItem(KEY);
  latest = null;
  requests.forget();
  usage.forget();
  usageDue = 0;
  show("Locked", "idle");
  byId("refused").hidden = !wasRefused;
  byId("key").focus();
}

async function ask(path, key) {
  try {
    const headers = key ? { "x-evenkeel-key": key } : {};
    const reply = await fetch(path, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
    const body = await reply.json();
    if (reply.ok) return { body };
    return { needsKey: reply.status === 401, problem: `The gateway says: ${body.error.message}.` };
  } catch {
    return { problem: "The gateway does not answer." };
  }
}

async function poll() {
  clearTimeout(timer);
  const [number, key] = [++polls, sessionStorage.getItem(KEY)];
  const { body: status, needsKey, problem } = await ask("status?history", key);
  if (number !== polls) return;
  if (needsKey) return lock(Boolean(key));
  timer = setTimeout(pollIfWatched, EVERY_MS);
  if (problem) {
    if (latest) latest.isStale = true;
    show("Offline", "bad", latest ? `${problem} These figures are from ${latest.time}.` : problem);
  } else {
    latest = { status, time: clock(0) };
    show("Live", "good");
    findRequests();
    if (!status.records_usage) usage.forget();
    else if (Date.now() >= usageDue) findUsage();
  }
  if (latest) draw();
}

async function findRequests() {
  const query = requests.query();
  const { body, needsKey, problem } = await ask(`requests?${query}`, sessionStorage.getItem(KEY));
  if (!latest || query !== requests.query()) return;
  if (body) requests.draw(body.requests, query, latest.status);
  else requests.refuse(problem, needsKey && (() => lock(false)));
}

async function findUsage() {
  usageDue = Date.now() + USAGE_EVERY_MS;
  const [query, key] = [usage.query(), sessionStorage.getItem(KEY)];
  const { body, problem } = await ask(`usage?${query}`, key);
  if (!latest || query !== usage.query() || key !== sessionStorage.getItem(KEY)) return;
  if (body) usage.draw(body);
  else usage.say(problem);
}

function searchAgain() {
  requests.askForFewRows();
  findRequests();
}

function pollIfWatched() {
  if (!document.hidden && byId("unlock").hidden) poll();
}

byId("charts").append(...charts.map((chart) => chart.node));
byId("period").addEventListener("change", draw);
byId("search").addEventListener("input", searchAgain);
// The event comes before the form is emptied.
byId("search").addEventListener("reset", () => setTimeout(searchAgain));
byId("more").addEventListener("click", () => {
  requests.askForMoreRows();
  findRequests();
});
byId("usage-of").addEventListener("input", findUsage);
byId("search").addEventListener("submit", (event) => event.preventDefault());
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
