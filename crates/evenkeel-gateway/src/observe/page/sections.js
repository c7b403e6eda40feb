// Turns the status into the page's sections.

import { strip } from "./charts.js";
import { html } from "./dom.js";
import { PERIODS, STATES } from "./headline.js";
import { ago, brief, clock, count, counted, dollars, listed, share, span } from "./words.js";

export function totals(sums, limit) {
  const tile = (name, tone, value, note, more) =>
    html("div.card", html(`dt.key.${tone}`, name), html("dd.figure", value), html("dd.quiet", note), more && html("dd", more));
  const [ended, spent] = [sums.answered + sums.failed + sums.gave_up, sums.used_dollars + sums.wasted_dollars];
  const unpriced = sums.unpriced_tokens ? `; ${counted(sums.unpriced_tokens, "token")} with no price` : "";
  const wasted =
    spent || !sums.unpriced_tokens
      ? [dollars(sums.wasted_dollars), `of ${dollars(spent)} spent${unpriced}`]
      : [counted(sums.wasted_tokens, "token"), "no price is known for these models"];
  const firstTry = ended ? `${share(sums.answered - sums.rescued, ended)} needed no help` : "by a retry or a fallback";
  const lost = `${count(sums.failed)} failed${sums.gave_up ? ` and ${count(sums.gave_up)} gave up,` : ""}`;
  const tone = sums.answered >= 0.95 * ended ? "good" : "bad";
  return [
    tile("Answered", tone, share(sums.answered, ended), `${lost} of ${counted(ended, "request")}`),
    tile("Rescued", "rescued", count(sums.rescued), firstTry),
    tile("Retried", "idle", share(sums.retried, sums.requests), `${count(sums.retried)} took more than one attempt`),
    tile("Wasted", "warn", ...wasted, limit && meter("Spend limit", limit.dollars - limit.spent, limit.dollars, dollars)),
  ];
}

function meter(name, remaining, limit, format) {
  const left = Math.max(0, remaining);
  const part = Math.min(1, left / limit || 0);
  const level = html(`i.${part < 0.05 ? "bad" : part < 0.2 ? "warn" : "good"}`);
  level.style.width = `${100 * part}%`;
  const words = html("div", html("span.quiet", name), html("span", `${format(left)} of ${format(limit)} left`));
  return html("div.meter", words, html("div.track", level));
}

export function deployments(status, isStale) {
  const { deployments: calls, step_seconds: seconds } = status.history;
  return status.deployments.map((one) => {
    const load = `${count(one.in_flight)}${one.concurrency ? ` of ${count(one.concurrency)}` : ""} in flight`;
    const quotas = one.quotas.map(({ source, unit, remaining, limit }) =>
      meter(`${source === "config" ? "Configured" : "Provider's"} ${unit.replaceAll("_", " ")}`, remaining, limit, brief),
    );
    const { tone } = STATES[one.state];
    const inLine = one.queued - one.waiting_for_recovery;
    const relieved = status.deployments.filter((other) => other.taken_over_by.includes(one.name));
    return html(
      `li.${tone}`,
      html("div.name", html("h3", one.name), html("span.pill", one.state)),
      strip(calls[one.name], seconds),
      html("div.quotas", ...quotas, quotas.length === 0 && html("span.quiet", "No quota is known")),
      html(
        "div.load.quiet",
        html("span", load, inLine > 0 && `, ${count(inLine)} waiting`),
        one.limited_to && html("span", `Limited to ${count(one.limited_to)} at once`),
        relieved.length > 0 && html("b.rescued", `Has taken over from ${listed(relieved.map(({ name }) => name))}`),
      ),
      one.reason && reason(one, isStale),
    );
  });
}

/** Each sentence is an element, so that one can change while another is selected. */
function reason(one, isStale) {
  const { wait_seconds: wait, waiting_for_recovery: waiting, last_answer_seconds_ago: answered } = one;
  const isOut = ["down", "stalled", "silent"].includes(one.state);
  return html(
    "p.reason",
    html("span", one.reason),
    html("span", isOut && answered !== null && ` Its last answer was ${ago(answered)}.`),
    html("b", waiting > 0 && ` ${counted(waiting, "call")} ${waiting === 1 ? "is" : "are"} waiting for it.`),
    html("b", !isStale && wait && ` Next try in ${span(wait)}, at ${clock(wait)}.`),
    ...one.troubled.map(troubled),
  );
}

/** The reason has already given the state of the first. */
function troubled({ model, state, class: requests, forwarded_key: isOneCallers }, _, [worst]) {
  const differs = state !== worst.state && ` ${state}`;
  return html("span.scope", html("code", model || "any model"), differs, requests && ` (${requests})`, isOneCallers && " for one caller's key");
}

/** Tokens with no price are not free, so they are never shown as $0.00. */
export function spending({ used_dollars: used, wasted_dollars: wasted, unpriced_tokens: unpriced }) {
  const paid = (used + wasted > 0 || !unpriced) && `${dollars(used + wasted)} spent`;
  const [first, ...rest] = [paid, wasted > 0 && `${dollars(wasted)} wasted`, unpriced > 0 && `${counted(unpriced, "token")} with no price`].filter(Boolean);
  return html("span", first, rest.length > 0 && html("span.quiet", `, ${rest.join(", ")}`));
}

const MOST_CLIENTS = 20;

export function clients(byName) {
  const spent = (sums) => sums.used_dollars + sums.wasted_dollars;
  const all = Object.entries(byName).sort(([, a], [, b]) => spent(b) - spent(a) || b.requests - a.requests);
  const rows = all.slice(0, MOST_CLIENTS).map(([name, sums]) => {
    const limit = sums.spend_limit;
    return html(
      "li",
      html("h3", name),
      html("span", counted(sums.requests, "request"), sums.failed > 0 && html("span.quiet", `, ${count(sums.failed)} failed`)),
      spending(sums),
      limit ? meter(`${PERIODS[limit.per]} budget`, limit.dollars - limit.spent, limit.dollars, dollars) : html("span.quiet", "No budget"),
    );
  });
  const more = all.length - rows.length;
  return [...rows, more > 0 && html("li.empty.quiet", `${counted(more, "more client")} spent less. The JSON status has them all.`)];
}

export function failures(entries) {
  if (entries.length === 0) return [html("li.empty.quiet", "Nothing has failed.")];
  return entries.map((one) =>
    html(
      "li",
      html("span.level", one.reached_caller ? html("span.pill.bad", "request") : html("span.pill.idle", "attempt")),
      html("code.kind", one.kind === "cancelled" ? "gave up" : one.kind),
      html("span.where", one.deployment ?? html("span.quiet", one.kind === "cancelled" ? "no answer yet" : "not sent"), one.model && html("code.quiet", one.model)),
      html("span.cause.quiet", one.client && html("b", `${one.client}: `), one.cause),
      html("span.count", `${count(one.count)}×`),
      html("span.when.quiet", ago(one.seconds_ago)),
    ),
  );
}
