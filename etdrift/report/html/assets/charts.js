// A Vega-Lite chart of one record, with a window of its rows and a cursor.

const compiledCharts = {}; // compiling takes longer than drawing

class Chart {
  // `snaps(row)` says which rows the pointer finds from nearby, though others lie between.
  // `cursor` replaces the options of `addCursor`, for a chart that is read in two directions.
  constructor(name, { label, tickPixels, describe, choose, snaps, start, cursor }) {
    Object.assign(this, { name, tickPixels, drawing: Promise.resolve() });
    this.picture = element("div");
    this.chosen = element("div", { className: "chosen", hidden: true });
    this.frame = element("div", { className: "chart" }, this.picture, this.chosen);
    this.frame.dataset.chart = name;
    addCursor(this.frame, {
      label,
      bounds: () => [[this.record.first, 0], [this.record.last, 0]],
      pick: (x) => this.view && [this.rowAt(x, snaps), 0],
      box: ([row]) => this.box(row),
      describe: ([row]) => describe(row),
      choose: ([row]) => choose(row),
      start: () => [start(), 0],
      ...cursor,
    });
    new ResizeObserver(() => this.width && this.frame.clientWidth && this.width !== this.frame.clientWidth && this.draw()).observe(this.frame);
  }

  draw(record = this.record) {
    this.record = record;
    return (this.drawing = drawing(this.drawing.then(() => record === this.record && this.embed(record))));
  }

  async embed(record) {
    this.width = this.frame.clientWidth;
    const stride = Math.ceil((record.last - record.first + 1) / Math.max(1, Math.floor((this.width - 60) / this.tickPixels)));
    const values = [{ ...record, stride, narrow: this.width < 560 }];
    const compiled = compiledCharts[this.name];
    const specification = compiled
      ? { ...compiled, data: compiled.data.map((each) => (each.name === "case" ? { ...each, values } : each)) }
      : { ...specifications[this.name], datasets: { case: values }, padding: 0, autosize: { type: "fit-x" } };
    this.frame.style.minHeight = `${this.picture.offsetHeight || 170}px`;
    this.view?.finalize();
    // With `ast` Vega interprets its expressions, and the page needs no eval.
    const options = { actions: false, renderer: "svg", ast: true, tooltip: false, hover: false };
    const { view, vgSpec } = await vegaEmbed(this.picture, { ...specification, width: this.width, height: record.height ?? specification.height }, options);
    [this.view, compiledCharts[this.name]] = [view, vgSpec];
    this.frame.style.minHeight = "";
    this.mark(this.row);
  }

  pixel(row) {
    return this.view.origin()[0] + this.view.scale("x")(row);
  }

  box(row) {
    return { left: this.pixel(row) - 1, top: this.view.origin()[1], width: 2, height: this.view.height() };
  }

  mark(row) {
    this.row = row;
    this.chosen.hidden = !this.view || !(row >= this.record.first && row <= this.record.last);
    if (this.chosen.hidden) return;
    for (const [side, pixels] of Object.entries(this.box(row))) this.chosen.style[side] = `${pixels}px`;
  }

  rowAt(x, snaps) {
    const distance = (row) => Math.abs(this.pixel(row) - x);
    const rows = this.record.index.slice(this.record.first, this.record.last + 1);
    const near = rows.filter((row) => distance(row) <= 7 && snaps(row));
    return (near.length ? near : rows).reduce((best, row) => (distance(row) < distance(best) ? row : best));
  }
}
