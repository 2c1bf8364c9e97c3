// Draws one metric of the shown groups of trials with uPlot.

const COLOURS = ["#2f7ed8", "#e8750a", "#1fa06b", "#c9459b", "#8461d6", "#d43d3d", "#12a3b5", "#a08a12"];
const CHART_HEIGHT = 250, MOST_IN_LEGEND = 8;
const charts = new Map();
const colourOf = (index) => COLOURS[index % COLOURS.length];
const themed = (name) => getComputedStyle(document.body).getPropertyValue(name);

function drawChart(box, metric, groups, view) {
  charts.get(box.id)?.destroy();
  charts.delete(box.id);
  box.replaceChildren();
  const raw = new Map(groups.flatMap((group) => group.trials.map((trial) => [trial, curveOf(trial, view.axis, metric)])));
  const places = sharedPlaces([...raw.values()]);
  if (!places.length) {
    box.append(element("p", "empty", metric.startsWith("episode_") ? "No episode has ended." : "Nothing to show."));
    return;
  }
  const data = [places], series = [{ label: view.axisLabel, value: (_, x) => readable(x) }], bands = [], marked = [];
  const add = (heights, options) => {
    data.push(heights);
    return series.push({ value: (_, y) => readable(y), points: { show: places.length < 3 }, ...options }) - 1;
  };
  for (const { trials, colour, label } of groups) {
    const drawn = trials.filter((trial) => raw.get(trial).xs.length);
    const curves = drawn.map((trial) => ({ xs: raw.get(trial).xs, ys: smoothed(raw.get(trial).ys, view.smoothing) }));
    const seeds = curves.map((curve) => heightsAt(curve, places));
    const faint = { class: "faint", stroke: `${colour}55`, width: 1 }, strong = { label, stroke: colour, width: 2 };
    if (seeds.length > 1) {
      const { mean, low, high } = meanAndSpread(seeds), edge = { class: "faint", stroke: "transparent" };
      seeds.forEach((heights) => add(heights, faint));
      bands.push({ series: [add(high, edge), add(low, edge)], fill: `${colour}26` });
      add(mean, strong);
    } else if (seeds.length) {
      if (view.smoothing) add(heightsAt(raw.get(drawn[0]), places), faint);
      add(seeds[0], strong);
    }
    drawn.forEach((trial, index) => marked.push({ trial, curve: curves[index], colour }));
  }
  const line = { stroke: themed("--line"), width: 1 }, axis = { stroke: themed("--quiet"), grid: line, ticks: line };
  const options = {
    width: box.clientWidth,
    height: CHART_HEIGHT,
    series,
    bands,
    scales: {
      x: { time: false, range: (_, low, high) => (low < high ? [low, high] : [0, 2 * high || 1]) },
      // From zero, or a megabyte of noise would look like a leak.
      y: box.id === "memory" ? { range: (_, low, high) => [0, 1.1 * high] } : {},
    },
    axes: [{ ...axis, size: 30, space: 80 }, { ...axis, size: 62, values: (_, ticks) => ticks.map(readable) }],
    padding: [10, 28, 0, 0],
    legend: { show: groups.length <= MOST_IN_LEGEND },
    cursor: { points: { show: raw.size <= MOST_IN_LEGEND } },
    hooks: { draw: view.marks ? [(chart) => marked.forEach((own) => drawMarks(chart, own, view.axis))] : [] },
  };
  charts.set(box.id, new uPlot(options, data, box));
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
