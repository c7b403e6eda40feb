// Turns the status into the page's sections.

import { strip } from "./charts.js";
import { html } from "./dom.js";
import { ago, brief, clock, count, counted, dollars, share, span } from "./words.js";

const LATELY_SECONDS = 30;
/** From the worst. */
const TROUBLES = { down: "bad", degraded: "warn", recovering: "warn", held: "warn" };
const TONES = { ...TROUBLES, healthy: "good", idle: "idle" };
const BREAKERS = { open: "breaker open", half_open: "awaits a probe", parked: "parked", closed: "paused" };

/** The page in two sentences: how the deployments are, and whether callers notice. */
export function verdict({ deployments, history, total, draining }) {
  const steps = history.traffic.slice(-LATELY_SECONDS / history.step_seconds);
  const [answered, failed] = ["answered", "failed"].map((key) => steps.reduce((sum, step) => sum + step[key], 0));
  const lately = `in the last ${LATELY_SECONDS} s`;
  let detail = `No request has ended ${lately}.`;
  if (failed) detail = `${count(failed)} of ${counted(answered + failed, "request")} failed ${lately}.`;
  else if (answered) detail = `Callers saw no failure: ${counted(answered, "request")} answered ${lately}.`;

  if (draining) return { tone: "warn", title: "Shutting down", detail: "Calls in progress are finishing." };
  for (const [health, tone] of Object.entries(TROUBLES)) {
    const found = deployments.filter((one) => one.health === health);
    if (found.length === 0) continue;
    const subject = found.length === 1 ? `${found[0].name} is` : `${found.length} deployments are`;
    return { tone: failed ? tone : "warn", title: `${subject} ${health}`, detail };
  }
  if (failed) return { tone: "warn", title: "Some requests are failing", detail };
  if (deployments.some((one) => one.health === "healthy") || answered) return { tone: "good", title: "All is well", detail };
  if (total.requests) return { tone: "idle", title: "All is quiet", detail };
  return { tone: "idle", title: "Waiting for the first call", detail: "Give an SDK this gateway's address as its base URL." };
}

export function totals(sums, limit) {
  const tile = (name, tone, value, note, more) =>
    html("div.card", html(`dt.key.${tone}`, name), html("dd.figure", value), html("dd.quiet", note), more && html("dd", more));
  const [ended, spent] = [sums.answered + sums.failed, sums.used_dollars + sums.wasted_dollars];
  const unpriced = sums.unpriced_tokens ? `; ${counted(sums.unpriced_tokens, "token")} with no price` : "";
  const wasted =
    spent || !sums.unpriced_tokens
      ? [dollars(sums.wasted_dollars), `of ${dollars(spent)} spent${unpriced}`]
      : [counted(sums.wasted_tokens, "token"), "no price is known for these models"];
  const firstTry = ended ? `${share(sums.answered - sums.rescued, ended)} needed no help` : "by a retry or a fallback";
  return [
    tile("Answered", "good", share(sums.answered, ended), `${count(sums.failed)} failed of ${counted(ended, "request")}`),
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

export function deployments(status) {
  const { deployments: calls, step_seconds: seconds } = status.history;
  return status.deployments.map((one) => {
    const load = `${count(one.in_flight)}${one.concurrency ? ` of ${count(one.concurrency)}` : ""} in flight`;
    const quotas = one.quotas.map(({ source, unit, remaining, limit }) =>
      meter(`${source === "config" ? "Configured" : "Provider's"} ${unit.replaceAll("_", " ")}`, remaining, limit, brief),
    );
    const until = one.wait_seconds && html("b", ` Next try in ${span(one.wait_seconds)}, at ${clock(one.wait_seconds)}.`);
    return html(
      `li.${TONES[one.health]}`,
      html("div.name", html("h3", one.name), html("span.pill", one.health)),
      strip(calls[one.name], seconds),
      html("div.quotas", ...quotas, quotas.length === 0 && html("span.quiet", "No quota is known")),
      html("div.load.quiet", load, one.queued > 0 && `, ${count(one.queued)} waiting`),
      one.reason && html("p.reason", one.reason, until, ...one.troubled.map(troubled)),
    );
  });
}

/** The reason has already given the state of the first. */
function troubled({ model, breaker, forwarded_key: isOneCallers }, _, [worst]) {
  const state = breaker !== worst.breaker && ` ${BREAKERS[breaker]}`;
  return html("span.scope", html("code", model || "any model"), state, isOneCallers && " for one caller's key");
}

export function failures(entries) {
  if (entries.length === 0) return [html("li.empty.quiet", "Nothing has failed.")];
  return entries.map((one) =>
    html(
      "li",
      html("span.level", one.reached_caller ? html("span.pill.bad", "request") : html("span.pill.idle", "attempt")),
      html("code.kind", one.kind),
      html("span.where", one.deployment ?? html("span.quiet", "not sent"), one.model && html("code.quiet", one.model)),
      html("span.cause.quiet", one.cause),
      html("span.count", `${count(one.count)}×`),
      html("span.when.quiet", ago(one.seconds_ago)),
    ),
  );
}
