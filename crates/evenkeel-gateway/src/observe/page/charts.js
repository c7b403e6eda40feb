// The live charts. Each is drawn with one unit of x for each step of the history, and stretched to fit.

import { fill, html, svg } from "./dom.js";
import { ago, brief, dollars, latency, span } from "./words.js";

const HEIGHT = 100;
const BAR = 0.76;
/** A young gateway's charts grow a minute at a time. */
const MINUTE = 60;

const CHARTS = [
  {
    title: "Requests a second",
    format: brief,
    series: [
      ["First try", "good", (step, seconds) => Math.max(0, step.answered - step.rescued) / seconds],
      ["Rescued", "rescued", (step, seconds) => step.rescued / seconds],
      ["Failed", "bad", (step, seconds) => step.failed / seconds],
      ["Gave up", "warn", (step, seconds) => step.gave_up / seconds],
    ],
  },
  {
    title: "Time to answer",
    format: latency,
    areLines: true,
    series: [
      ["Mean", "good", (step) => (step.answered ? step.answer_seconds / step.answered : null)],
      ["Slowest", "rescued", (step) => (step.answered ? step.slowest_answer_seconds : null)],
    ],
  },
  {
    title: "Spend a minute",
    format: dollars,
    series: [
      ["Used", "good", (step, seconds) => (step.used_dollars * MINUTE) / seconds],
      ["Wasted", "warn", (step, seconds) => (step.wasted_dollars * MINUTE) / seconds],
    ],
  },
];

/** The finished steps, after as many nulls as make a whole number of minutes. */
function finished(steps, seconds) {
  const perMinute = MINUTE / seconds;
  const width = Math.ceil(steps.length / perMinute) * perMinute;
  return [...Array(width - steps.length + 1).fill(null), ...steps.slice(0, -1)];
}

/** The least round number that is at least `value`, and whose half is round too. */
function ceiling(value) {
  if (!(value > 0)) return 1;
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 3, 4, 6, 8, 10].find((factor) => power * factor >= value);
}

const canvas = (width, label, paths) =>
  svg("svg", { viewBox: `0 0 ${width} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": label }, ...paths);

/** Each column is a value for each tone, and `top` is the value at the top edge. */
function stackedBars(columns, tones, top) {
  const scale = HEIGHT / top;
  return tones.map((tone, layer) => {
    const bars = columns.map((column, x) => {
      if (!column?.[layer]) return "";
      const y = HEIGHT - scale * sum(column.slice(0, layer + 1));
      return `M${x + (1 - BAR) / 2} ${y}h${BAR}v${scale * column[layer]}h${-BAR}z`;
    });
    return svg("path", { class: `bars ${tone}`, d: bars.join("") });
  });
}

/** A step with no value breaks the line, and a lone value is a dot. */
function lines(columns, tones, top) {
  return tones.map((tone, layer) => {
    const has = (x) => columns[x]?.[layer] != null;
    const points = columns.map((column, x) =>
      has(x) ? `${has(x - 1) ? "L" : "M"}${x + 0.5} ${HEIGHT * (1 - column[layer] / top)}h0` : "",
    );
    return svg("path", { class: `line ${tone}`, d: points.join("") });
  });
}

const sum = (values) => values.reduce((total, value) => total + value, 0);

/** One deployment's calls: each bar is split by how they ended, and is grey if there were none. */
export function strip(steps, seconds) {
  const columns = finished(steps, seconds).map((step) => {
    const calls = step ? step.answered + step.failed + step.unanswered : 0;
    return calls ? [step.answered / calls, step.failed / calls, step.unanswered / calls, 0] : [0, 0, 0, 1];
  });
  const label = `The share of calls that failed or went unanswered, over the last ${span(columns.length * seconds)}`;
  return html("div.strip", canvas(columns.length, label, stackedBars(columns, ["good", "bad", "warn", "none"], 1)));
}

class Chart {
  #columns = [];
  #seconds = 0;
  /** Where the pointer is, from 0 to 1. */
  #pointer = null;
  #drawing = html("div.drawing");
  #cursor = html("div.cursor");
  #values = html("div.values.quiet");
  #times = html("div.times.quiet");

  constructor(design) {
    this.design = design;
    const plot = html("div.plot", this.#drawing, this.#cursor);
    const legend = design.series.map(([name, tone]) => html(`span.key.${tone}`, name));
    const caption = html("figcaption", html("h2", design.title), html("div", ...legend));
    this.node = html("figure.card", caption, html("div.chart", this.#values, plot, this.#times));

    const point = (event) => {
      const { left, width } = plot.getBoundingClientRect();
      this.#pointer = event.type === "pointerleave" ? null : Math.min(0.999, (event.clientX - left) / width);
      this.#showCursor();
    };
    ["pointerdown", "pointermove", "pointerleave"].forEach((type) => plot.addEventListener(type, point));
  }

  draw({ traffic, step_seconds: seconds }) {
    const { title, series, format, areLines } = this.design;
    const columns = finished(traffic, seconds).map((step) => step && series.map(([, , read]) => read(step, seconds)));
    const highest = Math.max(...columns.map((column) => (areLines ? Math.max(...(column ?? [])) : sum(column ?? []))));
    const [top, period] = [ceiling(highest), columns.length * seconds];
    const paths = (areLines ? lines : stackedBars)(columns, series.map(([, tone]) => tone), top);
    this.#drawing.replaceChildren(canvas(columns.length, `${title}, over the last ${span(period)}`, paths));
    fill(this.#values, ...[format(top), format(top / 2), "0"].map((text) => html("span", text)));
    fill(this.#times, html("span", ago(period)), html("span", "now"));
    [this.#columns, this.#seconds] = [columns, seconds];
    this.#showCursor();
  }

  #showCursor() {
    const x = Math.floor(this.#pointer * this.#columns.length);
    const column = this.#pointer === null ? null : this.#columns[x];
    this.#cursor.hidden = !column;
    if (!column) return;
    const { series, format } = this.design;
    const rows = series.map(([name, tone], layer) =>
      html("div", html(`span.key.${tone}`, name), html("b", column[layer] === null ? "–" : format(column[layer]))),
    );
    const when = html("span.quiet", ago((this.#columns.length - x) * this.#seconds));
    this.#cursor.style.left = `${(100 * (x + 0.5)) / this.#columns.length}%`;
    this.#cursor.replaceChildren(html(`div.tip.${this.#pointer > 0.5 ? "before" : "after"}`, when, ...rows));
  }
}

export const charts = CHARTS.map((design) => new Chart(design));
