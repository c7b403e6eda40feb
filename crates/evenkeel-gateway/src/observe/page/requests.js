// Lists the recent requests that match the search, and shows the time line of the one that is chosen.

import { byId, fill, hasSelection, html } from "./dom.js";
import { timeline } from "./timeline.js";
import { dollars, latency } from "./words.js";

const AROUND_MS = 3 * 60 * 1000;
const DAY_MS = 24 * 3600 * 1000;
const LISTED = 20;

const list = byId("requests");
let shown = { requests: [], query: null };

/** The search form, as the query of `/_evenkeel/requests`. */
export function query() {
  const { show, around, request, client } = Object.fromEntries(new FormData(byId("search")));
  const pairs = { limit: LISTED, id: request.trim(), client: client.trim() };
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

export function draw(requests, asked) {
  // The rows hold still while one is about to be clicked or copied.
  if (asked === shown.query && shown.requests.length > 0 && (isPointedAt() || hasSelection(list))) return;
  shown = { requests, query: asked };
  const none = asked === `limit=${LISTED}` ? "No request has ended yet." : "No recent request matches.";
  fill(list, ...(requests.length > 0 ? requests.map(row) : [html("li.empty.quiet", none)]));
}

/** Says why there is no list. `askForKey` is given if a key would open it. */
export function refuse(problem, askForKey) {
  if (shown.problem === problem) return;
  shown = { requests: [], query: null, problem };
  const button = askForKey && html("button.link", "Enter a key");
  if (button) button.addEventListener("click", askForKey);
  fill(list, html("li.empty.quiet", html("span", `${problem} `, button)));
}

export function forget() {
  draw([], null);
  byId("timeline").hidden = true;
}

const isPointedAt = () => matchMedia("(hover: hover)").matches && list.matches(":hover");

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
