// Draws lines with uPlot. A line is one metric of one group of trials.

const COLOURS = ["#2f7ed8", "#e8750a", "#1fa06b", "#c9459b", "#8461d6", "#d43d3d", "#12a3b5", "#a08a12"];
const DASHES = [[], [8, 4], [2, 3], [10, 3, 2, 3]];
const CHART_HEIGHT = 250, MOST_WITH_POINTS = 8, TICK_FONT = "12px system-ui, sans-serif";
const charts = new Map();
// The lines that were switched off in a legend.
const hiddenLines = new Set();
const themed = (name) => getComputedStyle(document.body).getPropertyValue(name);
const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font: TICK_FONT });
const widest = (texts) => Math.max(0, ...texts.map((text) => ruler.measureText(text).width));

function lookAt(place) {
  return { colour: COLOURS[place % COLOURS.length], dash: DASHES[Math.floor(place / COLOURS.length) % DASHES.length] };
}

// `lines` have a `metric`, and may have an `interval` of two more. `levels` are drawn across.
function drawChart(box, lines, view, levels = []) {
  const cursor = charts.get(box.id)?.cursor;
  charts.get(box.id)?.destroy();
  charts.delete(box.id);
  box.replaceChildren();
  const raw = lines.map(({ trials, metric }) => trials.map((trial) => ({ trial, ...curveOf(trial, view.axis, metric) })).filter((curve) => curve.xs.length));
  const places = sharedPlaces(raw.flat());
  if (!places.length) {
    const reason = !lines.length ? "Nothing is ticked." : lines[0].metric.startsWith("episode_") ? "No episode has ended." : "Nothing to show.";
    box.append(element("p", "empty", reason));
    return;
  }
  const data = [places], series = [{ label: view.axisLabel, value: (_, x) => readable(x) }], bands = [], marked = [];
  lines.forEach(({ id, colour, dash, label, interval }, number) => {
    const line = `${box.id} ${id}`, seeds = raw[number];
    const add = (heights, options) => {
      data.push(heights);
      const points = { show: !options.class && seeds[0].xs.length < 3 };
      return series.push({ line, show: !hiddenLines.has(line), value: (_, y) => readable(y), points, ...options }) - 1;
    };
    const addBand = (high, low) => {
      const edge = { class: "faint", stroke: "transparent" };
      bands.push({ series: [add(high, edge), add(low, edge)], fill: `${colour}26` });
    };
    const curves = seeds.map(({ xs, ys }) => ({ xs, ys: smoothed(ys, view.smoothing) }));
    const heights = curves.map((curve) => heightsAt(curve, places));
    const faint = { class: "faint", stroke: `${colour}55`, width: 1 };
    const strong = { label, stroke: colour, width: 2, dash: dash.map((length) => length * devicePixelRatio) };
    if (seeds.length > 1) {
      const { mean, low, high } = meanAndSpread(heights);
      heights.forEach((own) => add(own, faint));
      addBand(high, low);
      add(mean, strong);
    } else if (seeds.length) {
      const ends = (interval ?? []).map((end) => curveOf(seeds[0].trial, view.axis, end));
      if (ends[0]?.xs.length) addBand(...ends.map((end) => heightsAt(end, places)));
      if (view.smoothing) add(heightsAt(seeds[0], places), faint);
      add(heights[0], strong);
    }
    seeds.forEach(({ trial }, index) => marked.push({ line, trial, curve: curves[index], colour }));
  });
  for (const { label, height } of levels) {
    data.push(places.map(() => height));
    series.push({ label, stroke: themed("--quiet"), dash: [6, 4], value: (_, y) => readable(y), points: { show: false } });
  }
  const grid = { stroke: themed("--line"), width: 1 };
  const axis = { stroke: themed("--quiet"), font: TICK_FONT, grid, ticks: grid, values: (_, ticks) => tickLabels(ticks) };
  const xWidth = widest([readable(places.at(-1))]);
  const options = {
    width: box.clientWidth,
    height: CHART_HEIGHT,
    series,
    bands,
    scales: {
      x: { time: false, range: xRange },
      // From zero, or a megabyte of noise would look like a leak.
      y: box.id === "memory" ? { range: (_, low, high) => [0, 1.1 * high] } : {},
    },
    axes: [{ ...axis, size: 30, space: Math.max(70, xWidth + 30) }, { ...axis, size: (_, labels) => 20 + Math.max(30, Math.ceil(widest(labels ?? []))) }],
    padding: [10, Math.max(16, xWidth / 2 + 6), 0, 0],
    legend: { markers: { dash: (chart, index) => (chart.series[index].dash?.length ? "dashed" : "solid") } },
    cursor: { points: { show: raw.flat().length <= MOST_WITH_POINTS }, drag: { setScale: false }, bind: { dblclick: () => () => setZoom(null) } },
    hooks: {
      draw: view.marks ? [(chart) => marked.filter(({ line }) => !hiddenLines.has(line)).forEach((own) => drawMarks(chart, own, view.axis))] : [],
      setSelect: [zoomToSelection],
      setSeries: [switchWholeLine],
      ready: [listenToTouch, (chart) => cursor?.left >= 0 && chart.setCursor({ left: cursor.left, top: cursor.top })],
    },
  };
  charts.set(box.id, new uPlot(options, data, box));
}

function zoomToSelection(chart) {
  const { left, width } = chart.select;
  chart.setSelect({ width: 0, height: 0 }, false);
  zoomToPixels(chart, left, left + width);
}

// A click in the legend also takes the line's seeds and band.
function switchWholeLine(chart, index, { show }) {
  const line = chart.series[index]?.line;
  if (show == null || line == null) return;
  show ? hiddenLines.delete(line) : hiddenLines.add(line);
  chart.series.forEach((own, other) => own.line === line && own.show !== show && chart.setSeries(other, { show }, false));
}

function drawMarks(chart, { trial, curve, colour }, axis) {
  const { ctx, bbox } = chart, unit = devicePixelRatio, bottom = bbox.top + bbox.height;
  const byIteration = curveOf(trial, "training_iteration", axis);
  const placesOf = (iterations) =>
    heightsAt(byIteration, iterations).filter((x) => x != null && x >= chart.scales.x.min && x <= chart.scales.x.max);
  const upright = (x, top) => {
    ctx.beginPath();
    ctx.moveTo(chart.valToPos(x, "x", true), top);
    ctx.lineTo(chart.valToPos(x, "x", true), bottom);
    ctx.stroke();
  };
  ctx.save();
  Object.assign(ctx, { strokeStyle: colour, fillStyle: colour, lineWidth: 1.5 * unit });
  placesOf(trial.checkpoints).forEach((x) => upright(x, bottom - 8 * unit));
  for (const x of placesOf(trial.published == null ? [] : [trial.published])) {
    const [y] = heightsAt(curve, [x]);
    if (y == null) continue;
    ctx.beginPath();
    ctx.arc(chart.valToPos(x, "x", true), chart.valToPos(y, "y", true), 5 * unit, 0, 2 * Math.PI);
    ctx.fill();
  }
  ctx.setLineDash([5 * unit, 4 * unit]);
  placesOf(trial.resumes).forEach((x) => upright(x, bbox.top));
  ctx.restore();
}
