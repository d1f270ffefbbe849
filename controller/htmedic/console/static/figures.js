// Plotly's traces and layout for each kind of chart. Lines differ in dashes and bars in hatching, not only in colour.
import { printable } from "./common.js";
import { local, now } from "./times.js";

const faint = (colour, opacity) => colour.replace("rgb(", "rgba(").replace(")", `, ${opacity})`);
const unitFor = (mb) => (mb >= 10 * 2 ** 20 ? ["TB", 2 ** 20] : mb >= 10 * 2 ** 10 ? ["GB", 2 ** 10] : ["MB", 1]);
const largest = (values) => values.reduce((a, b) => Math.max(a, b ?? 0), 0);
const scaled = (values, by) => values.map((value) => (value === null ? null : value / by));
const TIME_AXIS = { type: "date", showgrid: false, showline: true, hoverformat: "%Y-%m-%d %H:%M:%S", nticks: 7, tickangle: 0 };

/** Plotly reads a few HTML tags in any text, so users' text is escaped. */
function hoverText(text) {
  const lines = printable(text).slice(0, 400).match(/.{1,70}(?:\s|$)|.{70}/g) ?? [];
  return lines.map((line) => line.replace(/[&<>]/g, (sign) => `&#${sign.charCodeAt(0)};`)).join("<br>");
}

/** A line is broken where the controller was not running. */
function overTime(times, lines, yaxis) {
  const steps = times.slice(1).map((time, index) => time - times[index]);
  const longest = Math.max(660, 3 * (steps.toSorted((a, b) => a - b)[steps.length >> 1] ?? 0));
  const broken = (values, filler) => values.flatMap((value, index) => (steps[index] > longest ? [value, filler(value)] : [value]));
  const x = broken(times, (time) => time + 1).map(local);
  const mode = times.length > 1 ? "lines" : "markers";
  const traces = lines.map(({ values, ...line }) => ({ x, y: broken(values, () => null), mode, ...line }));
  const range = [local(Math.min(times[0] ?? now(), now() - 60)), local(now())];
  return { traces, layout: { hovermode: "x unified", xaxis: { ...TIME_AXIS, range }, yaxis: { rangemode: "tozero", nticks: 5, ...yaxis } } };
}

function states([times, running, idle, held, suspended], colours) {
  const lines = [
    ["running", running, colours.cyan, "solid"],
    ["idle", idle, colours.yellow, "dash"],
    ["held", held, colours.red, "dot"],
    ...(largest(suspended) ? [["suspended", suspended, colours.red, "longdashdot"]] : []),
  ];
  return overTime(times, lines.map(([name, values, color, dash]) => ({ name, values, line: { color, dash, width: 2 } })), { hoverformat: ",d" });
}

function usage([times, reserved, used], colours, [unit, by]) {
  const lines = [
    { name: "reserved", values: scaled(reserved, by), line: { color: colours.muted, dash: "dash", width: 1.5 } },
    { name: "used", values: scaled(used, by), line: { color: colours.link, width: 2 } },
  ];
  const figure = overTime(times, lines, { ticksuffix: unit && ` ${unit}`, hoverformat: ",.1f", tickformat: ",~f" });
  figure.layout.xaxis.nticks = 4;
  return figure;
}

function spread({ bins, bin_mb: width, requests }, colours) {
  const most = largest([bins.at(-1).from_mb + width, ...requests.map((each) => each.request_mb)]);
  const [unit, by] = unitFor(most);
  const bar = (fate, name, color, shape) => ({
    type: "bar", name, x: bins.map((bin) => (bin.from_mb + width / 2) / by), y: bins.map((bin) => bin[fate] || null), width: (0.92 * width) / by,
    marker: { color, pattern: { shape, fillmode: "overlay" } }, hovertemplate: `%{y} ${name}, near %{x:,.4~r} ${unit}<extra></extra>`,
  });
  const bars = [bar("ended", "ended", colours.link, ""), bar("running", "still running", colours.cyan, "."), bar("killed", "killed", colours.red, "/")];
  const tallest = largest(bins.map((bin) => bin.ended + bin.running + bin.killed));
  const line = {
    name: "request", mode: "lines", line: { color: colours.text, dash: "dash", width: 1.5 }, hovertemplate: `request: %{x:,.4~r} ${unit}<extra></extra>`,
    x: requests.flatMap((each) => [each.request_mb / by, each.request_mb / by, null]), y: requests.flatMap(() => [0, 1.1 * tallest, null]),
  };
  const xaxis = { fixedrange: true, tickangle: 0, range: [0, (1.04 * most) / by], ticksuffix: ` ${unit}`, tickformat: ",~f", showgrid: false, showline: true };
  const yaxis = { title: { text: "jobs" }, range: [0, 1.1 * tallest], ...(tallest < 6 && { dtick: 1 }) };
  return { traces: [...bars.filter((each) => largest(each.y)), line], layout: { barmode: "stack", xaxis, yaxis } };
}

/** Each attempt is a stretch of its own in every line. */
function jobLines(attempts) {
  const lines = { memory: [], cache: [], limit: [], cores: [], request: [], gpus: [], assigned: [], disk: [], slotDisk: [], kills: [] };
  for (const attempt of attempts) {
    const end = attempt.ended ?? now();
    let before = null;
    for (const [time, memory, cache, cpu, processes, gpus, disk] of attempt.samples) {
      if (processes !== 0) {
        lines.memory.push([time, memory]);
        lines.cache.push([time, memory === null || cache === null ? null : memory + cache]);
        lines.gpus.push([time, gpus]);
        lines.disk.push([time, disk]);
      }
      if (cpu === null || (before && time - before.time < 0.9)) continue;
      if (before && processes !== 0) lines.cores.push([time, Math.max(0, cpu - before.cpu) / (time - before.time)]);
      before = { time, cpu };
    }
    if (attempt.killed_at_mb) lines.kills.push([attempt.samples.findLast((sample) => sample[4] === 0)?.[0] ?? end, attempt.killed_at_mb]);
    lines.limit.push([attempt.started, attempt.limit_mb], [end, attempt.limit_mb]);
    lines.request.push([attempt.started, attempt.request_cpus], [end, attempt.request_cpus]);
    lines.assigned.push([attempt.started, attempt.gpus], [end, attempt.gpus]);
    lines.slotDisk.push([attempt.started, attempt.disk_limit_mb], [end, attempt.disk_limit_mb]);
    for (const name of Object.keys(lines)) if (name !== "kills") lines[name].push([end, null]);
  }
  return lines;
}

function markTraces(marks, colours) {
  const kinds = [
    ["started", ["started"], "triangle-right", colours.cyan],
    ["held", ["held"], "square", colours.red],
    ["completed", ["completed"], "circle", colours.green],
    ["failed or removed", ["failed", "removed", "lost", "error", "could not start"], "cross", colours.red],
    ["other event", null, "circle-open", colours.muted],
    ["action", ["action"], "diamond", colours.violet],
    ["advice or decision", ["decision"], "diamond-open", colours.violet],
  ];
  const named = kinds.flatMap(([, whats]) => whats ?? []);
  return kinds.flatMap(([name, whats, symbol, color]) => {
    const own = marks.filter((mark) => (whats ? whats.includes(mark.what) : !named.includes(mark.what)));
    const ours = symbol.startsWith("diamond");
    const hovertext = own.map((mark) => `<b>${local(mark.time).slice(11, 19)} ${mark.what}</b><br>${hoverText(mark.text)}`);
    const places = { x: own.map((mark) => local(mark.time)), y: own.map(() => Number(!ours)), yaxis: "y3" };
    return own.length ? [{ name, ...places, mode: "markers", marker: { symbol, color, size: 10 }, hovertext, hoverinfo: "text" }] : [];
  });
}

function job({ attempts, marks, at }, colours) {
  const lines = jobLines(attempts);
  const top = largest([...lines.limit, ...lines.memory, ...lines.cache].map(([, mb]) => mb));
  const [unit, by] = unitFor(top);
  const most = (...some) => largest(some.flat().map(([, value]) => value));
  const known = (points) => points.some(([, value]) => value !== null);
  const [diskUnit, diskBy] = unitFor(most(lines.disk, lines.slotDisk));
  const divisors = { y: by, y5: diskBy };
  const formats = { y: `%{y:,.4~r} ${unit}`, y2: "%{y:.2f} cores", y4: "%{y:.2f} GPUs", y5: `%{y:,.4~r} ${diskUnit}` };
  // Beneath the memory: each panel's axis, title, and lines of use and of what was reserved.
  const panels = [
    ["y2", "Cores", lines.cores, lines.request],
    ...(known(lines.assigned) ? [["y4", "GPUs", lines.gpus, lines.assigned]] : []),
    ...(known(lines.disk) ? [["y5", `Disk (${diskUnit})`, lines.disk, lines.slotDisk]] : []),
  ];
  const share = (height) => height / (0.69 + 0.31 * panels.length);
  const ceiling = 1 - share(0.15);
  const trace = (name, points, yaxis, more) => ({
    name, yaxis, x: points.map(([time]) => local(time)), y: scaled(points.map(([, value]) => value), divisors[yaxis] ?? 1),
    customdata: points.map(([time]) => time), mode: "lines",
    hovertemplate: `%{x}<br>${name}: ${formats[yaxis]}<extra></extra>`, ...more,
  });
  const measured = (points) => ({ mode: points.length < 60 ? "lines+markers" : "lines", marker: { size: 4 }, line: { color: colours.link, width: 2 } });
  const bound = { line: { color: colours.text, dash: "dash", width: 1.5 } };
  const cached = lines.cache.some(([, mb], index) => mb - lines.memory[index][1] > top / 100);
  const traces = [
    trace("used", lines.memory, "y", measured(lines.memory)),
    trace("limit or request", lines.limit, "y", bound),
    ...(cached ? [trace("with page cache", lines.cache, "y", { line: { color: colours.muted, dash: "dot", width: 1.5 } })] : []),
    ...(lines.kills.length ? [trace("killed", lines.kills, "y", { mode: "markers", marker: { symbol: "x", size: 11, color: colours.red } })] : []),
    ...panels.flatMap(([axis, , used, reserved]) => [
      trace("used", used, axis, { ...measured(used), showlegend: false }),
      trace(axis === "y5" ? "slot" : "request", reserved, axis, { ...bound, showlegend: false }),
    ]),
    ...markTraces(marks, colours),
  ];
  // A long wait before the first attempt, or on hold after the last, would squeeze the attempts to a sliver.
  const [first, last] = [attempts[0].started, largest(attempts.map((each) => each.ended ?? now()))];
  const near = marks.map((mark) => mark.time).filter((time) => time > first - (last - first) / 2 && time < last + (last - first) / 2 + 5);
  const [from, to] = [Math.min(first, ...near), Math.max(last, ...near)];
  const span = (x0, x1, more) => ({ xref: "x", yref: "paper", x0: local(x0), x1: local(x1), y0: 0, y1: ceiling, layer: "below", ...more });
  const layout = {
    hovermode: "closest",
    hoverdistance: 40,
    xaxis: { ...TIME_AXIS, anchor: panels.at(-1)[0], range: [local(from - (to - from) / 40), local(to + (to - from) / 40)] },
    yaxis3: { domain: [1 - share(0.13), 1 - share(0.02)], range: [-0.5, 1.5], tickvals: [0, 1], ticktext: ["actions", "events"] },
    yaxis: { domain: [share(0.31 * panels.length), ceiling], range: [0, (1.08 * top) / by || 1], title: { text: `Memory (${unit})`, standoff: 14 }, tickformat: ",~f" },
    ...Object.fromEntries(panels.toReversed().map(([axis, text, used, reserved], place) => [
      axis.replace("y", "yaxis"),
      { domain: [share(0.31 * place), share(0.31 * place + 0.25)], range: [0, (1.25 * most(used, reserved)) / (divisors[axis] ?? 1) || 1], title: { text }, nticks: 4 },
    ])),
    shapes: [
      ...attempts.map((each) => span(each.started, each.ended ?? now(), { type: "rect", fillcolor: faint(colours.link, 0.07), line: { width: 0 } })),
      ...(at ? [span(at, at, { type: "line", line: { color: colours.violet, width: 1.5 } })] : []),
    ],
  };
  return { traces, layout };
}

export const FIGURES = {
  states,
  spread,
  job,
  memory: (figures, colours) => usage(figures, colours, unitFor(largest(figures[1]))),
  cores: (figures, colours) => usage(figures, colours, ["", 1]),
};
