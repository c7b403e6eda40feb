// Shows who spent what in a month, from the ledger.

import { byId, fill, html } from "./dom.js";
import { spending } from "./sections.js";
import { count, counted } from "./words.js";

/** As many as the ledger's 400 days can reach into. */
const MONTHS = 14;
const MOST_ROWS = 50;

const form = byId("usage-of");
const monthName = new Intl.DateTimeFormat("en-US", { month: "long", year: "numeric", timeZone: "UTC" }).format;

/** The form, as the query of `/_evenkeel/usage`. */
export function query() {
  offerMonths();
  return new URLSearchParams(new FormData(form)).toString();
}

/** A page that stays open into a new month gets that month too. */
function offerMonths() {
  const [now, select] = [new Date(), form.elements.month];
  const options = Array.from({ length: MONTHS }, (_, back) => {
    const first = new Date(Date.UTC(now.getUTCFullYear(), now.getUTCMonth() - back));
    return new Option(monthName(first), first.toISOString().slice(0, 7));
  });
  if (select.options[0]?.value !== options[0].value) select.replaceChildren(...options);
}

export function draw({ by, rows, total }) {
  if (rows.length === 0) return say("Nothing was billed in this month.");
  const cost = (sums) => sums.used_dollars + sums.wasted_dollars;
  const sorted = by.includes("day") ? rows : rows.toSorted((a, b) => cost(b) - cost(a) || b.calls - a.calls);
  const more = rows.length - MOST_ROWS;
  byId("ledger").hidden = false;
  fill(
    byId("usage"),
    line([html("b", "Total")], total),
    ...sorted.slice(0, MOST_ROWS).map((row) => line(by.map((key) => name(key, row[key])), row)),
    more > 0 && html("li.empty.quiet", `${counted(more, "more row")} cost less. `, html("code", "evenkeel usage"), " lists them all."),
  );
}

export function say(words) {
  byId("ledger").hidden = false;
  fill(byId("usage"), html("li.empty.quiet", words));
}

export function forget() {
  byId("ledger").hidden = true;
  byId("usage").replaceChildren();
}

function name(key, value) {
  if (key === "model") return html("code", value || "no model");
  return value === null ? html("span.quiet", "No named client") : html("b", value);
}

function line(names, sums) {
  const cached = sums.cached_tokens > 0 ? ` (${count(sums.cached_tokens)} cached)` : "";
  return html(
    "li",
    html("span.names", ...names),
    html("span", counted(sums.calls, "call")),
    html("span.quiet", `${counted(sums.input_tokens, "token")} in${cached}, ${count(sums.output_tokens)} out`),
    spending(sums),
  );
}
