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
  const judged = (steps, db) => (at) => (inSteps(at) ? valueText(layers[steps][at], "steps") : valueText(layers[db][at]));
  // Steps and decibels sort together by how far a layer is from its limit.
  const margin = (at) =>
    inSteps(at)
      ? -20 * Math.log10(layers.steps[at] / (layers.stepLimit[at] || 1) || 1e-9)
      : layers.local[at] === null ? null : layers.local[at] - (layers.limit[at] ?? 0);
  const loss = (at) => layers.loss[at];
  return {
    "#": { number: true, value: (at) => at, text: (at) => String(at + 1) },
    layer: text("layer"),
    op: text("op"),
    status: { ...text("status"), value: (at) => ["fail", "ambiguous", "uncompared", "pass"].indexOf(layers.status[at]) },
    local: { number: true, value: margin, text: judged("steps", "local") },
    limit: { number: true, value: (at) => (inSteps(at) ? layers.stepLimit : layers.limit)[at], text: judged("stepLimit", "limit") },
    accumulated: decibels("accumulated"),
    "against eager": decibels("eager"),
    ...(layers.loss.length && {
      "quantization loss": { number: true, value: (at) => (loss(at) === null ? null : -loss(at)), text: (at) => (loss(at) === null ? "" : `${loss(at).toFixed(1)}%`) },
    }),
    dtype: text("dtype"),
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
    this.search.onkeydown = (event) => event.key === "Enter" && this.table.querySelector("tbody tr:not([hidden]) a")?.click();
    this.count = element("span", { className: "muted" });
    const zoom = (textContent, factor) => element("button", { type: "button", textContent, onclick: () => this.zoom(factor) });
    const zooms = this.index.length > ZOOMED_LAYERS / 2 && element("span", { className: "buttons" }, zoom("Zoom in", 1 / 4), zoom("Zoom out", 4), zoom("All", Infinity));
    holder.replaceChildren(
      element("div", { className: "bar" }, element("h3", {}, "Error by layer"), zooms),
      muted(
        "Local error is what a layer alone added, and is judged. Accumulated error is the backend's, with the layers before.",
        layers.loss.length > 0 && " Against eager has quantization in it, and the table gives each layer's share of that loss.",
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
        this.rows[at].querySelector("a").click();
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
      const link = element("a", { href: this.address(this.keys[at]), tabIndex: -1 }, this.layers.layer[at]);
      const cells = columns.map(([heading, column]) => cell("td", column, heading === "layer" ? link : column.text(at)));
      return element("tr", { className: this.layers.status[at] }, ...cells);
    });
    this.body = element("tbody", {}, ...this.rows);
    this.table = element("table", {}, element("thead", {}, element("tr", {}, ...heads)), this.body);
    this.enter = rove(this.table);
    return this.table;
  }

  // The first click puts the worst first.
  sort(heads, position, { value }) {
    const reversed = heads[position].ariaSort === "ascending";
    heads.forEach((head, each) => (head.ariaSort = each !== position ? null : reversed ? "descending" : "ascending"));
    const order = (a, b) => (a === null) - (b === null) || (reversed ? -1 : 1) * ((a > b) - (a < b));
    this.body.append(...this.index.toSorted((a, b) => order(value(a), value(b))).map((at) => this.rows[at]));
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
