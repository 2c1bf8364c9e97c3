// The stretch of the x axis that all charts show, and the ways to change it and to read a value.

// Null shows everything, so that a live chart grows.
let zoom = null;

function setZoom(range) {
  zoom = range;
  charts.forEach((chart) => chart.setScale("x", { min: chart.data[0][0], max: chart.data[0].at(-1) }));
}

function xRange(_, low, high) {
  return zoom ?? (low < high ? [low, high] : [0, 2 * high || 1]);
}

// Narrows by `factor` around `centre`, or the middle, and then moves by `shift` widths.
function moveZoom(factor, shift, centre) {
  const ends = [...charts.values()].flatMap((chart) => [chart.data[0][0], chart.data[0].at(-1)]);
  const first = Math.min(...ends), last = Math.max(...ends), [low, high] = zoom ?? [first, last];
  const width = Math.max((high - low) * factor, (last - first) * 1e-4);
  if (!(width < last - first)) return setZoom(null);
  const start = (centre ?? (low + high) / 2) - width / 2 + shift * width;
  const inside = Math.min(Math.max(start, first), last - width);
  setZoom([inside, inside + width]);
}

function zoomToPixels(chart, from, to) {
  if (Math.abs(to - from) > 8) setZoom([Math.min(from, to), Math.max(from, to)].map((left) => chart.posToVal(left, "x")));
}

function pointAt(chart, index) {
  const xs = chart.data[0], x = xs[Math.min(Math.max(index, 0), xs.length - 1)];
  if (zoom && (x < zoom[0] || x > zoom[1])) moveZoom(1, 0, x);
  queueMicrotask(() => {
    chart.setCursor({ left: chart.valToPos(x, "x"), top: 10 });
    const values = chart.series.map((own, at) => own.class?.includes("faint") || !own.show ? null : `${own.label} ${readable(chart.data[at][xs.indexOf(x)])}`);
    byId("spoken").textContent = values.filter(Boolean).join(", ");
  });
}

function onChartKey(event) {
  const chart = charts.get(event.currentTarget.id);
  if (!chart || event.ctrlKey || event.metaKey || event.altKey) return;
  const index = chart.cursor.idx, x = chart.data[0][index], step = event.shiftKey ? 10 : 1;
  const actions = {
    ArrowLeft: () => pointAt(chart, index == null ? chart.valToIdx(chart.scales.x.max) : index - step),
    ArrowRight: () => pointAt(chart, index == null ? chart.valToIdx(chart.scales.x.min) : index + step),
    Home: () => pointAt(chart, 0),
    End: () => pointAt(chart, Infinity),
    "+": () => moveZoom(0.5, 0, x),
    "=": () => moveZoom(0.5, 0, x),
    "-": () => moveZoom(2, 0, x),
    0: () => setZoom(null),
  };
  if (!(event.key in actions)) return;
  event.preventDefault();
  actions[event.key]();
}

// uPlot listens only to a mouse. A tap reads a value, and a sideways drag zooms.
function listenToTouch(chart) {
  let from = null;
  const leftOf = (event) => event.clientX - chart.over.getBoundingClientRect().left;
  chart.over.addEventListener("pointerdown", (event) => {
    from = event.pointerType === "mouse" ? null : leftOf(event);
    if (from != null) chart.setCursor({ left: from, top: 10 });
  });
  chart.over.addEventListener("pointermove", (event) => {
    if (from == null) return;
    const to = leftOf(event);
    chart.setSelect({ left: Math.min(from, to), width: Math.abs(to - from), top: 0, height: chart.over.clientHeight }, false);
  });
  for (const name of ["pointerup", "pointercancel"]) {
    chart.over.addEventListener(name, (event) => {
      if (from == null) return;
      chart.setSelect({ width: 0, height: 0 }, false);
      if (name === "pointerup") zoomToPixels(chart, from, leftOf(event));
      from = null;
    });
  }
}
