// curves.js - a plot for each metric, with a line for each job.
//
// traind-web sends at most a few hundred points of each, as [step, value, attempt]. A value that is
// not finite comes as a word: it breaks the line, and is marked at the top of the plot.

import { get } from "./api.js";
import { el, fill, note, printable, section, withCode } from "./dom.js";
import { count, metricValue, whole } from "./format.js";
import { hueOf } from "./parts.js";

const MOST_PLOTS = 12;
const FEW_POINTS = 30;
const NO_LIBRARY = "Plots need Chart.js 3 or later on the head's machine: install the package libjs-chart.js.";

const canPlot = () => parseInt(window.Chart?.version) >= 3;
const colourOf = (variable) => getComputedStyle(document.body).getPropertyValue(variable.match(/--[\w-]+/)[0]);

function lineOf({ job, metric }, shared) {
  const data = [];
  metric.points.forEach(([x, value, attempt], at) => {
    // A restart may go back to an earlier step, so attempts are not joined.
    if (at && attempt !== metric.points[at - 1][2]) data.push({ x, y: null });
    data.push({ x, y: typeof value === "number" ? value : null, value, attempt });
  });
  const alone = (at) => (data[at - 1]?.y ?? null) === null && (data[at + 1]?.y ?? null) === null;
  const colour = colourOf(shared ? hueOf(job.id) : "--accent");
  return {
    label: shared ? printable(`${job.id} ${job.sweep_values?.join(" ") ?? ""}`.slice(0, 60)) : "",
    data,
    borderColor: colour,
    backgroundColor: colour,
    borderWidth: 1.25,
    borderJoinStyle: "round",
    pointRadius: data.map((_, at) => (data.length <= FEW_POINTS || alone(at) ? 2 : 0)),
  };
}

function marksOf({ label, data }) {
  const odd = data.filter(({ value }) => typeof value === "string").map((point) => ({ ...point, y: 1 }));
  const style = { showLine: false, pointStyle: "crossRot", pointRadius: 4, borderWidth: 1.5, clip: false };
  return odd.length ? [{ label, data: odd, yAxisID: "marks", borderColor: colourOf("--bad"), ...style }] : [];
}

function chartOptions(stepped, logarithmic) {
  const axis = (type, ticks) => ({
    type,
    grid: { color: colourOf("--faint"), drawBorder: false, tickLength: 4 },
    ticks: { color: colourOf("--quiet"), font: { size: 11 }, maxTicksLimit: 6, maxRotation: 0, ...ticks },
  });
  const callbacks = {
    title: ([{ raw }]) => `${stepped ? "step" : "report"} ${whole(raw.x)}, attempt ${raw.attempt}`,
    label: ({ dataset, raw }) => `${dataset.label && `${dataset.label}: `}${metricValue(raw.value)}`,
  };
  return {
    animation: false,
    maintainAspectRatio: false,
    layout: { padding: { top: 6 } },
    interaction: { mode: "nearest", intersect: false },
    plugins: { legend: { display: false }, tooltip: { callbacks } },
    scales: {
      x: axis("linear", { precision: 0, maxTicksLimit: 8 }),
      y: axis(logarithmic ? "logarithmic" : "linear", { callback: metricValue }),
      marks: { type: "linear", axis: "y", display: false, min: 0, max: 1 },
    },
  };
}

function caption(name, sources, shared) {
  const odd = sources.reduce((total, { metric }) => total + metric.not_finite, 0);
  const { points, count: values } = sources[0].metric;
  const last = points.at(-1)[1];
  return [
    el("span.name", { title: name }, name),
    !shared && el(typeof last === "number" ? "b" : "b.bad", metricValue(last)),
    odd && el("span.bad", `${whole(odd)} NaN or infinite`),
    el("span.quiet", shared ? count(sources.length, "job") : count(values, "value")),
  ];
}

function newPlot() {
  const [heading, canvas] = [el("figcaption"), el("canvas")];
  const element = el("figure", heading, canPlot() && el("div.plot", canvas));
  return { element, heading, chart: canPlot() && new Chart(canvas, { type: "line" }) };
}

export function curvesPanel({ signal, keep }, { shared = false, onChange = () => {} } = {}) {
  const logarithmic = el("input", { type: "checkbox", onchange: draw });
  const finder = el("input", { type: "search", placeholder: "Find metrics", ariaLabel: "Find metrics", oninput: draw });
  const [figures, notes] = [el("div.figures"), el("div")];
  const element = section("Curves", [el("label.quiet", logarithmic, "log scale"), finder], figures, notes);
  const read = new Map(); // by job
  const plots = new Map(); // by metric
  let jobs = [];

  const metricsOf = (job) => read.get(job.id)?.metrics ?? [];
  const metricOf = (job, name) => metricsOf(job).find((metric) => metric.name === name);
  const names = () => [...new Set(jobs.flatMap(metricsOf).map((metric) => metric.name))];
  const any = (flag) => [...read.values()].some((answer) => answer[flag]);

  function drawPlot(name) {
    if (!plots.has(name)) plots.set(name, newPlot());
    const { element: figure, heading, chart } = plots.get(name);
    const sources = jobs.map((job) => ({ job, metric: metricOf(job, name) })).filter(({ metric }) => metric);
    const lines = sources.map((source) => lineOf(source, shared));

    if (!figure.isConnected) figures.append(figure);
    fill(heading, caption(name, sources, shared));
    if (!chart) return;
    chart.data.datasets = [...lines, ...lines.flatMap(marksOf)];
    chart.options = chartOptions(any("stepped"), logarithmic.checked);
    chart.update();
  }

  function dropPlotsBut(kept) {
    for (const [name, plot] of plots) {
      if (kept.includes(name)) continue;
      if (plot.chart) plot.chart.destroy();
      plot.element.remove();
      plots.delete(name);
    }
  }

  function draw() {
    const all = names();
    const matching = all.filter((name) => name.toLowerCase().includes(finder.value.toLowerCase()));
    const shown = matching.slice(0, MOST_PLOTS);

    element.hidden = false;
    finder.hidden = all.length <= MOST_PLOTS;
    dropPlotsBut(shown);
    shown.forEach(drawPlot);
    fill(
      notes,
      !canPlot() && all.length && el("p.bad", NO_LIBRARY),
      any("more") ? note("Reading its reports…") : !all.length && note("No number has been reported."),
      matching.length > shown.length && note(`${shown.length} of ${matching.length} metrics; find the others by name.`),
      any("left_out") && note(withCode("Some metrics are past the page's limits; `trainctl metrics` has them all.")),
    );
  }

  async function refresh() {
    let changed = false;
    for (const job of jobs) {
      const before = read.get(job.id);
      // The job's revision was seen before its reports were read, so nothing can have been missed.
      if (signal.aborted || (job.ended && before?.revision === job.revision && !before.more)) continue;
      const answer = await get("curves", { id: job.id, known: before?.reports });
      read.set(job.id, { ...before, ...answer, revision: job.revision });
      changed ||= Boolean(answer.metrics) || answer.more !== before.more;
    }
    if (changed && !signal.aborted) {
      draw();
      onChange();
    }
    return any("more");
  }

  const hurry = keep(refresh);
  element.hidden = true;
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => read.size && draw(), { signal });
  signal.addEventListener("abort", () => dropPlotsBut([]));

  function follow(current) {
    const first = !jobs.length;
    jobs = current;
    if (first) hurry();
  }

  return { element, follow, names, latest: (job, name) => metricOf(job, name)?.points.at(-1)[1] };
}
