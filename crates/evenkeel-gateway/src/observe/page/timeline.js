// Draws one request: its queueing, attempts and waits, each on a line of its own.

import { html } from "./dom.js";
import { count, latency } from "./words.js";

/** A shorter gap is the gateway's own work, and not worth a line. */
const SHORTEST_GAP = 0.005;

export function timeline(request) {
  const { id, caller_id: callerId, time, seconds, first_token_seconds: firstToken } = request;
  const facts = [
    `${new Date(time).toLocaleString()}`,
    request.route && `route ${request.route}`,
    request.status ? `HTTP ${request.status}` : "no reply",
    `${latency(seconds)} in all`,
    firstToken !== null && `first token after ${latency(firstToken)}`,
    request.input_tokens > 0 && `${count(request.input_tokens)} tokens in and ${count(request.output_tokens)} out`,
  ];
  return [
    html("h3", html("code", id), callerId && html("span.quiet", " The caller's id is ", html("code", callerId))),
    html("p.quiet", facts.filter(Boolean).join(" · ")),
    html("ol", ...stages(request).map((stage) => line(stage, seconds))),
  ];
}

function stages({ attempts, seconds, queued_seconds: queued, queued_for: lastQueue, error }) {
  const found = [];
  // The time in queues that led to no attempt: for the client's own limits, or at a deployment that was given up on.
  let otherQueues = queued - attempts.reduce((all, one) => all + one.queued_seconds, 0);
  let reached = 0;
  const fillTo = (end, queue) => {
    const inQueue = Math.max(0, Math.min(otherQueues, end - reached));
    const gaps = [
      { tone: "warn", words: queue ? `Queued for ${queue}` : "Queued", start: reached, length: inQueue },
      { tone: "idle", words: found.length > 0 ? "Waited to try again" : "Waited", start: reached + inQueue, length: end - reached - inQueue },
    ];
    found.push(...gaps.filter((gap) => gap.length >= SHORTEST_GAP));
    otherQueues -= inQueue;
  };
  for (const one of attempts) {
    const { deployment, start_seconds: start, queued_seconds: waited, seconds: length } = one;
    fillTo(start - waited);
    if (waited >= SHORTEST_GAP) found.push({ tone: "warn", words: `Queued for ${deployment}`, start: start - waited, length: waited });
    const tone = one.error === "cancelled" ? "idle" : one.error ? "bad" : "good";
    const words = `${deployment}: ${one.error ?? "answered"}${one.error && one.status ? ` (HTTP ${one.status})` : ""}`;
    found.push({ tone, words, start, length, theirId: one.provider_request_id });
    reached = Math.max(reached, start + length);
  }
  if (error) fillTo(seconds, lastQueue);
  if (attempts.length === 0) found.push({ tone: error ? "bad" : "good", words: `No provider was called: ${error === "cancelled" ? "the caller gave up" : (error ?? "answered by the gateway")}`, start: seconds, length: 0 });
  return found;
}

function line({ tone, words, start, length, theirId }, whole) {
  const bar = html(`i.${tone}`);
  const percent = (part) => `${Math.min(100, (100 * part) / whole || 0)}%`;
  [bar.style.left, bar.style.width] = [`min(${percent(start)}, 100% - 3px)`, percent(length)];
  return html("li", html("span.words", words, theirId && html("code.quiet", theirId)), html("div.lane", bar), html("span.took", latency(length)));
}
