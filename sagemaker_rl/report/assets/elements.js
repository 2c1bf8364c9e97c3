// Builds elements. Text goes in only through `append`, which never reads it as HTML.

const byId = (id) => document.getElementById(id);
const openDetails = new Set();

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children.filter((child) => child != null));
  return made;
}

// An element with a key keeps the focus and its scroll position when it is made anew.
function keyed(key, made) {
  made.dataset.key = key;
  return made;
}

function keepingTheView(redraw) {
  const all = () => [...document.querySelectorAll("[data-key]")];
  const focused = document.activeElement?.dataset.key, { scrollX, scrollY } = window;
  const scrolled = new Map(all().map((own) => [own.dataset.key, [own.scrollLeft, own.scrollTop]]));
  document.body.style.minHeight = `${document.body.offsetHeight}px`;
  redraw();
  for (const own of all()) {
    if (scrolled.has(own.dataset.key)) own.scrollTo(...scrolled.get(own.dataset.key));
    if (own.dataset.key === focused) own.focus({ preventScroll: true });
  }
  // uPlot sizes its charts in a microtask, and until then the page may be shorter.
  queueMicrotask(() => {
    document.body.style.minHeight = "";
    window.scrollTo(scrollX, scrollY);
  });
}

function coloured(className, colour) {
  const made = element("span", className);
  made.style.background = colour;
  return made;
}

// A cell is its content, or a pair of a class and its content.
function table(key, headings, rows) {
  const cell = (tag, own) => (Array.isArray(own) ? element(tag, ...own) : element(tag, "", own));
  const row = (tag, cells) => element("tr", "", ...cells.map((own) => cell(tag, own)));
  const list = element("table", "list", row("th", headings), ...rows.map((cells) => row("td", cells)));
  return keyed(key, Object.assign(element("div", "scroll", list), { tabIndex: 0 }));
}

function expandable(key, summary, ...hidden) {
  const details = element("details", "", keyed(`summary ${key}`, element("summary", "", ...summary)), ...hidden);
  details.open = openDetails.has(key);
  details.ontoggle = () => (details.open ? openDetails.add(key) : openDetails.delete(key));
  return details;
}

// The first paragraph, and the rest, such as a stack, behind it.
function folded(text, ...before) {
  const [first, ...rest] = text.split("\n\n");
  if (!rest.length) return element("p", "", ...before, first);
  return expandable(text, [...before, first], keyed(`stack ${text}`, element("pre", "", rest.join("\n\n"))));
}

function fillOptions(select, options, preferred) {
  const present = [...select.options].map((option) => [option.value, option.text]);
  if (JSON.stringify(present) === JSON.stringify(options)) return;
  const chosen = present.length ? [select.value] : [];
  const wanted = [...chosen, ...preferred].find((value) => options.some(([own]) => own === value));
  select.replaceChildren(...options.map(([value, text]) => new Option(text, value)));
  if (wanted != null) select.value = wanted;
}

function duration(seconds) {
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}
