// Draws each [data-chart] from its [data-figures], again after a refresh, and keeps its zoom in the address.
import { byId, element } from "./common.js";
import { FIGURES } from "./figures.js";
import { local } from "./times.js";

const CONFIG = { displayModeBar: false, responsive: true, showTips: false, doubleClick: false };
const TICK_PX = 110; // room for the widest label of an axis
const states = new WeakMap(); // for each chart: the figures that were drawn
let library;
let dragging = false;

function load() {
  return (library ??= new Promise((onload, onerror) => {
    const src = `${document.documentElement.dataset.static}/plotly.min.js`;
    document.head.append(Object.assign(element("script"), { src, onload, onerror }));
  }));
}

function palette() {
  const probe = document.body.appendChild(element("span"));
  const names = ["card", "line", "text", "muted", "link", "violet", "red", "green", "cyan-mark", "yellow-mark"];
  const colours = names.map((name) => {
    probe.style.color = `var(--${name})`;
    return [name.replace("-mark", ""), getComputedStyle(probe).color];
  });
  probe.remove();
  return Object.fromEntries(colours);
}

async function draw(chart) {
  const first = !states.has(chart);
  if (first) {
    states.set(chart, {});
    chart.replaceChildren();
  }
  const state = states.get(chart);
  state.drawn = chart.dataset.figures;
  const colours = palette();
  const { traces, layout } = FIGURES[chart.dataset.chart](JSON.parse(state.drawn), colours);
  const font = { family: getComputedStyle(chart).fontFamily, size: 11, color: colours.muted };
  const axis = { gridcolor: colours.line, linecolor: colours.line, zeroline: false, automargin: true, ticklabelstandoff: 4 };
  for (const name of Object.keys(layout).filter((key) => /^[xy]axis/.test(key))) {
    layout[name] = { ...axis, fixedrange: name !== "xaxis", ...layout[name] };
  }
  const range = !layout.xaxis.fixedrange && zoomOf(chart);
  if (range) Object.assign(layout.xaxis, { range: range.map(local), autorange: false });
  layout.xaxis.nticks = Math.max(2, Math.min(layout.xaxis.nticks ?? 8, Math.floor(chart.clientWidth / TICK_PX)));
  const look = {
    font,
    margin: { l: 10, r: 10, t: 26, b: 10 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal", itemclick: false, itemdoubleclick: false },
    hoverlabel: { bgcolor: colours.card, bordercolor: colours.line, font: { ...font, color: colours.text }, align: "left", namelength: -1 },
  };
  await Plotly.react(chart, traces, { ...look, ...layout }, CONFIG);
  if (!first) return;
  chart.on("plotly_relayout", (change) => "xaxis.range[0]" in change && keepZoom(chart, chart.layout.xaxis.range.map(secondsOf)));
  chart.on("plotly_doubleclick", () => zoom(chart, null));
  chart.on("plotly_click", ({ points: [{ customdata: detail }] }) => detail && document.dispatchEvent(new CustomEvent("moment", { detail })));
}

const secondsOf = (text) => new Date(text.includes(" ") ? text.replace(/ (\d+)$/, " $1:00").replace(" ", "T") : `${text}T00:00`).getTime() / 1000;
const parameterOf = (chart) => (chart.dataset.chart === "job" ? "zoom" : `zoom_${chart.dataset.chart}`);

/** Times are seconds since 1970, so that an address means the same in every zone. */
function zoomOf(chart) {
  const [from, to] = (new URL(location).searchParams.get(parameterOf(chart)) ?? "").split("_").map(parseFloat);
  return from < to && from > -1e11 && to < 1e11 ? [from, to] : null;
}

function keepZoom(chart, range) {
  const address = new URL(location);
  if (range) address.searchParams.set(parameterOf(chart), range.map((end) => end.toFixed(3)).join("_"));
  else address.searchParams.delete(parameterOf(chart));
  history.replaceState(null, "", address);
}

function zoom(chart, range) {
  keepZoom(chart, range);
  draw(chart);
}

async function drawAll(always) {
  const charts = [...document.querySelectorAll("[data-chart]")];
  if (!charts.length || dragging) return;
  try {
    await load();
  } catch {
    library = null;
    for (const chart of charts) chart.replaceChildren(element("p", "empty", "The charts’ library did not load. Trying again."));
    return;
  }
  for (const chart of charts) if (always || states.get(chart)?.drawn !== chart.dataset.figures) draw(chart);
}

document.addEventListener("click", ({ target }) => {
  if (target.dataset.zoom === undefined || !states.has(byId("chart-job"))) return;
  const [from, to] = target.dataset.zoom.split(" ").map(Number);
  const margin = Math.max(1, (to - from) / 20);
  zoom(byId("chart-job"), to ? [from - margin, to + margin] : null);
});
document.addEventListener("pointerdown", (event) => (dragging = event.button === 0), true);
for (const ending of ["pointerup", "pointercancel"]) document.addEventListener(ending, () => (dragging = false), true);
document.addEventListener("refreshed", () => drawAll(false));
document.addEventListener("themed", () => drawAll(true));
let width = innerWidth;
addEventListener("resize", () => width !== (width = innerWidth) && drawAll(true));
drawAll();
