// Numbers, as people read them.

const format = (options) => new Intl.NumberFormat("en-US", options).format;
const whole = format({ maximumFractionDigits: 0 });
const compact = format({ notation: "compact", maximumSignificantDigits: 3 });
const cents = format({ style: "currency", currency: "USD" });
const fractionsOfCents = format({ style: "currency", currency: "USD", maximumSignificantDigits: 2 });

export const brief = compact;
export const count = (value) => (value < 1e6 ? whole(value) : compact(value));
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const listed = (names) => new Intl.ListFormat("en-US").format(names);
export const dollars = (value) => (value > 0 && value < 0.01 ? fractionsOfCents(value) : cents(value));

/** Never rounds one failure in a million to 100%, or to 0%. */
export function share(part, all) {
  if (!all) return "–";
  if (part <= 0 || part >= all) return part <= 0 ? "0%" : "100%";
  const percent = (100 * part) / all;
  if (percent < 0.1) return "<0.1%";
  return percent > 99.9 ? ">99.9%" : `${percent.toFixed(1)}%`;
}

export const latency = (seconds) => (seconds < 1 ? `${compact(seconds * 1000)} ms` : `${compact(seconds)} s`);

export function span(seconds) {
  const units = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];
  const total = Math.max(1, Math.round(seconds));
  const [[unit, size], next] = units.slice(units.findIndex(([, size]) => total >= size));
  const rest = next && Math.floor((total % size) / next[1]);
  return `${Math.floor(total / size)} ${unit}${rest ? ` ${rest} ${next[0]}` : ""}`;
}

export const ago = (seconds) => (seconds < 2 ? "just now" : `${span(seconds)} ago`);

/** The time on the reader's clock, `seconds` from now. */
export function clock(seconds) {
  const day = Math.abs(seconds) > 12 * 3600 ? { dateStyle: "medium" } : {};
  return new Date(Math.round(Date.now() / 1000 + seconds) * 1000).toLocaleString([], { timeStyle: "medium", ...day });
}
