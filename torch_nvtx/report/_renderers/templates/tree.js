// The tree of rows. Only the lines in sight are elements, so its size hardly matters.
const LINE_HEIGHT = 22;
const MOST_LINES_IN_SIGHT = 60;

class Tree {
  // A column has a title and a width, a `value` to sort by, and a `format` or a way to `draw` itself.
  constructor(onChoose) {
    Object.assign(this, { onChoose, element: byId("tree"), sorting: null, descending: true });
    this.element.onscroll = () => this.drawLines();
    this.element.onkeydown = (event) => this.onKey(event);
    byId("search").oninput = () => this.search();
    byId("search").onkeydown = (event) => {
      if (event.key !== "Enter" && event.key !== "ArrowDown") return;
      event.preventDefault();
      this.element.focus();
      this.choose(this.lines.find((row) => this.matches(row)) ?? null);
    };
  }

  // Each row names its parent by its place in the list, and comes after it.
  show(rows, columns, startsOpen) {
    this.root = { children: [], depth: -1, isOpen: true };
    for (const row of rows) {
      row.above = rows[row.parent] ?? this.root;
      row.above.children.push(row);
      Object.assign(row, { children: [], depth: row.above.depth + 1 });
      row.isOpen ??= startsOpen(row);
    }
    Object.assign(this, { rows, columns, chosen: null });
    this.element.style.setProperty("--columns", columns.map((column) => column.width).join(" "));
    this.element.scrollTop = 0;
    this.search();
    this.onChoose(null);
  }

  matches(row) {
    return `${row.name} ${row.path ?? ""} ${row.class ?? ""}`.toLowerCase().includes(this.wanted);
  }

  search() {
    this.wanted = byId("search").value.trim().toLowerCase();
    this.found = this.wanted ? new Set() : null;
    for (const row of this.wanted ? this.rows.filter((row) => this.matches(row)) : []) {
      for (let at = row; at && !this.found.has(at); at = at.above) this.found.add(at);
    }
    this.list();
  }

  ordered(rows) {
    const value = this.columns.find((column) => column.title === this.sorting)?.value;
    if (!value) return rows;
    const collator = new Intl.Collator("en", { numeric: true });
    const order = (a, b) => (typeof a === "string" ? collator.compare(a, b) : (a ?? 0) - (b ?? 0));
    return [...rows].sort((a, b) => order(value(a), value(b)) * (this.descending ? -1 : 1));
  }

  list() {
    this.lines = [];
    for (const waiting = [this.root]; waiting.length; ) {
      const row = waiting.pop();
      if (row !== this.root) this.lines.push(row);
      if (!row.isOpen && !this.found) continue;
      const children = this.ordered(row.children.filter((child) => this.found?.has(child) ?? true));
      for (let at = children.length; at-- > 0; ) waiting.push(children[at]);
    }
    this.drawHead();
    this.drawLines();
  }

  drawHead() {
    byId("head").replaceChildren();
    this.columns.forEach(({ title }, at) => {
      const cell = add(byId("head"), "div", "", at ? "" : "label");
      cell.role = "columnheader";
      if (!title) return;
      if (title === this.sorting) cell.ariaSort = this.descending ? "descending" : "ascending";
      add(cell, "button", title).onclick = () => {
        this.descending = title === this.sorting ? !this.descending : at > 0;
        this.sorting = title;
        this.list();
        this.element.focus({ preventScroll: true });
      };
    });
  }

  drawLines() {
    const body = byId("lines");
    body.style.height = `${Math.max(this.lines.length, 1) * LINE_HEIGHT}px`;
    const first = Math.max(Math.floor(this.element.scrollTop / LINE_HEIGHT) - 5, 0);
    const inSight = this.lines.slice(first, first + MOST_LINES_IN_SIGHT);
    body.replaceChildren(...inSight.map((row, at) => this.lineOf(row, first + at)));
    if (!this.lines.length) add(body, "span", "No rows.", "class");
  }

  lineOf(row, place) {
    const line = document.createElement("div");
    Object.assign(line, { className: "line", role: "row", ariaLevel: row.depth + 1 });
    line.ariaSelected = row === this.chosen;
    line.style.top = `${place * LINE_HEIGHT}px`;
    line.onclick = () => this.choose(row === this.chosen ? null : row);
    const label = add(line, "div", "", "label");
    label.title = row.path ?? "";
    label.style.paddingLeft = `${Math.min(row.depth, 14) * 11}px`;
    const toggle = add(label, "span", "", "toggle");
    if (row.children.length) {
      line.ariaExpanded = row.isOpen || Boolean(this.found);
      toggle.textContent = row.isOpen || this.found ? "\u25BE" : "\u25B8";
      toggle.onclick = (event) => {
        event.stopPropagation();
        this.setOpen(row, !row.isOpen);
      };
    }
    add(label, "span", row.name ?? "(no name)", "name");
    if (row.class && !row.name?.includes(row.class)) add(label, "span", row.class, "class");
    for (const { value, format, draw, style } of this.columns.slice(1)) {
      if (draw) draw(line, row);
      else add(line, "div", value(row) ? format(value(row)) : "", style?.(row));
    }
    for (const cell of line.children) cell.role = "gridcell";
    return line;
  }

  setOpen(row, isOpen) {
    row.isOpen = isOpen;
    this.list();
  }

  choose(row) {
    this.chosen = row;
    if (row && this.found && !this.found.has(row)) {
      byId("search").value = "";
      this.found = null;
    }
    for (let at = row?.above; at; at = at.above) at.isOpen = true;
    this.list();
    if (row) {
      const { element } = this;
      const top = this.lines.indexOf(row) * LINE_HEIGHT;
      const lowest = top + 2 * LINE_HEIGHT - element.clientHeight;
      element.scrollTop = Math.min(Math.max(element.scrollTop, lowest), top);
    }
    this.onChoose(row);
  }

  // For a link from elsewhere on the page.
  reveal(row) {
    this.choose(row ?? null);
    this.element.scrollIntoView({ block: "nearest" });
    this.element.focus({ preventScroll: true });
  }

  onKey(event) {
    const row = this.chosen;
    const [at, last] = [this.lines.indexOf(row), this.lines.length - 1];
    const page = Math.floor(this.element.clientHeight / LINE_HEIGHT) - 2;
    const go = (place) => this.choose(this.lines[Math.min(Math.max(place, 0), last)] ?? null);
    const action = {
      ArrowDown: () => go(at + 1),
      ArrowUp: () => go(at - 1),
      PageDown: () => go(at + page),
      PageUp: () => go(at - page),
      Home: () => go(0),
      End: () => go(last),
      ArrowRight: () => (row?.children.length && !row.isOpen ? this.setOpen(row, true) : go(at + 1)),
      ArrowLeft: () =>
        row?.children.length && row.isOpen ? this.setOpen(row, false) : go(this.lines.indexOf(row?.above)),
      Escape: () => this.choose(null),
    }[event.key];
    if (!action || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    action();
  }
}

const NAME_COLUMN = { title: "Layer", width: "minmax(150px, 1fr)", value: (row) => row.name ?? "" };
