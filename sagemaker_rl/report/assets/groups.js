// Groups of trials that differ only in their seed: their names, their looks, and their table.

const GROUPS_SHOWN_AT_FIRST = 8, DIFFERENCES_IN_A_LABEL = 2, DIFFERENCES_IN_A_CELL = 4, LONGEST_VALUE = 24;
// By a group's id: its place among the looks, or null while it is hidden. Later groups never change it.
const looks = new Map();

const shortName = (setting) => setting.replace(/^rl\.(training\.)?/, "");
const clipped = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);

function differencesOf(group, length) {
  return group.differences.map(([name, value]) => `${shortName(name).replace(/^config\.(model_config\.)?/, "")} ${clipped(value, length)}`);
}

function setShown(comparison, group, isShown) {
  const taken = comparison.groups.map((other) => looks.get(other.id));
  let free = 0;
  while (taken.includes(free)) free++;
  looks.set(group.id, isShown ? free : null);
}

function groupsOf(content, comparison) {
  for (const group of comparison.groups.filter(({ id }) => !looks.has(id))) {
    const shown = comparison.groups.filter(({ id }) => looks.get(id) != null);
    setShown(comparison, group, shown.length < GROUPS_SHOWN_AT_FIRST);
  }
  const hasSeveralAlgorithms = new Set(comparison.groups.map((group) => group.algorithm)).size > 1;
  return comparison.groups.map((group) => {
    const trials = group.drawn.map((index) => content.trials[index]), look = looks.get(group.id);
    const name = trials[0].name + (trials.length > 1 ? ` +${trials.length - 1} seed${trials.length > 2 ? "s" : ""}` : "");
    const differences = differencesOf(group, LONGEST_VALUE), some = differences.slice(0, DIFFERENCES_IN_A_LABEL);
    if (hasSeveralAlgorithms) some.unshift(group.algorithm);
    if (differences.length > DIFFERENCES_IN_A_LABEL) some.push("…");
    const label = some.length ? `${name} (${some.join(", ")})` : name;
    return { ...group, trials, name, label, isShown: look != null, ...lookAt(look ?? 0) };
  });
}

function comparisonTable(content, comparison, onChange) {
  const withSpread = ({ mean, spread }) => readable(mean) + (spread == null ? "" : ` ± ${readable(spread)}`);
  const lines = (texts) => texts.map((text) => element("div", "", text));
  const rows = groupsOf(content, comparison).map((group) => {
    const box = keyed(group.id, Object.assign(element("input", ""), { type: "checkbox", checked: group.isShown }));
    box.onchange = () => { setShown(comparison, group, box.checked); onChange(); };
    const chip = coloured("chip", group.isShown ? group.colour : "transparent");
    const members = group.members.map((index) => content.trials[index]);
    const notes = group.notes.map(([index, note]) => (members.length > 1 ? `${content.trials[index].name}: ${note}` : note));
    if (members.some((trial) => trial.published != null && content.runs[trial.run].test?.passed === false)) notes.push("its model misses a requirement");
    const published = members.filter((trial) => trial.published != null && content.trials.some((other) => other !== trial && other.run === trial.run));
    const differences = differencesOf(group, 4 * LONGEST_VALUE), more = differences.splice(DIFFERENCES_IN_A_CELL);
    return [
      ["name", element("label", "", box, " ", chip, group.name)],
      group.algorithm,
      ["number score", group.score.mean == null ? "not ranked" : withSpread(group.score)],
      ["number", String(group.counted.length)],
      ["number", withSpread(group.final)],
      ["notes", ...lines(published.map((trial) => `${trial.name} is published`)), ...notes.map((note) => element("div", "warning", note))],
      ["notes", ...lines(differences), more.length ? expandable(group.id, [`${more.length} more`], ...lines(more)) : null],
    ];
  });
  const what = comparison.ranking ? `Best ${comparison.ranking.key} in` : "Reward at";
  const score = `${what} ${comparison.budget.toLocaleString("en")} steps`;
  const headings = [["name", "Shown"], "Algorithm", score, "Seeds", "Final reward", "Notes", "Differs in"];
  return table(`table ${comparison.env}`, headings, rows);
}
