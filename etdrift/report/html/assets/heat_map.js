// Layers by nights. Where error entered, a block of colour has its upper left corner.

const NOISE_FLOOR_DB = 80; // as in figures.py
const HEAT_PIXELS = 420;
const NAMED_PIXELS = 15;
const SHADES = 50; // neighbouring nights of one shade are one cell, so that a year stays light

const audible = (value) => Math.min(value, NOISE_FLOOR_DB);
// Each gives a shade from -1, much better, to 1, much worse. `first` is the layer's figure on its first night here.
const HEAT_MODES = {
  "loss against eager since the first run": {
    scale: "Orange lost and blue gained, by up to 10 dB. Figures above 80 dB count as equal.",
    shade: (layers, at, first) => (layers.eager[at] === null ? null : (audible(first) - audible(layers.eager[at])) / 10),
  },
  "local error, against its limit": {
    scale: "Orange is at the limit, and plain is 40 dB or all its steps from it.",
    shade: ({ steps, stepLimit, local, limit }, at) =>
      steps[at] !== null ? steps[at] / (stepLimit[at] || 1) : local[at] === null ? null : Math.max(0, 1 - (local[at] - (limit[at] ?? NOISE_FLOOR_DB)) / 40),
  },
  "SQNR against eager": {
    scale: "Orange is 0 dB, and plain is 60 or more.",
    shade: (layers, at) => (layers.eager[at] === null ? null : Math.max(0, 1 - layers.eager[at] / 60)),
  },
};

class HeatMap {
  constructor(holder, nights, choose) {
    Object.assign(this, { nights, rows: [] });
    this.mode = element("select", { ariaLabel: "What the colours show", onchange: () => this.paint() }, ...Object.keys(HEAT_MODES).map((name) => element("option", {}, name)));
    this.search = searchBox("Only these layers", () => this.paint());
    this.scale = muted();
    const cursor = {
      bounds: () => [[this.first, 0], [this.last, this.rows.length - 1]],
      pick: (x, y) => this.chart.view && this.pick(x, y),
      box: ([night, row]) => {
        const [width, height] = this.cell();
        const [left, top] = this.chart.view.origin();
        return { left: left + (night - this.first) * width, top: top + row * height, width: Math.max(2, width), height: Math.max(2, height) };
      },
      describe: (place) => this.describe(place),
      choose: ([night, row]) => choose(night, this.rows[row].key),
      start: null,
    };
    this.chart = new Chart("heat", { label: "Layers by run", tickPixels: 120, cursor });
    holder.replaceChildren(element("div", { className: "bar start" }, this.mode, this.search), this.chart.frame, this.scale);
  }

  async draw(first, last) {
    const names = [...new Set(this.nights.layers.slice(first, last + 1))].filter(Boolean);
    const loaded = await Promise.all(names.map((name) => loadRecord(`layers/${name}`)));
    const states = loaded.map((layers) => ({ layers, at: new Map(layerKeys(layers).map((key, at) => [key, at])) }));
    Object.assign(this, { first, last, states: new Map(names.map((name, each) => [name, states[each]])) });
    // In the order of the latest night. A layer that is gone since comes after those.
    const rows = new Map();
    for (const { layers, at } of states.toReversed()) {
      for (const [key, position] of at) {
        const row = rows.get(key) ?? rows.set(key, { key, label: layers.layer[position], op: layers.op[position] }).get(key);
        row.first = layers.eager[position] ?? row.first;
      }
    }
    this.allRows = [...rows.values()];
    await this.paint();
  }

  cell() {
    return [this.chart.view.width() / (this.last - this.first + 1), this.chart.view.height() / this.rows.length];
  }

  // Above 1 is a layer over its limit, and null one that was not compared.
  shade(night, row) {
    const state = this.states.get(this.nights.layers[night]);
    const at = state?.at.get(row.key);
    if (at === undefined) return null;
    if (state.layers.status[at] === "fail") return 2;
    const shade = HEAT_MODES[this.mode.value].shade(state.layers, at, row.first);
    return shade === null ? null : clamp(shade, -1, 1);
  }

  // Several layers may share a line of pixels. It then stands for the first of the worst.
  worst(night, from, to) {
    const weight = (row) => Math.abs(this.shade(night, this.rows[row]) ?? 0);
    let found = clamp(from, 0, this.rows.length - 1);
    for (let row = found + 1; row < Math.min(to, this.rows.length); row++) if (weight(row) > weight(found)) found = row;
    return found;
  }

  pick(across, down) {
    const [left, top] = this.chart.view.origin();
    const [x, y] = [across - left, down - top];
    if (!this.rows.length || x < 0 || y < 0) return null;
    const [width, height] = this.cell();
    const night = clamp(this.first + Math.floor(x / width), this.first, this.last);
    const reach = height < 4 ? 3 : 0;
    return [night, this.worst(night, Math.floor((y - reach) / height), Math.floor((y + reach) / height) + 1)];
  }

  describe([night, position]) {
    const row = this.rows[position];
    const state = this.states.get(this.nights.layers[night]);
    const at = state?.at.get(row.key);
    const [date, ...rest] = describeNight(this.nights, night);
    if (at === undefined) return [`${row.label} (${row.op})`, date, "not matched in this run"];
    const columns = layerColumns(state.layers);
    const figures = ["status", "local", "limit", "against eager"].map((name) => columns[name].text(at) && `${name}: ${columns[name].text(at)}`);
    return [`${row.label} (${row.op})`, date, ...figures, `against eager at first: ${valueText(row.first)}`, rest.at(-1)];
  }

  cells() {
    const cells = [];
    const lines = Math.min(this.rows.length, HEAT_PIXELS / 2);
    for (const line of range(lines)) {
      const [top, bottom] = [line, line + 1].map((each) => Math.floor((each * this.rows.length) / lines));
      let cell;
      for (let night = this.first; night <= this.last; night++) {
        const alike = cell && this.nights.layers[night] === this.nights.layers[night - 1];
        const exact = alike ? cell.shade : this.shade(night, this.rows[this.worst(night, top, bottom)]);
        const shade = exact && Math.round(exact * SHADES) / SHADES;
        if (shade !== cell?.shade) cells.push((cell = { index: night - 0.5, top: top - 0.5, bottom: bottom - 0.5, shade }));
        cell.end = night + 0.5;
      }
    }
    return cells.filter((cell) => cell.shade !== null);
  }

  paint() {
    if (!this.allRows) return;
    this.rows = this.allRows.filter((row) => matches(`${row.label} ${row.op}`, this.search));
    this.scale.textContent = `${counted(this.rows.length, "layer")}. ${HEAT_MODES[this.mode.value].scale} Red is over its limit, and a gap was not compared.`;
    const [cells, height] = [this.cells(), Math.min(HEAT_PIXELS, this.rows.length * 18)];
    const columns = Object.fromEntries(["index", "end", "top", "bottom", "shade"].map((name) => [name, cells.map((cell) => cell[name])]));
    const labels = { name: this.rows.map((row) => row.label), date: dateLabels(this.nights.time) };
    const rowStride = Math.ceil((NAMED_PIXELS * this.rows.length) / height) || 1;
    return this.chart.draw({ ...columns, ...labels, first: this.first, last: this.last, height, rowStride });
  }
}
