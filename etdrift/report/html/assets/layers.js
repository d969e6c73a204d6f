// A case's layers in one run: the charts, and a table to search and sort. They share the chosen layer.

const ZOOMED_LAYERS = 40;

// A module may have several taps, which are then numbered.
function layerKeys({ name }) {
  const [totals, seen] = [new Map(), new Map()];
  const count = (counts, each) => counts.set(each, (counts.get(each) ?? 0) + 1).get(each);
  name.forEach((each) => count(totals, each));
  return name.map((each) => (totals.get(each) > 1 ? `${each}~${count(seen, each)}` : each));
}

function layerColumns(layers) {
  const inSteps = (at) => layers.steps[at] !== null;
  const text = (name) => ({ value: (at) => layers[name][at] ?? "", text: (at) => layers[name][at] ?? "" });
  const decibels = (name) => ({ number: true, value: (at) => layers[name][at], text: (at) => valueText(layers[name][at]) });
  const inItsUnit = (steps, db) => ({
    number: true,
    value: (at) => (inSteps(at) ? layers[steps][at] : layers[db][at]),
    text: (at) => (inSteps(at) ? valueText(layers[steps][at], "steps") : valueText(layers[db][at])),
    unit: inSteps,
    largestFirst: layers.hasSteps,
  });
  return {
    layer: text("layer"),
    op: text("op"),
    status: { ...text("status"), value: (at) => ["fail", "ambiguous", "uncompared", "pass"].indexOf(layers.status[at]) },
    local: inItsUnit("steps", "local"),
    limit: inItsUnit("stepLimit", "limit"),
    accumulated: decibels("accumulated"),
    "against eager": decibels("eager"),
    dtype: text("dtype"),
    "#": { number: true, value: (at) => at, text: (at) => String(at + 1) },
    note: text("reason"),
  };
}

class LayerPanel {
  // `address(key)` is a layer's link, and `firstChanged` names the layer to mark when none is a culprit.
  constructor(holder, layers, address, firstChanged) {
    Object.assign(this, { layers, address, keys: layerKeys(layers), index: range(layers.name.length), columns: layerColumns(layers) });
    this.window = [0, this.index.length - 1];
    this.marked = layers.culprit ?? this.find(firstChanged);
    this.charts = [...(layers.hasSteps ? ["steps"] : []), "decibels"].map((name) => this.chart(name));
    this.search = searchBox("Find a layer", () => this.filter());
    this.search.addEventListener("keydown", (event) => event.key === "Enter" && this.table.querySelector("tbody tr:not([hidden]) a")?.click());
    this.count = element("span", { className: "muted" });
    const zoom = (textContent, factor) => element("button", { type: "button", textContent, onclick: () => this.zoom(factor) });
    const zooms = this.index.length > ZOOMED_LAYERS / 2 && element("span", { className: "buttons" }, zoom("Zoom in", 1 / 4), zoom("Zoom out", 4), zoom("All", Infinity));
    holder.replaceChildren(
      element("div", { className: "bar" }, element("h3", {}, "Error by layer"), zooms),
      muted(
        "Local error is what a layer alone added, and is judged. Accumulated error is the backend's, with the layers before.",
        layers.quantized && " Against eager includes quantization, whose loss often shows after the layer that causes it: etdrift advise finds that layer.",
      ),
      this.markedLine(),
      ...this.charts.map((chart) => chart.frame),
      element("div", { className: "bar start" }, this.search, this.count),
      (this.scroller = element("div", { className: "scroll short" }, this.tabulate())),
    );
    this.filter();
  }

  find(key) {
    const named = this.index.filter((at) => this.keys[at] === key || this.layers.name[at] === key);
    return named.find((at) => this.layers.status[at] === "fail") ?? named[0] ?? null;
  }

  markedLine() {
    if (this.marked === null) return "";
    const link = element("a", { href: this.address(this.keys[this.marked]) }, this.title(this.marked));
    const culprit = this.marked === this.layers.culprit;
    return element("p", { className: `marked ${culprit ? "worse" : ""}` }, culprit ? "culprit: " : "first change: ", link);
  }

  title(at) {
    return `${this.layers.layer[at]} (${this.layers.op[at]})`;
  }

  chart(name) {
    const shown = Object.entries(this.columns).filter(([heading]) => !["#", "layer", "op", "dtype"].includes(heading));
    return new Chart(name, {
      label: "Error by layer",
      tickPixels: 34,
      describe: (at) => [this.title(at), ...shown.map(([heading, column]) => column.text(at) && `${heading}: ${column.text(at)}`)],
      choose: (at) => {
        this.clicked = at;
        go(this.address(this.keys[at]), false);
      },
      snaps: (at) => this.layers.status[at] === "fail" || at === this.marked,
      start: () => this.chosen ?? this.marked ?? 0,
    });
  }

  tabulate() {
    const columns = Object.entries(this.columns);
    const cell = (tag, column, child) => element(tag, { className: column.number ? "number" : "" }, child);
    const heads = columns.map(([heading, column], position) =>
      cell("th", column, element("button", { type: "button", onclick: () => this.sort(heads, position, column) }, heading)),
    );
    this.rows = this.index.map((at) => {
      const breakable = this.layers.layer[at].split(/(?<=\.)/).flatMap((part, number) => [number > 0 && element("wbr"), part]);
      const link = element("a", { href: this.address(this.keys[at]), tabIndex: -1 }, ...breakable);
      const cells = columns.map(([heading, column]) => cell("td", column, heading === "layer" ? link : column.text(at)));
      return element("tr", { className: this.layers.status[at] }, ...cells);
    });
    this.body = element("tbody", {}, ...this.rows);
    this.table = element("table", {}, element("thead", {}, element("tr", {}, ...heads)), this.body);
    this.enter = rove(this.table);
    return this.table;
  }

  // The first click puts the worst first. Steps and decibels are sorted apart, so each way begins with the worst of one.
  sort(heads, position, { value, unit = () => 0, largestFirst }) {
    const before = heads[position].ariaSort;
    const descending = before ? before === "ascending" : largestFirst;
    heads.forEach((head, each) => (head.ariaSort = each !== position ? null : descending ? "descending" : "ascending"));
    const compare = (a, b) => (descending ? -1 : 1) * ((a > b) - (a < b));
    const order = (a, b) => (value(a) === null) - (value(b) === null) || compare(unit(a), unit(b)) || compare(value(a), value(b));
    this.body.append(...this.index.toSorted(order).map((at) => this.rows[at]));
    this.scroller.scrollTop = 0;
    this.enter();
  }

  filter() {
    const { layer, op, status } = this.layers;
    this.rows.forEach((row, at) => (row.hidden = !matches(`${layer[at]} ${op[at]} ${status[at]}`, this.search)));
    const shown = this.rows.filter((row) => !row.hidden).length;
    this.count.textContent = `${shown < this.rows.length ? `${shown} of ` : ""}${counted(this.rows.length, "layer")}`;
    this.enter();
  }

  // Around the chosen layer, or else the marked one.
  zoom(factor) {
    const [first, last] = this.window;
    const count = clamp(Math.round((last - first + 1) * factor), Math.min(8, this.index.length), this.index.length);
    const middle = this.chosen ?? this.marked ?? (first + last) / 2;
    const start = clamp(Math.round(middle - count / 2), 0, this.index.length - count);
    this.window = [start, start + count - 1];
    return this.draw();
  }

  async draw() {
    const [first, last] = this.window;
    for (const chart of this.charts) await chart.draw({ ...this.layers, index: this.index, marked: this.marked, first, last });
  }

  // With no key, the table rests on the marked layer. A layer that the charts did not choose is zoomed to.
  async show(key) {
    this.rows[this.chosen]?.removeAttribute("aria-current");
    this.chosen = this.find(key);
    const row = this.rows[this.chosen ?? this.marked];
    if (this.chosen !== null) row.ariaCurrent = "true";
    if (row?.hidden) {
      this.search.value = "";
      this.filter();
    }
    if (row) {
      const top = row.offsetTop - this.scroller.scrollTop;
      if (top < 30 || top > this.scroller.clientHeight - 30) this.scroller.scrollTop = row.offsetTop - this.scroller.clientHeight / 2;
      this.enter(row.querySelector("a"));
    }
    this.charts.forEach((chart) => chart.mark(this.chosen ?? undefined));
    const far = this.chosen !== null && this.chosen !== this.clicked && this.index.length > 2 * ZOOMED_LAYERS;
    if (far) await this.zoom(ZOOMED_LAYERS / (this.window[1] - this.window[0] + 1));
    else if (!this.charts[0].record) await this.draw();
  }
}

// Shows the layer that an address names, if any, in the `panel` of a `section`. Gives the function that scrolls there.
async function followLayer(section, panel, key) {
  if (panel) await panel.show(key);
  const link = panel?.rows?.[panel.chosen]?.querySelector("a");
  if (key && !link) sayMissing(`This case has no layer "${key}" in this run.`);
  return () => {
    if (!(link && section.contains(document.activeElement))) jumpTo(section.querySelector(":scope > summary") ?? section);
    const { top, bottom } = link?.getBoundingClientRect() ?? {};
    if (top < 0 || bottom > innerHeight) link.scrollIntoView({ block: "center" });
  };
}
