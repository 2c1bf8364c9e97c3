// From a trial's columns to numbers that can be drawn.
"use strict";

const GRID_POINTS = 800;

// A moving average, corrected so that it does not start from zero.
function smoothed(values, weight) {
  let sum = 0, share = 0;
  return values.map((value) => {
    sum = weight * sum + (1 - weight) * value;
    share = weight * share + (1 - weight);
    return sum / share;
  });
}

// Only the rows that have both. Where x stands still, as episodes can, the latest row counts.
function curveOf(trial, xName, yName) {
  const xs = [], ys = [], allX = trial.columns[xName] ?? [], allY = trial.columns[yName] ?? [];
  allX.forEach((x, row) => {
    if (x == null || allY[row] == null) return;
    while (xs.length && xs.at(-1) >= x) { xs.pop(); ys.pop(); }
    xs.push(x);
    ys.push(allY[row]);
  });
  return { xs, ys };
}

// The curve's height at each of the rising `places`, and null outside it.
function heightsAt({ xs, ys }, places) {
  let next = 0;
  return places.map((x) => {
    while (next < xs.length && xs[next] < x) next++;
    if (xs[next] === x) return ys[next];
    if (next === 0 || next === xs.length) return null;
    return ys[next - 1] + ((ys[next] - ys[next - 1]) * (x - xs[next - 1])) / (xs[next] - xs[next - 1]);
  });
}

function sharedPlaces(curves) {
  const all = [...new Set(curves.flatMap((curve) => curve.xs))].sort((a, b) => a - b);
  if (curves.length === 1 || all.length <= GRID_POINTS) return all;
  const ends = curves.flatMap((curve) => curve.xs.length ? [curve.xs[0], curve.xs.at(-1)] : []);
  const some = all.filter((_, index) => index % Math.ceil(all.length / GRID_POINTS) === 0);
  return [...new Set([...some, ...ends])].sort((a, b) => a - b);
}

// Only where every seed has a value, since the mean would jump when one of them ends.
function meanAndSpread(seeds) {
  const mean = [], low = [], high = [];
  seeds[0].forEach((_, place) => {
    const values = seeds.map((heights) => heights[place]), isWhole = !values.includes(null);
    const middle = values.reduce((sum, value) => sum + value, 0) / values.length;
    const spread = Math.sqrt(values.reduce((sum, value) => sum + (value - middle) ** 2, 0) / (values.length - 1));
    mean.push(isWhole ? middle : null);
    low.push(isWhole ? middle - spread : null);
    high.push(isWhole ? middle + spread : null);
  });
  return { mean, low, high };
}

function readable(number) {
  if (number == null) return "–";
  const size = Math.abs(number);
  if (size && (size < 1e-3 || size >= 1e12)) return number.toExponential(2);
  return number.toLocaleString("en", size >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 4 });
}

// With as many digits as it takes to tell them apart.
function tickLabels(ticks) {
  const step = ticks.length > 1 ? Math.abs(ticks[1] - ticks[0]) : 0, size = Math.max(...ticks.map(Math.abs));
  if (!step) return ticks.map(readable);
  const digits = Math.min(21, Math.max(1, Math.floor(Math.log10(size)) - Math.floor(Math.log10(step)) + 2));
  if (size < 1e-4 || size >= 1e12) return ticks.map((tick) => tick.toExponential(digits - 1));
  return ticks.map((tick) => (tick + 0).toLocaleString("en", { maximumSignificantDigits: digits }));
}
