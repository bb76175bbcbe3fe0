// Elements and numbers. Names only ever become text nodes.
const byId = (id) => document.getElementById(id);
const overview = JSON.parse(byId("overview").textContent);
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const highest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), 0);

function add(parent, tag, text = "", className = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  if (className) element.className = className;
  return element;
}

const fixed = (number, digits) =>
  number.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
const time = (ms) => fixed(ms, Math.abs(ms) >= 100 ? 1 : Math.abs(ms) >= 1 ? 2 : 3);
const count = (number) => number.toLocaleString("en", { maximumFractionDigits: 2 });
const percent = (share) => `${fixed(100 * share, 1)}%`;
const rate = (number) => number.toLocaleString("en", { maximumSignificantDigits: 3 });

function scaled(number, base, units) {
  const power = Math.floor(Math.log(Math.abs(number) || 1) / Math.log(base));
  const place = Math.min(Math.max(power, 0), units.length - 1);
  return `${rate(number / base ** place)} ${units[place]}`.trim();
}
const size = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const large = (number) => scaled(number, 1000, ["", "k", "M", "G", "T", "P"]);
const flops = (number) => scaled(number, 1000, ["FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP", "PFLOP"]);

// `whole` is the time that fills the bar.
function addBar(parent, parts, whole) {
  const bar = add(parent, "div", "", "bar");
  overview.parts.forEach(([key], at) => {
    if (!parts[at]) return;
    const part = add(bar, "div");
    part.style.flex = `0 0 ${(100 * parts[at]) / whole}%`;
    part.style.background = `var(--${key})`;
  });
  return bar;
}

function addCard(title, figure, remark) {
  const card = add(byId("summary"), "div", "", "panel");
  add(card, "p", title, "quiet");
  if (figure) add(card, "p", figure, "figure");
  if (remark) add(card, "p", remark, "quiet");
  return card;
}

function addTable(parent, titles, lines, className = "") {
  const table = add(parent, "table", "", className);
  const head = add(table, "tr");
  titles.forEach((title) => add(head, "th", title));
  for (const cells of lines) {
    const line = add(table, "tr");
    cells.forEach((text) => (add(line, "td", text).title = text));
  }
}
