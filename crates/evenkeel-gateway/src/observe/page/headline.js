// Sums up the status in the page's first lines: the worst thing that is going on, and whether callers notice.

import { clock, count, counted, dollars, listed } from "./words.js";

const LATELY_SECONDS = 30;
/** Some callers always hang up, as when a reader stops a stream. This share of them is news. */
const MANY_GAVE_UP = 0.05;

/** A deployment's states, from the worst. Those with words can be the headline. */
export const STATES = {
  down: { tone: "bad", words: "down" },
  stalled: { tone: "bad", words: "stalled" },
  silent: { tone: "warn", words: "not answering" },
  slow: { tone: "warn", words: "slow" },
  degraded: { tone: "warn", words: "degraded" },
  limited: { tone: "warn", words: "limited" },
  held: { tone: "warn", words: "held" },
  healthy: { tone: "good" },
  pending: { tone: "idle" },
  idle: { tone: "idle" },
};

export const PERIODS = { hour: "Hourly", day: "Daily", week: "Weekly", month: "Monthly" };

/** The `tone`, `title` and `detail` of the worst trouble, with the `others` behind it. */
export function headline(status) {
  const { deployments, history, total, draining } = status;
  if (draining) return { tone: "warn", title: "Shutting down", detail: "Calls in progress are finishing.", others: [] };

  const steps = history.traffic.slice(-LATELY_SECONDS / history.step_seconds);
  const sum = (key) => steps.reduce((all, step) => all + step[key], 0);
  const lately = { answered: sum("answered"), failed: sum("failed"), gaveUp: sum("gave_up"), ended: sum("requests") };
  const waiting = deployments.reduce((all, one) => all + one.waiting_for_recovery, 0);
  const detail = whatCallersSaw(lately) + (waiting ? ` ${counted(waiting, "call")} waiting for a recovery.` : "");
  const manyGaveUp = lately.gaveUp > MANY_GAVE_UP * lately.ended;

  const [worst, ...others] = troubles(status, lately.failed > 0 || manyGaveUp || waiting > 0);
  if (worst) return { ...worst, detail: [worst.detail, detail].filter(Boolean).join(" "), others };

  const say = (tone, title, words = detail) => ({ tone, title, detail: words, others });
  const some = (state) => deployments.some((one) => one.state === state);
  if (lately.failed) return say("warn", "Some requests are failing");
  if (manyGaveUp) return say("warn", "Callers are giving up");
  if (some("healthy") || lately.answered) return say("good", "All is well");
  if (some("pending")) return say("idle", "Waiting for an answer");
  if (total.requests) return say("idle", "All is quiet");
  return say("idle", "Waiting for the first call", "Set your SDK's base URL to this gateway's address.");
}

function whatCallersSaw({ answered, failed, gaveUp, ended }) {
  const when = `in the last ${LATELY_SECONDS} s`;
  const lost = [failed && `${count(failed)} failed`, gaveUp && `${counted(gaveUp, "caller")} gave up`].filter(Boolean);
  if (lost.length > 0) return `Of ${counted(ended, "request")} ${when}, ${listed(lost)}.`;
  if (answered) return `Callers saw no failure: ${counted(answered, "request")} answered ${when}.`;
  return `No request has ended ${when}.`;
}

/** From the worst. A deployment's trouble is red only if it reaches callers. */
function troubles({ deployments, spend_limit: limit, clients, fleet }, callersNotice) {
  const ofDeployments = Object.entries(STATES).flatMap(([state, { tone, words }]) => {
    const found = deployments.filter((one) => one.state === state);
    if (!words || found.length === 0) return [];
    const isCovered = !callersNotice && found.every((one) => one.taken_over_by.length > 0);
    return [{ tone: isCovered ? "warn" : tone, title: sentence(found, words) }];
  });
  const usedUp = limit?.used_up && { tone: "bad", title: "The spend limit is used up", detail: untilWhen(limit) };
  const spenders = Object.keys(clients).filter((name) => clients[name].spend_limit?.used_up);
  // To a client, its own budget is the worst news. To an admin it is one team's trouble.
  const isOnlyClient = Object.keys(clients).length === 1;
  const budgets = spenders.length > 0 && { tone: isOnlyClient ? "bad" : "warn", ...usedUpBy(spenders, clients) };
  const cutOff = fleet?.connected === false && {
    tone: "warn",
    title: "The fleet's Redis cannot be reached",
    detail: "Until Redis is back, this gateway uses only its own share of each limit.",
  };
  return [usedUp, isOnlyClient && budgets, ...ofDeployments, cutOff, !isOnlyClient && budgets].filter(Boolean);
}

function usedUpBy(names, clients) {
  if (names.length > 1) return { title: `${names.length > 3 ? `${names.length} clients` : listed(names)} have used up their budgets` };
  const limit = clients[names[0]].spend_limit;
  return { title: `The ${PERIODS[limit.per].toLowerCase()} budget of ${names[0]} is used up`, detail: untilWhen(limit) };
}

function untilWhen(limit) {
  const reset = clock((Date.parse(limit.resets_at) - Date.now()) / 1000);
  return `${dollars(limit.spent)} of ${dollars(limit.dollars)} is spent ${limit.per === "day" ? "today" : `this ${limit.per}`}. Calls that do not fit are refused until ${reset}.`;
}

function sentence(found, words) {
  const [first] = found;
  const subject = found.length > 2 ? `${found.length} deployments` : listed(found.map(({ name }) => name));
  const limit = found.length === 1 && first.state === "limited" ? ` to ${count(first.limited_to)} at once` : "";
  const others = [...new Set(found.flatMap((one) => one.taken_over_by))];
  const takeover = others.length > 0 ? `; ${listed(others)} ${others.length === 1 ? "has" : "have"} taken over` : "";
  return `${subject} ${found.length === 1 ? "is" : "are"} ${words}${limit}${takeover}`;
}
