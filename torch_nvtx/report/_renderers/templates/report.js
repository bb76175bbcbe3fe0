"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const time = (ms) => ms.toFixed(ms >= 1 ? 2 : 3);
const count = (calls) => String(Math.round(calls * 100) / 100);

const COLORS = { forward: "#8db8f2", recompute: "#f2d283", backward: "#f4a48c", comm: "#9fd6b8", other: "#c9ced6" };
const FORMATS = { ns: time, count, fraction: (share) => (100 * share).toFixed(1) + "%" };
const COLUMNS = [
  ["name", "Range"],
  ["class", "Class"],
  ...data.columns.map(([key, title, unit]) => [key, title, FORMATS[unit]]),
];
const MAX_SHOWN = 3000;

const state = { rank: null, rows: null, sort: null, descending: true, closed: new Set(), chosen: null };

// Names only ever become text nodes.
function add(parent, tag, text = "", className = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  element.className = className;
  return element;
}

function matching() {
  const wanted = byId("search").value.trim().toLowerCase();
  if (!wanted) return null;
  const found = new Set();
  for (const row of state.rank.rows) {
    if (!`${row.name} ${row.class ?? ""}`.toLowerCase().includes(wanted)) continue;
    for (let at = row; at && !found.has(at.id); at = state.rows.get(at.parent)) found.add(at.id);
  }
  return found;
}

function compare(a, b) {
  if (!state.sort) return 0;
  const [x, y] = [a[state.sort] ?? -1, b[state.sort] ?? -1];
  const order = typeof x === "string" ? x.localeCompare(y, "en", { numeric: true }) : x - y;
  return state.descending ? -order : order;
}

function drawHead(columns) {
  const head = document.createElement("tr");
  for (const [key, title, format] of columns) {
    const cell = add(head, "th", "", format ? "" : "text");
    if (key === state.sort) cell.ariaSort = state.descending ? "descending" : "ascending";
    add(cell, "button", title);
    cell.onclick = () => {
      state.descending = key === state.sort ? !state.descending : Boolean(format);
      state.sort = key;
      drawTable();
    };
  }
  byId("layers").tHead.replaceChildren(head);
}

function drawRow(body, columns, row, depth, isParent) {
  const line = add(body, "tr", "", row === state.chosen ? "chosen" : "");
  line.onclick = () => choose(row);
  const first = add(line, "td", "", "text");
  first.style.paddingLeft = `${Math.min(depth, 20) * 14}px`;
  const sign = state.closed.has(row.id) ? "\u25B8" : "\u25BE";
  const toggle = add(first, isParent ? "button" : "span", isParent ? sign : "", "toggle");
  toggle.onclick = () => state.closed.delete(row.id) || state.closed.add(row.id);
  add(first, "button", row.name, "name");
  for (const [key, , format] of columns.slice(1)) {
    add(line, "td", row[key] == null ? "" : (format ?? String)(row[key]), format ? "" : "text");
  }
}

function drawTable() {
  const used = ([key]) => key === "name" || state.rank.rows.some((row) => (row[key] ?? "") !== "");
  const columns = COLUMNS.filter(used);
  drawHead(columns);
  const found = matching();
  const children = new Map();
  for (const row of state.rank.rows.filter((row) => !found || found.has(row.id)).sort(compare)) {
    if (!children.has(row.parent)) children.set(row.parent, []);
    children.get(row.parent).push(row);
  }
  const below = (id, depth) => (children.get(id) ?? []).map((row) => [row, depth]).reverse();
  const body = document.createDocumentFragment();
  const waiting = below(null, 0);
  for (let shown = 0; waiting.length && shown < MAX_SHOWN; shown++) {
    const [row, depth] = waiting.pop();
    drawRow(body, columns, row, depth, children.has(row.id));
    if (found || !state.closed.has(row.id)) below(row.id, depth + 1).forEach((next) => waiting.push(next));
  }
  if (waiting.length) add(add(body, "tr"), "td", "More rows follow. Search, or close some.", "text");
  byId("layers").tBodies[0].replaceChildren(body);
}

function choose(row) {
  state.chosen = row;
  const kernels = [...(row?.kernels ?? [])].sort((a, b) => b[3] - a[3]);
  byId("chosen").textContent = row ? `Top kernels of ${row.name}` : "Kernels";
  const none = data.clock === "GPU" ? "It launched none." : "This profile holds no GPU work.";
  byId("hint").textContent = kernels.length ? "" : row || data.clock !== "GPU" ? none : "Choose a row.";
  const table = byId("kernels");
  table.tHead.replaceChildren();
  table.tBodies[0].replaceChildren();
  if (kernels.length) {
    const head = add(table.tHead, "tr");
    ["Kernel", "Phase", "Calls", "ms"].forEach((title, at) => add(head, "th", title, at ? "" : "text"));
  }
  for (const [name, phase, calls, ms] of kernels) {
    const line = add(table.tBodies[0], "tr");
    add(line, "td", name.length > 140 ? name.slice(0, 140) + "\u2026" : name, "text").title = name;
    [phase, count(calls), time(ms)].forEach((text) => add(line, "td", text));
  }
  drawTable();
}

// Plotly reads tags in a label, and decodes these entities.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

// One tree per phase, built from own times so that no time is drawn twice.
function drawChart() {
  const nodes = [{ id: "all", parent: "", label: "all", value: 0, color: "#e8ebf0" }];
  for (const [phase, color] of Object.entries(COLORS)) {
    const sums = new Map();
    for (const row of [...state.rank.rows].reverse()) {
      const sum = (sums.get(row.id) ?? 0) + (row.ownByPhase[phase] ?? 0);
      sums.set(row.id, sum);
      sums.set(row.parent, (sums.get(row.parent) ?? 0) + sum);
    }
    if (!sums.get(null)) continue;
    nodes.push({ id: phase, parent: "all", label: phase, value: 0, sum: sums.get(null), color });
    nodes[0].sum = (nodes[0].sum ?? 0) + sums.get(null);
    for (const row of state.rank.rows.filter((row) => sums.get(row.id) > 0)) {
      const parent = row.parent === null ? phase : `${phase} ${row.parent}`;
      const [value, sum] = [row.ownByPhase[phase] ?? 0, sums.get(row.id)];
      const prefix = `${state.rows.get(row.parent)?.name}.`;
      const label = plain(row.name.startsWith(prefix) ? row.name.slice(prefix.length) : row.name);
      nodes.push({ id: `${phase} ${row.id}`, parent, label, name: plain(row.name), value, sum, color });
    }
  }
  const all = (key) => nodes.map((node) => node[key]);
  const icicle = {
    type: "icicle",
    ids: all("id"),
    parents: all("parent"),
    labels: all("label"),
    values: all("value"),
    customdata: nodes.map((node) => [node.name ?? node.label, node.sum]),
    marker: { colors: all("color"), line: { color: "#fff", width: 1 } },
    hovertemplate: "%{customdata[0]}<br>%{customdata[1]:.3f} ms<extra></extra>",
    tiling: { orientation: "v" },
    leaf: { opacity: 1 },
    textposition: "middle center",
    sort: false,
    maxdepth: 7,
  };
  const layout = { margin: { t: 22, r: 0, b: 8, l: 0 }, uniformtext: { minsize: 11, mode: "hide" } };
  Plotly.newPlot("chart", [icicle], layout, { displayModeBar: false, responsive: true });
  byId("chart").on("plotly_icicleclick", (event) => {
    choose(state.rows.get(Number(event.points[0].id?.split(" ")[1])) ?? null);
  });
}

function show() {
  const ranks = data.kinds[byId("kind")?.value ?? 0];
  // Not every rank has steps of every kind.
  const rank = (state.rank = ranks.find((each) => String(each.rank) === byId("rank")?.value) ?? ranks[0]);
  if (byId("rank")) byId("rank").value = rank.rank;
  state.rows = new Map(rank.rows.map((row) => [row.id, row]));
  byId("summary").textContent = rank.steps
    ? `${data.clock} ms per step, from ${rank.steps} step${rank.steps > 1 ? "s" : ""} of ${time(rank.wall)} ms`
    : `${data.clock} ms in all`;
  drawChart();
  choose(null);
}

byId("search").oninput = drawTable;
for (const id of ["kind", "rank"]) byId(id)?.addEventListener("change", show);
show();
