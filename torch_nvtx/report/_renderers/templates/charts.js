// The charts. Each is drawn only where it has data.
const SMALLEST_TILE = 0.002;
const SERIES = ["forward", "backward", "comm", "recompute"];

// Plotly reads tags in a label, and decodes these entities.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const color = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const tail = (text, most) => (text.length > most ? `\u2026${text.slice(1 - most)}` : text);
const axis = (title, more = {}) => ({
  title: { text: title, standoff: 6 },
  gridcolor: color("rule"),
  zerolinecolor: color("rule"),
  automargin: true,
  ...more,
});

// Returns a function that draws it, since the panels' widths are known only once all are there.
function chart(id, title, traces, layout, onClick) {
  const panel = add(byId("charts"), "div", "", id === "icicle" ? "panel wide" : "panel");
  add(panel, "h2", title);
  const element = add(panel, "div");
  Object.assign(element, { id, role: "img", ariaLabel: title });
  element.style.height = `${layout.height ?? 260}px`;
  const shared = {
    margin: { t: 6, r: 8, b: 8, l: 8 },
    font: { family: "system-ui, sans-serif", size: 12, color: color("text") },
    paper_bgcolor: color("panel"),
    plot_bgcolor: color("panel"),
    showlegend: false,
  };
  return () => {
    Plotly.newPlot(element, traces, { ...shared, ...layout }, { displayModeBar: false, responsive: true });
    if (onClick) element.on("plotly_click", (event) => onClick(event.points[0]));
  };
}

// A tile is as wide as its row's time.
function icicle({ rows, tree }) {
  const tiles = rows.filter((row) => row.share >= SMALLEST_TILE);
  if (!tiles.some((row) => row.parent >= 0)) return null;
  const places = new Map(tiles.map((row, at) => [row, String(at)]));
  const below = (row) => row.children.filter((child) => places.has(child));
  // It opens where the time first divides: above that, every level would look the same.
  const total = (row) => sum(row.parts);
  const mainChild = (row) => below(row).find((child) => total(child) >= 0.75 * sum(below(row).map(total)));
  let top = tree.root;
  while (mainChild(top) && below(mainChild(top)).length) top = mainChild(top);
  const [COMM, OTHER] = [3, 4];
  const colorOf = (row) =>
    color(row.parts[COMM] > total(row) / 2 ? "comm" : row.parts[OTHER] > total(row) / 2 ? "other" : "tile");
  const trace = {
    type: "icicle",
    ids: ["all", ...places.values()],
    parents: ["", ...tiles.map((row) => places.get(row.above) ?? "all")],
    labels: ["all", ...tiles.map((row) => plain(row.name ?? ""))],
    values: [0, ...tiles.map((row) => Math.max(total(row) - sum(below(row).map(total)), 0))],
    text: ["", ...tiles.map((row) => `${time(total(row))} ms`)],
    marker: {
      colors: [color("other"), ...tiles.map(colorOf)],
      line: { color: color("panel"), width: 1.5 },
    },
    level: places.get(top) ?? "all",
    maxdepth: 4,
    hovertemplate: "%{label}<br>%{text}<extra></extra>",
    textfont: { color: "#10151c" },
    pathbar: { thickness: 24, textfont: { color: "#10151c", size: 12 } },
    textposition: "middle center",
    tiling: { orientation: "v" },
    leaf: { opacity: 1 },
    sort: false,
  };
  const layout = { margin: { t: 30, r: 0, b: 0, l: 0 }, uniformtext: { minsize: 11, mode: "hide" } };
  const onClick = (point) => tree.choose(tiles[Number(point.id)] ?? null);
  return chart("icicle", "Time by layer", [trace], layout, onClick);
}

function stepTimes({ rank }) {
  const times = rank.stepTimes ?? [];
  if (times.length < 2) return null;
  const trace = {
    type: times.length > 100 ? "scatter" : "bar",
    x: times.map((_, at) => at + 1),
    y: times,
    marker: { color: color("forward") },
    hovertemplate: "step %{x}: %{y} ms<extra></extra>",
  };
  const xaxis = axis("Step", { showgrid: false, dtick: times.length < 15 ? 1 : null });
  return chart("steps", "Time per step", [trace], { xaxis, yaxis: axis("ms", { rangemode: "tozero" }) });
}

function roofline({ rank, rows, tree }) {
  const hasRate = (row) => Object.values(row.phases ?? {}).some((phase) => phase.tflops);
  const innermost = rows.filter((row) => hasRate(row) && !row.children.some(hasRate)).slice(0, 3000);
  const traces = [["forward", "circle"], ["backward", "diamond"]].map(([phase, symbol]) => {
    const points = innermost.filter((row) => row.phases[phase]?.tflops && row.phases[phase].gbps);
    return {
      name: phase,
      mode: "markers",
      x: points.map((row) => (1000 * row.phases[phase].tflops) / row.phases[phase].gbps),
      y: points.map((row) => row.phases[phase].tflops),
      text: points.map((row) => plain(tail(row.path ?? "", 70))),
      marker: { symbol, color: color(phase), size: points.map((row) => 7 + 22 * Math.sqrt(row.share)) },
      hovertemplate: "%{text}<br>%{y:.3g} TFLOP/s at %{x:.3g} FLOP/byte<extra></extra>",
      meta: points.map((row) => rows.indexOf(row)),
    };
  });
  const intensities = traces.flatMap((trace) => trace.x);
  if (!intensities.length) return null;
  if (rank.peakTflops && rank.peakGbps) {
    const ridge = (1000 * rank.peakTflops) / rank.peakGbps;
    const x = [Math.min(...intensities, ridge) / 2, ridge, Math.max(...intensities, ridge) * 2];
    const y = x.map((intensity) => Math.min(intensity / ridge, 1) * rank.peakTflops);
    traces.push({ name: plain(`peak, ${rank.type}`), mode: "lines", x, y, line: { color: color("quiet") } });
  }
  const log = { type: "log", dtick: "D2", tickformat: "~r", minorloglabels: "complete" };
  const layout = { xaxis: axis("FLOP per byte", log), yaxis: axis("TFLOP/s", log), showlegend: true };
  const onClick = (point) => tree.reveal(rows[point.data.meta?.[point.pointIndex]]);
  return chart("roofline", "Roofline", traces, layout, onClick);
}

// The level as a line, with a dot for each allocation of the layers that allocate most.
function memory({ rank, rowOf, levels, tree }) {
  if (!levels?.length) return null;
  const [unit, bytes] = rank.memory >= 2 ** 31 ? ["GiB", 2 ** 30] : ["MiB", 2 ** 20];
  const place = (points) => ({ x: points.map(([ns]) => ns / 1e6), y: points.map(([, level]) => level / bytes) });
  const rises = new Map();
  levels.forEach((point, at) => {
    const [row, rise] = [rowOf.get(point[2]), at && point[1] - levels[at - 1][1]];
    if (!row || rise <= 0) return;
    if (!rises.has(row)) rises.set(row, { row, total: 0, points: [] });
    rises.get(row).total += rise;
    rises.get(row).points.push(point);
  });
  const largest = [...rises.values()].sort((a, b) => b.total - a.total).slice(0, 4);
  const names = (points) => points.map((point) => plain(tail(rowOf.get(point[2])?.path ?? "", 70)));
  const hovertemplate = `%{text}<br>%{y:,.1f} ${unit}<extra></extra>`;
  const traces = [
    { ...place(levels), text: names(levels), hovertemplate, showlegend: false, mode: "lines", line: { shape: "hv", width: 1.2, color: color("quiet") } },
    ...largest.map(({ row, points }, at) => ({
      ...place(points),
      name: plain(tail(row.path ?? "", 22)),
      text: names(points),
      hovertemplate,
      mode: "markers",
      marker: { size: 6, color: color(SERIES[at]), symbol: at },
    })),
  ];
  const onClick = ({ curveNumber, pointIndex }) =>
    tree.reveal(largest[curveNumber - 1]?.row ?? rowOf.get(levels[pointIndex][2]));
  const layout = { xaxis: axis("ms"), yaxis: axis(unit), showlegend: true };
  return chart("memory", "Memory over the step with the peak", traces, layout, onClick);
}

function acrossRanks({ kind }) {
  if (!kind.acrossRanks) return null;
  const { names, times } = kind.acrossRanks;
  const lowerMedian = (values) => [...values].sort((a, b) => a - b)[(values.length - 1) >> 1];
  const excess = times.map((row) => row.map((ms) => ms - lowerMedian(row)));
  const step = lowerMedian(kind.ranks.map((rank) => rank.wall));
  const trace = {
    type: "heatmap",
    x: kind.ranks.map((rank) => String(rank.rank)),
    y: names.map((_, at) => at),
    z: excess,
    customdata: times,
    zmin: 0,
    zmax: Math.max(highest(excess.flat()), 0.05 * step), // so that noise stays pale
    colorscale: [[0, color("hover")], [1, color("slower")]],
    colorbar: { thickness: 10, outlinewidth: 0 },
    xgap: 1,
    ygap: 1,
    hovertemplate: "rank %{x}: %{customdata} ms<extra></extra>",
  };
  const ticks = { tickvals: trace.y, ticktext: names.map((name) => plain(tail(name, 34))) };
  const layout = {
    height: Math.max(260, 50 + 17 * names.length),
    xaxis: axis("Rank", { type: "category", showgrid: false }),
    yaxis: axis("", { ...ticks, autorange: "reversed", showgrid: false, zeroline: false }),
  };
  return chart("ranks", "Own time above the median rank's, in ms", [trace], layout);
}

function drawCharts(shown) {
  byId("charts").querySelectorAll(".js-plotly-plot").forEach((element) => Plotly.purge(element));
  byId("charts").replaceChildren();
  [icicle, stepTimes, roofline, memory, acrossRanks].map((make) => make(shown)).forEach((draw) => draw?.());
}
