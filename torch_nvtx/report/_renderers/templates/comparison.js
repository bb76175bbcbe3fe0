// What the page shows of a comparison. A change is its time before, its time after, and whether it is clear.
const signed = (format) => (number) => (number > 0 ? "+" : "") + format(number);
const changesOf = (row) => Object.values(row.changes ?? {});
const side = (row, at) => sum(changesOf(row).map((change) => change[at] ?? 0));
const difference = ([before, after]) => (after ?? 0) - (before ?? 0);
const growth = (before, after) => (before && after ? signed(percent)(after / before - 1) : before ? "gone" : "new");
const verdict = (change) => (change > 0 ? "slower" : change < 0 ? "faster" : "quiet");

// Noise in one part must not colour the row, so most of its change has to be clear.
function styleOf(row) {
  const [all, clear] = [changesOf(row), changesOf(row).filter((change) => change[2])].map((c) => sum(c.map(difference)));
  return verdict(all && clear / all > 0.5 ? all : 0);
}

const costTitle = (key, phase) =>
  ({ flops: phase === "step" ? "FLOPs" : `FLOPs, ${phase}`, memory_kept_bytes: "Memory kept" })[key] ?? "Peak memory";
const costFormat = (key) => (key === "flops" ? large : size);

function drawSummary({ rank }) {
  const titles = { step: rank.changes.duration ? "The GPU's work in a step" : "Step", duration: "Step" };
  for (const [phase, change] of Object.entries(rank.changes).reverse()) {
    const [before, after, isClear] = change;
    const remark = `${time(before)} \u2192 ${time(after)} ms${isClear ? "" : ", within the noise"}`;
    const card = addCard(titles[phase], growth(before, after), remark);
    card.children[1].classList.add(verdict(isClear ? difference(change) : 0));
  }
  for (const [key, phase, before, after] of rank.costs) {
    addCard(costTitle(key, phase), growth(before, after), [before, after].map(costFormat(key)).join(" \u2192 "));
  }
}

function drawDetails(panel, row, { rows }) {
  if (!row) {
    add(panel, "h2", "Largest changes of their own");
    const change = (each) => side(each, 1) - side(each, 0);
    const own = rows.map((each) => [each, change(each) - sum(each.children.map(change))]);
    const largest = own.filter(([, ms]) => Math.abs(ms) >= 0.001).sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
    const name = (each) => (each.depth > 1 ? `${each.above.name} \u203A ${each.name}` : (each.name ?? ""));
    addTable(panel, ["Row", "ms"], largest.slice(0, 12).map(([each, ms]) => [name(each), signed(time)(ms)]), "kernels");
    return;
  }
  add(panel, "h2", row.path ?? row.name);
  const line = (title, format, before, after) => [title, ...[before, after].map((n) => (n ? format(n) : "")), growth(before, after)];
  const times = overview.parts.filter(([key]) => row.changes?.[key]?.slice(0, 2).some(Boolean));
  addTable(panel, ["", "Before", "After", ""], [
    ...times.map(([key, title]) => line(`${title}, ms`, time, ...row.changes[key])),
    ...(row.costs ?? []).map(([key, phase, before, after]) => line(costTitle(key, phase), costFormat(key), before, after)),
  ]);
}

function draw(shown) {
  const { rows, tree } = shown;
  const change = (row) => side(row, 1) - side(row, 0);
  const largest = highest(rows.map((row) => Math.abs(change(row)))) || 1;
  // Faster goes left of the middle, and slower right.
  const drawBar = (line, row) => {
    const [part, width] = [add(add(line, "div", "", "bar"), "div"), (50 * Math.abs(change(row))) / largest];
    const marginLeft = `${change(row) < 0 ? 50 - width : 50}%`;
    Object.assign(part.style, { width: `${width}%`, marginLeft, background: `var(--${styleOf(row)})` });
  };
  const columns = [
    NAME_COLUMN,
    { title: "Before", width: "72px", value: (row) => side(row, 0), format: time },
    { title: "After", width: "72px", value: (row) => side(row, 1), format: time },
    { title: "Change", width: "76px", value: change, format: signed(time), style: styleOf },
    {
      title: "%",
      width: "76px",
      value: (row) => (side(row, 0) ? change(row) / side(row, 0) : Number(side(row, 1) > 0)),
      draw: (line, row) => add(line, "div", change(row) ? growth(side(row, 0), side(row, 1)) : "", styleOf(row)),
    },
    { width: "clamp(80px, 18%, 220px)", draw: drawBar },
  ];
  byId("unit").textContent = `${overview.clock} ms per step`;
  drawSummary(shown);
  tree.show(rows, columns, (row) => rows.length < 60 || Math.abs(change(row)) >= 0.05 * largest);
}
