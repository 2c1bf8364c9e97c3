// Fills the page from its data. Text goes in only through `append`, which never reads it as HTML.

const POLL_MS = 2000, GROUPS_SHOWN_AT_FIRST = 8;
const PART_COLOURS = ["#8461d6", "#2f7ed8", "#e8750a", "#1fa06b", "#98a1b0"];
const ESTIMATE = "estimates/direct_method";
// Each chart shows the first of its metrics that some trial has.
const FIXED_CHARTS = {
  reward: {
    episode_reward_mean: "Mean episode reward",
    evaluation_return_mean: "Mean reward in evaluation",
    [ESTIMATE]: "Discounted return, estimated by the direct method",
  },
  length: { episode_len_mean: "Mean episode length", "estimates/effective_sample_size": "Effective sample size of the estimates" },
  memory: { trainer_memory_mb: "The trainer's memory, in MB" },
};
const FIRST_METRICS = ["total_loss", "policy_loss", "qf_loss", "steps_per_s"];
const byId = (id) => document.getElementById(id);
let content = JSON.parse(byId("data").textContent);
const chosenGroups = new Map(), openDetails = new Set();

const isReported = (metric) => content.trials.some((trial) => metric in trial.columns);

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children.filter((child) => child != null));
  return made;
}

function coloured(className, colour) {
  const made = element("span", className);
  made.style.background = colour;
  return made;
}

function table(headings, rows) {
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  return element("div", "scroll", element("table", "list", row("th", headings), ...rows.map((cells) => row("td", cells))));
}

function duration(seconds) {
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

// The first paragraph, and the rest, such as a stack, behind it.
function folded(text, ...before) {
  const [first, ...rest] = text.split("\n\n");
  if (!rest.length) return element("p", "", ...before, first);
  const details = element("details", "", element("summary", "", ...before, first), element("pre", "", rest.join("\n\n")));
  details.open = openDetails.has(text);
  details.ontoggle = () => (details.open ? openDetails.add(text) : openDetails.delete(text));
  return details;
}

function fillOptions(select, options, preferred) {
  const present = [...select.options].map((option) => [option.value, option.text]);
  if (JSON.stringify(present) === JSON.stringify(options)) return;
  const wanted = [select.value, ...preferred].find((value) => options.some(([own]) => own === value));
  select.replaceChildren(...options.map(([value, text]) => new Option(text, value)));
  if (wanted) select.value = wanted;
}

function outcomeOf(run, number) {
  const trials = content.trials.filter((trial) => trial.run === number), published = run.published, facts = [];
  const fact = (value, label) => facts.push(element("div", "", element("b", "", value), element("span", "quiet", label)));
  if (published) {
    const of = trials.length > 1 ? ` of trial ${published.trial}` : "";
    fact(`iteration ${published.training_iteration}${of}`, "published");
    if (published.episode_reward_mean != null) fact(readable(published.episode_reward_mean), "its mean reward in training");
    if (published.ranked_by && published.ranked_by !== "episode_reward_mean") fact(readable(published.score), published.ranked_by);
    const own = trials.find((trial) => trial.published != null);
    const [estimate] = own ? heightsAt(curveOf(own, "training_iteration", ESTIMATE), [own.published]) : [];
    if (estimate != null && !published.ranked_by) fact(readable(estimate), "its estimated discounted return");
  } else {
    fact("no model", "published");
    if (trials.length === 1 && trials[0].reward != null) fact(readable(trials[0].reward), "latest mean reward");
  }
  fact(readable(trials.reduce((sum, trial) => sum + trial.steps, 0)), "steps");
  if (trials.length > 1) fact(String(trials.length), "trials");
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
    ...run.warnings.map((text) => element("p", "warning", text)),
  );
  return card;
}

function groups() {
  const keys = content.differing.map((key) => key.split(".").at(-1));
  // By the order of the trials, so that a colour stays when the ranking changes.
  const firsts = content.groups.map((group) => group.members[0]).sort((a, b) => a - b);
  return content.groups.map((group, rank) => {
    const trials = group.members.map((index) => content.trials[index]), id = JSON.stringify(group.values);
    const bySettings = keys.map((key, index) => `${key} ${group.values[index]}`).join(", ");
    const byName = trials.length > 1 ? `mean of ${trials.length}, with ${trials[0].name}` : trials[0].name;
    const label = bySettings && bySettings.length <= 40 ? bySettings : byName;
    const isShown = chosenGroups.get(id) ?? rank < GROUPS_SHOWN_AT_FIRST;
    return { ...group, trials, id, label, isShown, colour: colourOf(firsts.indexOf(group.members[0])) };
  });
}

function showComparison() {
  const withSpread = ({ mean, spread }) => readable(mean) + (spread == null ? "" : ` ± ${readable(spread)}`);
  const stepsOf = (trials) => [...new Set(trials.map((trial) => trial.steps.toLocaleString("en-US")))];
  const columns = [
    content.ranking && [`Best ${content.ranking.key}`, (group) => withSpread(group.score)],
    ["Final reward", withSpread],
    stepsOf(content.trials).length > 1 && ["Steps", (group) => stepsOf(group.trials).join("; ")],
    ["Trials", (group) => String(group.trials.length)],
  ].filter(Boolean);
  const rows = groups().map((group) => {
    const box = Object.assign(element("input", ""), { type: "checkbox", checked: group.isShown });
    box.onchange = () => { chosenGroups.set(group.id, box.checked); showCharts(); };
    const names = element("label", "", box, " ", coloured("chip", group.colour), group.trials.map((t) => t.name).join("; "));
    return [names, ...columns.map(([, textOf]) => textOf(group)), ...group.values];
  });
  const headings = ["Shown", ...columns.map(([heading]) => heading), ...content.differing.map(shortName)];
  const note = element("p", "quiet", "Seeds of the same settings are drawn as their mean, and one standard deviation either side.");
  byId("comparison").replaceChildren(element("h2", "", "Side by side"), table(headings, rows), note);
  byId("comparison").hidden = content.trials.length < 2;
}

function shortName(setting) {
  return setting.replace(/^rl\.(training\.)?/, "");
}

function showCharts() {
  const axis = byId("axis"), shown = groups().filter((group) => group.isShown);
  const view = {
    axis: axis.value,
    axisLabel: axis.selectedOptions[0].text,
    smoothing: Number(byId("smoothing").value),
    marks: byId("marks").checked,
  };
  for (const [id, captions] of Object.entries(FIXED_CHARTS)) {
    const metric = Object.keys(captions).find(isReported) ?? Object.keys(captions)[0];
    byId(id).previousElementSibling.textContent = captions[metric];
    byId(id).parentElement.hidden = !isReported(metric) && isReported("epochs");
    drawChart(byId(id), metric, shown, view);
  }
  drawChart(byId("picked"), byId("metric").value, shown, view);
  const stride = Math.max(...content.trials.map((trial) => trial.stride));
  const thinned = stride > 1 ? ` One iteration in ${stride} is drawn.` : "";
  byId("key").textContent = `A tick is a checkpoint, a dashed line a resume, and the dot the published model. Drag to zoom.${thinned}`;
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
  const trial = content.trials[Number(byId("trial").value)];
  byId("details").hidden = !trial;
  byId("trial").hidden = content.trials.length < 2;
  if (!trial) return;
  const rows = Object.entries(trial.settings).map(([key, [value, source]]) => [shortName(key), JSON.stringify(value), String(source)]);
  byId("settings").replaceChildren(table(["Setting", "Value", "From"], rows.sort()));
  byId("notices").replaceChildren(...trial.notices.map((text) => element("p", "quiet", text)));
  const video = content.runs[trial.run].video, source = video ? `data:video/mp4;base64,${video.base64}` : "";
  if (source === (byId("video").querySelector("video")?.src ?? "")) return;
  const player = video && Object.assign(element("video", ""), { src: source, controls: true });
  byId("video").replaceChildren(...(video ? [element("figcaption", "", `The latest video, ${video.name}`), player] : []));
}

function show() {
  const kinds = new Set(content.trials.map(({ settings }) => [settings["rl.training.run"]?.[0], settings["rl.training.config.env"]?.[0]].filter(Boolean).join(" on ")));
  const name = content.runs.length > 1 ? `${content.runs.length} runs` : content.runs[0].name;
  document.title = byId("title").textContent = [name, kinds.size === 1 && [...kinds][0]].filter(Boolean).join(": ");
  byId("outcomes").replaceChildren(...content.runs.map(outcomeOf), ...content.warnings.map((text) => element("p", "warning", text)));
  const metrics = [...new Set(content.trials.flatMap((trial) => Object.keys(trial.columns)))].sort();
  const ranking = content.runs.map((run) => run.published?.ranked_by).filter((own) => !(own in FIXED_CHARTS.reward));
  fillOptions(byId("metric"), metrics.map((own) => [own, own]), [...ranking, ...FIRST_METRICS]);
  const published = String(content.trials.findIndex((trial) => trial.published != null));
  fillOptions(byId("trial"), content.trials.map((trial, index) => [String(index), trial.name]), [published]);
  byId("curves").hidden = !metrics.length;
  showComparison();
  showCharts();
  showTime();
  showDetails();
}

async function keepCurrent() {
  try {
    const newer = await (await fetch(`newer?${content.stamp}`)).json();
    byId("live").textContent = "Live";
    if (newer) { content = newer; show(); }
  } catch {
    byId("live").textContent = "No longer live: the server does not answer.";
  }
  setTimeout(keepCurrent, POLL_MS);
}

for (const id of ["axis", "smoothing", "marks", "metric"]) byId(id).addEventListener("input", showCharts);
byId("trial").addEventListener("input", showDetails);
addEventListener("resize", () => charts.forEach((chart, id) => chart.setSize({ width: byId(id).clientWidth, height: CHART_HEIGHT })));
show();
if (content.is_live) keepCurrent();
