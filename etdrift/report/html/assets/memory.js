// Lets the picture of a memory plan be read as a chart is. A tensor may be a pixel high, so the nearest counts.

function readArena(arena) {
  const tensors = [...arena.children];
  const box = ([at]) => ({ left: tensors[at].offsetLeft, top: tensors[at].offsetTop, width: tensors[at].offsetWidth, height: tensors[at].offsetHeight });
  const distance = (at, x, y) => {
    const { left, top, width, height } = box([at]);
    return Math.hypot(x - clamp(x, left, left + width), y - clamp(y, top, top + height));
  };
  addCursor(arena, {
    label: "Tensors by instruction and offset",
    bounds: () => [[0, 0], [tensors.length - 1, 0]],
    pick: (x, y) => [range(tensors.length).reduce((best, at) => (distance(at, x, y) < distance(best, x, y) ? at : best)), 0],
    box,
    describe: ([at]) => [tensors[at].dataset.layer, tensors[at].dataset.size, tensors[at].dataset.life],
    start: () => [0, 0],
  });
}
