// Fills the page from its data, and keeps it current.

const POLL_MS = 2000, ANSWER_WITHIN_MS = 5000;
const PART_COLOURS = ["#8461d6", "#2f7ed8", "#e8750a", "#1fa06b", "#98a1b0"];
const ESTIMATE = "estimates/direct_method", EVALUATION = "evaluation_return_mean", POLICY_RETURNS = "policy_returns/";
const INTERVALS = {
  [EVALUATION]: ["evaluation_return_high", "evaluation_return_low"],
  [ESTIMATE]: [`${ESTIMATE}_high`, `${ESTIMATE}_low`],
};
// Each chart shows the first of its metrics that some trial has.
const FIXED_CHARTS = {
  reward: { episode_reward_mean: "Mean episode reward in training", [ESTIMATE]: "Discounted return, estimated by the direct method" },
  evaluation: { [EVALUATION]: "Mean reward in evaluation" },
  length: { episode_len_mean: "Mean episode length", "estimates/effective_sample_size": "Effective sample size of the estimates" },
  memory: { trainer_memory_mb: "The trainer's memory, in MB" },
};
const FIRST_METRICS = ["total_loss", "policy_loss", "qf_loss", "steps_per_s"];
let content = JSON.parse(byId("data").textContent);

function outcomeOf(run, number) {
  const trials = content.trials.filter((trial) => trial.run === number), { published, test } = run, facts = [];
  const fact = (value, label) => facts.push(element("div", "", element("b", "", value), element("span", "quiet", label)));
  const span = (low, high) => (low == null ? "" : ` (95%: ${readable(low)} to ${readable(high)})`);
  if (published) {
    const of = trials.length > 1 ? ` of trial ${published.trial}` : "";
    fact(`iteration ${published.training_iteration}${of}`, "published");
    if (published.episode_reward_mean != null) fact(readable(published.episode_reward_mean), "its mean reward in training");
    const own = trials.find((trial) => trial.published != null), row = own?.columns.training_iteration?.indexOf(own.published);
    const [evaluation, high, low] = [EVALUATION, ...INTERVALS[EVALUATION]].map((metric) => (own?.stride === 1 ? own.columns[metric]?.[row] : null));
    if (evaluation != null) fact(readable(evaluation), `in evaluation${span(low, high)}`);
    const isShown = ["episode_reward_mean", evaluation != null && EVALUATION].includes(published.ranked_by);
    if (published.ranked_by && !isShown) fact(readable(published.score), published.ranked_by);
    const [estimate] = own ? heightsAt(curveOf(own, "training_iteration", ESTIMATE), [own.published]) : [];
    if (estimate != null && !published.ranked_by) fact(readable(estimate), "its estimated discounted return");
  } else {
    fact("no model", "published");
    if (trials.length === 1 && trials[0].reward != null) fact(readable(trials[0].reward), "latest mean reward");
  }
  if (test) fact(readable(test.mean_reward), `in its test${span(test.low, test.high)}`);
  if (test?.baseline) fact(readable(test.baseline_reward), `the baseline ${test.baseline}`);
  fact(readable(trials.reduce((sum, trial) => sum + trial.steps, 0)), "steps");
  if (trials.length > 1) fact(String(trials.length), "trials");
  const cut = trials.filter((trial) => trial.state === "cut short").length;
  if (cut) fact(String(cut), "cut short");
  if (run.starts > 1) fact(String(run.starts), "starts");
  const isOneOfMany = content.runs.length > 1;
  const name = isOneOfMany ? element("b", "", `${run.name} `) : null;
  const card = element("div", `outcome${isOneOfMany ? " compact" : ""}`);
  if (/^\w+$/.test(run.status)) card.classList.add(run.status);
  card.append(
    folded(run.reason, element("b", "status", run.status), name),
    element("div", "facts", ...facts),
    ...run.watchdog.map((text) => folded(text, element("b", "warning", "Watchdog: "))),
    ...(run.watchdog.length || isOneOfMany ? [] : [element("p", "quiet", "The watchdog saw nothing wrong.")]),
    ...run.hints.map((text) => element("p", "", element("b", "warning", "Hint: "), text)),
    ...run.warnings.map((text) => element("p", "warning", text)),
  );
  return card;
}

function showComparison() {
  const onChange = (comparison) => () => {
    byId("env").value = comparison.env;
    redraw(showComparison, showCharts);
  };
  const tables = content.comparisons.flatMap((own) => [element("h3", "", own.env), comparisonTable(content, own, onChange(own))]);
  const note = "Each env is ranked apart, at a budget that half of its rows have reached. Seeds give a mean and one standard deviation.";
  byId("comparison").replaceChildren(element("h2", "", "Side by side"), ...tables, element("p", "quiet", note));
  byId("comparison").hidden = content.trials.length < 2;
}

function showCharts() {
  const axis = byId("axis"), comparison = content.comparisons.find(({ env }) => env === byId("env").value);
  if (!comparison) return;
  const groups = groupsOf(content, comparison), shown = groups.filter((group) => group.isShown);
  const metrics = new Set(groups.flatMap((group) => group.trials.flatMap((trial) => Object.keys(trial.columns))));
  const view = {
    axis: axis.value,
    axisLabel: axis.selectedOptions[0].text,
    smoothing: Number(byId("smoothing").value),
    marks: byId("marks").checked,
  };
  const linesOf = (metric) => shown.map((group) => ({ ...group, metric, interval: INTERVALS[metric] }));
  const tests = shown.flatMap((group) => group.trials.map((trial) => content.runs[trial.run].test)).filter((test) => test?.baseline);
  const baselines = [...new Map(tests.map((test) => [test.baseline, { label: `baseline ${test.baseline}`, height: test.baseline_reward }])).values()];
  const policies = [...metrics].filter((metric) => metric.startsWith(POLICY_RETURNS));
  const firstOf = (id) => Object.keys(FIXED_CHARTS[id]).find((metric) => metrics.has(metric));
  // All are shown or hidden before any is drawn, since that decides their widths.
  for (const id in FIXED_CHARTS) byId(id).parentElement.hidden = !firstOf(id) && (id === "evaluation" || metrics.has("epochs"));
  byId("policies").parentElement.hidden = policies.length < 2;
  for (const [id, captions] of Object.entries(FIXED_CHARTS)) {
    const metric = firstOf(id) ?? Object.keys(captions)[0], isScore = id === (metrics.has(EVALUATION) ? "evaluation" : "reward");
    const hasInterval = INTERVALS[metric]?.every((end) => metrics.has(end));
    byId(id).previousElementSibling.textContent = captions[metric] + (hasInterval ? ", with its 95% interval" : "");
    byId(id).ariaLabel = `Chart: ${captions[metric]}`;
    drawChart(byId(id), linesOf(metric), view, isScore ? baselines : []);
  }
  const byPolicy = policies.flatMap((metric, index) => linesOf(metric).map((line) => {
    const policy = metric.slice(POLICY_RETURNS.length);
    const look = shown.length > 1 ? { label: `${policy} of ${line.label}`, dash: DASHES[index % DASHES.length] } : { label: policy, ...lookAt(index) };
    return { ...line, id: `${line.id} ${policy}`, ...look };
  }));
  drawChart(byId("policies"), policies.length < 2 ? [] : byPolicy, view);
  drawChart(byId("picked"), linesOf(byId("metric").value), view);
  const stride = Math.max(...content.trials.map((trial) => trial.stride));
  byId("thinned").textContent = stride > 1 ? `One iteration in ${stride} is drawn.` : "";
}

function showTime() {
  const blocks = content.runs.flatMap((run) => {
    const parts = Object.entries(run.time.seconds), total = parts.reduce((sum, [, seconds]) => sum + seconds, 0);
    if (!total) return [];
    const pieces = parts.map(([, seconds], index) => {
      const piece = coloured("", PART_COLOURS[index]);
      piece.style.width = `${(100 * seconds) / total}%`;
      return piece;
    });
    const labels = parts.map(([name, seconds], index) => element("span", "", coloured("chip", PART_COLOURS[index]), `${name} ${duration(seconds)}`));
    const name = content.runs.length > 1 ? element("b", "", run.name) : null;
    return [element("div", "bar", ...pieces), element("div", "parts", name, ...labels), element("p", "quiet", run.time.hint)];
  });
  byId("time").replaceChildren(element("h2", "", "Where the time went"), ...blocks);
  byId("time").hidden = !blocks.length;
}

function showDetails() {
  const trial = content.trials.find((own) => keyOf(own) === byId("trial").value);
  byId("details").hidden = !trial;
  byId("trial").hidden = content.trials.length < 2;
  if (!trial) return;
  const rows = Object.entries(trial.settings).sort().map(([key, [value, source]]) => {
    return [shortName(key), [typeof value === "object" || String(value).length > 30 ? "" : "number", JSON.stringify(value)], String(source)];
  });
  byId("settings").replaceChildren(table("settings", ["Setting", "Value", "From"], rows));
  byId("notices").replaceChildren(...trial.notices.map((text) => element("p", "quiet", text)));
  const video = content.runs[trial.run].video, source = video ? `data:video/mp4;base64,${video.base64}` : "";
  if (source === (byId("video").querySelector("video")?.src ?? "")) return;
  const player = video && Object.assign(element("video", ""), { src: source, controls: true });
  byId("video").replaceChildren(...(video ? [element("figcaption", "", `The latest video, ${video.name}`), player] : []));
}

const keyOf = (trial) => `${trial.run} ${trial.index}`;

function showTop() {
  const kinds = new Set(content.trials.map(({ settings }) => [settings["rl.training.run"]?.[0], settings["rl.training.config.env"]?.[0]].filter(Boolean).join(" on ")));
  const name = content.runs.length > 1 ? `${content.runs.length} runs` : content.runs[0].name;
  document.title = byId("title").textContent = [name, kinds.size === 1 && [...kinds][0]].filter(Boolean).join(": ");
  byId("outcomes").replaceChildren(...content.runs.map(outcomeOf), ...content.warnings.map((text) => element("p", "warning", text)));
  const metrics = [...new Set(content.trials.flatMap((trial) => Object.keys(trial.columns)))].sort();
  const ranking = content.runs.map((run) => run.published?.ranked_by).filter((own) => own !== EVALUATION && !(own in FIXED_CHARTS.reward));
  fillOptions(byId("metric"), metrics.map((own) => [own, own]), [...ranking, ...FIRST_METRICS]);
  const published = content.trials.filter((trial) => trial.published != null).map(keyOf);
  fillOptions(byId("trial"), content.trials.map((trial) => [keyOf(trial), trial.name]), published);
  const fullestFirst = [...content.comparisons].sort((one, other) => other.groups.length - one.groups.length);
  fillOptions(byId("env"), content.comparisons.map(({ env }) => [env, env || "unknown"]), fullestFirst.map(({ env }) => env));
  byId("env").parentElement.hidden = content.comparisons.length < 2;
  byId("curves").hidden = !metrics.length;
}

const redraw = (...parts) => keepingTheView(() => parts.forEach((part) => part()));
const show = () => redraw(showTop, showComparison, showCharts, showTime, showDetails);

async function keepCurrent() {
  let answer;
  try {
    answer = await (await fetch(`newer?${content.stamp}`, { signal: AbortSignal.timeout(ANSWER_WITHIN_MS) })).json();
  } catch {
    answer = { problem: "the server does not answer." };
  }
  setTimeout(keepCurrent, POLL_MS);
  byId("live").textContent = answer.problem ? `No longer live: ${answer.problem}` : "Live";
  byId("live").className = answer.problem ? "warning" : "quiet";
  // A redraw would break a drag off, so that update waits for the next poll.
  if (answer.content && !document.querySelector(".u-over:active")) {
    content = answer.content;
    show();
  }
}

for (const id of ["axis", "env"]) byId(id).addEventListener("input", () => (zoom = null));
for (const id of ["axis", "env", "smoothing", "marks", "metric"]) byId(id).addEventListener("input", () => redraw(showCharts));
byId("trial").addEventListener("input", showDetails);
for (const [id, move] of Object.entries({ "zoom-in": [0.5, 0], "zoom-out": [2, 0], earlier: [1, -0.5], later: [1, 0.5] })) {
  byId(id).addEventListener("click", () => moveZoom(...move));
}
byId("zoom-reset").addEventListener("click", () => setZoom(null));
document.querySelectorAll(".chart").forEach((box) => box.addEventListener("keydown", onChartKey));
addEventListener("resize", () => charts.forEach((chart, id) => chart.setSize({ width: byId(id).clientWidth, height: CHART_HEIGHT })));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", show);
show();
if (content.is_live) keepCurrent();
