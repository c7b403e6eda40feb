// Lists the recent requests that match the search, and shows the time line of the one that is chosen.

import { byId, fill, hasSelection, html } from "./dom.js";
import { timeline } from "./timeline.js";
import { clock, count, dollars, latency, listed } from "./words.js";

const AROUND_MS = 3 * 60 * 1000;
const DAY_MS = 24 * 3600 * 1000;
const FIRST_ROWS = 20;
const MORE_ROWS = 100;
/** The most that the gateway lists. */
const MOST_ROWS = 1000;

const list = byId("requests");
let shown = { requests: [], query: null };
let limit = FIRST_ROWS;

/** The search form, as the query of `/_evenkeel/requests`. */
export function query() {
  const { show, around, request, client, model } = Object.fromEntries(new FormData(byId("search")));
  // An id names its request, so a filter that was left set must not hide it.
  if (request.trim()) return new URLSearchParams({ limit, id: request.trim() }).toString();
  const pairs = { limit, client: client.trim(), model: model.trim() };
  // Someone who gives a time is looking for what stood out then.
  if (show === "slowest" || around) pairs.sort = "slowest";
  if (show === "failed" || show === "rescued") pairs.only = show;
  if (around) {
    const today = new Date().setHours(...around.split(":").slice(0, 2).map(Number), 30, 0);
    const at = today - AROUND_MS > Date.now() ? today - DAY_MS : today;
    [pairs.since, pairs.until] = [at - AROUND_MS, at + AROUND_MS].map((time) => new Date(time).toISOString());
  }
  return new URLSearchParams(Object.entries(pairs).filter(([, value]) => value)).toString();
}

export function askForFewRows() {
  limit = FIRST_ROWS;
}

export function askForMoreRows() {
  limit = Math.min(MOST_ROWS, limit + Math.max(MORE_ROWS, limit));
}

export function draw(requests, asked, status) {
  if (asked === shown.query && holdsStill()) return;
  shown = { requests, query: asked };
  const search = new URLSearchParams(asked);
  const note = requests.length === 0 ? whyNone(search, status) : requests.length === MOST_ROWS && `These are the first ${count(MOST_ROWS)}. Narrow the search to see others.`;
  fill(list, ...requests.map(row), note && html("li.empty.quiet", note));
  byId("more").hidden = requests.length < limit || limit === MOST_ROWS;
  byId("clear").hidden = search.size === 1;
  sayIfStill();
}

function whyNone(search, { uptime_seconds: uptime, fleet }) {
  const names = { id: "id", since: "time", only: "outcome", client: "client", model: "model" };
  const filters = Object.keys(names).filter((key) => search.has(key)).map((key) => names[key]);
  if (filters.length === 0) return "No request has ended yet.";
  if (Date.parse(search.get("until")) < Date.now() - uptime * 1000) {
    return `That time is before this gateway started, at ${clock(-uptime)}. The access log has older requests.`;
  }
  const elsewhere = fleet?.members > 1 ? " Each gateway of the fleet lists only its own." : "";
  return `No recent request matches that ${listed(filters)}. One that is still running is listed when it ends.${elsewhere}`;
}

/** Says why there is no list. `askForKey` is given if a key would open it. */
export function refuse(problem, askForKey) {
  if (shown.problem === problem) return;
  shown = { requests: [], query: null, problem };
  byId("more").hidden = true;
  const button = askForKey && html("button.link", "Enter a key");
  if (button) button.addEventListener("click", askForKey);
  fill(list, html("li.empty.quiet", html("span", `${problem} `, button)));
}

export function forget() {
  shown = { requests: [], query: null };
  list.replaceChildren();
  sayIfStill();
  byId("timeline").hidden = true;
}

/** A row must not change while it is about to be clicked, opened with a key, or copied. */
function holdsStill() {
  const isPointedAt = matchMedia("(hover: hover)").matches && list.matches(":hover");
  return shown.requests.length > 0 && (isPointedAt || list.matches(":focus-within") || hasSelection(list));
}

function sayIfStill() {
  byId("still").hidden = !holdsStill();
}

function row(request) {
  const { time, client, model, error, rescued, seconds, cost } = request;
  const [tone, outcome] = error ? ["bad", error === "cancelled" ? "gave up" : error] : rescued ? ["rescued", "rescued"] : ["good", "answered"];
  return html(
    "li",
    html(
      "button",
      html("span.when", new Date(time).toLocaleTimeString()),
      html("span.who", client && html("b", client), html("code.quiet", model ?? "no model")),
      html("span.outcome", html(`span.pill.${tone}`, outcome.replaceAll("_", " "))),
      html("span.took", latency(seconds)),
      html("span.cost.quiet", cost === null ? "no price" : dollars(cost)),
    ),
  );
}

list.addEventListener("click", (event) => {
  const request = shown.requests[[...list.children].indexOf(event.target.closest("li"))];
  if (!request) return;
  const close = html("button.link", "Close");
  close.addEventListener("click", () => (byId("timeline").hidden = true));
  byId("timeline").replaceChildren(close, ...timeline(request));
  byId("timeline").hidden = false;
  byId("timeline").scrollIntoView({ block: "nearest" });
});
["pointerenter", "pointerleave", "focusin", "focusout"].forEach((type) => list.addEventListener(type, () => setTimeout(sayIfStill)));
document.addEventListener("selectionchange", sayIfStill);
