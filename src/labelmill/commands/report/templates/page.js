// Adds filters, a viewer and a list for --exclude to a page that reads without them.
// Names from a dataset enter the page only as text nodes.
"use strict";

// These name the columns that listing.py writes.
const FIELDS = [
  "name", "line", "split", "size", "classes", "counts",
  "kinds", "messages", "group", "isDuplicate", "doubt",
];
const PAGE_SIZE = 48;
const OTHERS_SHOWN = 12;
const STORAGE_KEY = `labelmill marks ${location.pathname}`;

const one = (selector, root = document) => root.querySelector(selector);
const every = (selector, root = document) => [...root.querySelectorAll(selector)];
const number = (count) => count.toLocaleString("en");
const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const sum = (values) => values.reduce((total, value) => total + value, 0);
const folded = (text) => text.normalize().toLowerCase();

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// The data

let images = [];
let classes = [];
let kinds = [];
const groups = new Map();

async function loadListing(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length).map((_, n) => text.charCodeAt(n));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const listing = await new Response(stream).json();
  classes = listing.classes.map(([name, colour]) => ({ name, colour }));
  kinds = listing.kinds.map(([title, severity]) => ({ title, severity }));
  images = (listing.columns[0] ?? []).map((_, row) => {
    const image = {};
    FIELDS.forEach((field, column) => (image[field] = listing.columns[column][row]));
    image.line ??= image.name.slice(image.name.lastIndexOf("/") + 1);
    image.searched = folded(`${image.name}\n${image.line}`);
    return image;
  });
  for (const image of images.filter((each) => each.group !== null)) {
    if (!groups.has(image.group)) groups.set(image.group, []);
    groups.get(image.group).push(image);
  }
  for (const members of groups.values()) members.sort((a, b) => a.isDuplicate - b.isDuplicate);
  for (const figure of every("#gallery figure")) images[figure.dataset.image].figure = figure;
}

// Marks. They are lines of the list, so the tiles of one image are marked together.

const marked = new Set();

// A browser may refuse storage, and marks then last until the page is reloaded.
function withStorage(use) {
  try {
    use(sessionStorage);
  } catch (error) {
    if (!(error instanceof DOMException)) throw error;
  }
}

const markedLines = () => [...marked].map((line) => `${line}\n`).join("");

function setMarks(lines, isMarked) {
  for (const line of lines.filter(Boolean)) marked[isMarked ? "add" : "delete"](line);
  for (const box of every(".mark input")) box.checked = marked.has(box.value);
  one("#marked").hidden = !marked.size;
  one("#marked").textContent = `${number(marked.size)} marked: get the list`;
  withStorage((storage) => storage.setItem(STORAGE_KEY, markedLines()));
}

function markBox(image) {
  const { line } = image;
  const box = element("input", { type: "checkbox", value: line, checked: marked.has(line) });
  box.disabled = !line;
  box.onchange = () => setMarks([line], box.checked);
  return element("label", { className: "mark" }, box, line ? " Leave out" : " No list can name it");
}

async function copy(text, button) {
  try {
    await navigator.clipboard.writeText(text);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Select it to copy";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

function startList() {
  withStorage((storage) => setMarks((storage.getItem(STORAGE_KEY) ?? "").split("\n"), true));
  one("#marked").onclick = () => {
    one("#lines").value = markedLines();
    one("#list").showModal();
  };
  one("#save").onclick = () => {
    const href = URL.createObjectURL(new Blob([markedLines()], { type: "text/plain" }));
    element("a", { href, download: "exclude.txt" }).click();
  };
  one("#copy-lines").onclick = (event) => copy(markedLines(), event.target);
  one("#unmark").onclick = () => {
    setMarks([...marked], false);
    one("#list").close();
  };
}

// Cards

const facts = (image) => `${image.split} · ${image.size} · ${plural(sum(image.counts), "object")}`;
const copyOf = (selector, figure) =>
  figure ? every(selector, figure).map((part) => part.cloneNode(true)) : [];

// A long name breaks after a slash where it can.
function nameOf(image) {
  const parts = image.name.split(/(?<=\/)/).flatMap((part) => [part, element("wbr")]);
  return element("bdi", { className: "name" }, ...parts);
}

function opensViewer(figure, open) {
  figure.tabIndex = 0;
  figure.onclick = (event) => event.target.closest(".mark") || open();
  figure.onkeydown = (event) => event.key === "Enter" && event.target === figure && open();
  return figure;
}

function card(image, open) {
  const tag = (text, tone) => element("span", { className: `tag ${tone}` }, text);
  const caption = element(
    "figcaption",
    {},
    nameOf(image),
    element("span", {}, facts(image)),
    ...(image.doubt ? [tag(image.doubt.title, image.doubt.tone)] : []),
    ...image.kinds.map((kind) => tag(kinds[kind].title, kinds[kind].severity)),
    markBox(image),
  );
  const className = image.figure ? "" : "bare";
  const figure = element("figure", { className }, ...copyOf(".frame", image.figure), caption);
  return opensViewer(figure, open);
}

// The viewer. An item is an image of the listing, a figure, or both.

const viewer = { items: [], index: 0 };

function showItem(items, index) {
  if (!items[index]) return;
  Object.assign(viewer, { items, index });
  const { image, figure = image.figure } = items[index];
  const missing = element("p", {}, "This page has no picture of this image.");
  one("#stage").replaceChildren(copyOf(".frame", figure)[0] ?? missing);
  one("#place").textContent = `${number(index + 1)} of ${number(items.length)}`;
  one("#previous").disabled = index === 0;
  one("#next").disabled = index === items.length - 1;
  const notes = copyOf(image ? ".note" : ".name, .facts, .note", figure);
  one("#details").replaceChildren(
    ...(image ? details(image) : []),
    ...notes.map((note) => element("p", {}, note)),
  );
  if (!one("#viewer").open) one("#viewer").showModal();
  one("#viewer").focus();
  arrangeNames();
}

function details(image) {
  const paragraph = (text, className = "") => element("p", { className }, text);
  const heading = (text, className = "") => element("h3", { className }, text);
  const held = image.classes.map((index, n) => {
    const swatch = element("i", { className: "swatch" });
    swatch.style.background = classes[index].colour;
    const name = element("bdi", {}, classes[index].name);
    return element("span", {}, swatch, name, ` × ${number(image.counts[n])}`);
  });
  const parts = [
    nameOf(image),
    paragraph(facts(image), "muted"),
    element("p", { className: "classes" }, ...held),
    markBox(image),
  ];
  const { doubt } = image;
  if (doubt) parts.push(heading(doubt.title, doubt.tone), paragraph(doubt.text));
  for (const kind of image.kinds) {
    parts.push(heading(kinds[kind].title, kinds[kind].severity));
    parts.push(...image.messages.filter(([own]) => own === kind).map(([, text]) => paragraph(text)));
  }
  if (!doubt && !image.kinds.length) parts.push(paragraph("No findings.", "muted"));
  if (image.group !== null) {
    const members = groups.get(image.group);
    const others = members.filter((other) => other !== image).slice(0, OTHERS_SHOWN);
    const cards = others.map((other) => card(other, () => showImage(members, other)));
    parts.push(heading(`In a group of ${number(members.length)} with`));
    parts.push(element("div", { className: "grid" }, ...cards));
  }
  return parts;
}

function showImage(among, image) {
  showItem(among.map((each) => ({ image: each })), among.indexOf(image));
}

// A name that would cover an earlier one, or leave the picture, shows only under the pointer.
function arrangeNames() {
  const frame = one("#stage .frame")?.getBoundingClientRect();
  const labels = [".fault bdi", ".box:not(.fault) bdi", ".pose bdi"].flatMap((selector) =>
    every(selector, one("#stage")),
  );
  for (const label of labels) label.classList.remove("covered", "left");
  const taken = [];
  const overlap = (a, b) =>
    a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  for (const label of labels) {
    const isPoint = label.closest(".pose");
    const fits = () => {
      const own = label.getBoundingClientRect();
      const isInside = !isPoint || (own.left >= frame.left && own.right <= frame.right);
      return isInside && !taken.some((other) => overlap(own, other));
    };
    if (isPoint && !fits()) label.classList.add("left");
    if (fits() || label.closest(".fault")) taken.push(label.getBoundingClientRect());
    else label.classList.add("covered");
  }
}

function startViewer() {
  const move = (step) => showItem(viewer.items, viewer.index + step);
  one("#previous").onclick = () => move(-1);
  one("#next").onclick = () => move(1);
  const keys = {
    arrowleft: () => move(-1),
    arrowright: () => move(1),
    x: () => one("#details > .mark input")?.click(),
  };
  one("#viewer").onkeydown = (event) => {
    const act = keys[event.key.toLowerCase()];
    if (!act || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    act();
  };
  addEventListener("resize", arrangeNames);

  const switches = every("[data-layer]");
  for (const input of switches) {
    const { layer, needs } = input.dataset;
    input.parentElement.hidden = !one(`.frame ${needs}`);
    input.onchange = () => {
      document.body.classList.toggle(`no-${layer}`, !input.checked);
      for (const same of every(`[data-layer="${layer}"]`)) same.checked = input.checked;
      arrangeNames();
    };
  }
  for (const cases of every(".cases")) {
    const items = every("figure", cases).map((figure) => ({
      figure,
      image: images[figure.dataset.image],
    }));
    items.forEach(({ figure }, index) => opensViewer(figure, () => showItem(items, index)));
  }
}

// Filters

// For each filter: an image's values, and a value's name.
const FILTERS = {
  split: { of: (image) => [image.split], label: (split) => split },
  class: { of: (image) => image.classes, label: (index) => classes[index].name },
  finding: {
    of: (image) => image.kinds,
    label: (index) => `${kinds[index].severity}: ${kinds[index].title}`,
  },
};
const views = {};
const browsing = { view: "all", found: [], shown: 0 };

// Return the images that pass all filters, and count each filter's values under the others.
function applyFilters(candidates) {
  const words = folded(one("#search").value).split(/\s+/).filter(Boolean);
  const filters = Object.values(FILTERS);
  for (const filter of filters) {
    filter.chosen = filter.values[filter.select.selectedIndex - 1];
    filter.counts = new Map();
  }
  return candidates.filter((image) => {
    if (!words.every((word) => image.searched.includes(word))) return false;
    const failed = filters.filter((f) => f.chosen !== undefined && !f.of(image).includes(f.chosen));
    for (const { of, counts } of failed.length > 1 ? [] : failed.length ? failed : filters) {
      for (const value of of(image)) counts.set(value, (counts.get(value) ?? 0) + 1);
    }
    return !failed.length;
  });
}

function describeMatches(matches) {
  const { chosen, label } = FILTERS.class;
  const count = ({ classes, counts }) =>
    chosen === undefined ? sum(counts) : counts[classes.indexOf(chosen)];
  const objects = plural(sum(matches.map(count)), "object");
  const ofClass = chosen === undefined ? "" : ` of ${label(chosen)}`;
  return `${number(matches.length)} of ${plural(images.length, "image")}, with ${objects}${ofClass}`;
}

function refresh() {
  const matches = applyFilters(views[browsing.view]);
  for (const { select, values, label, counts } of Object.values(FILTERS)) {
    values.forEach((value, n) => {
      select.options[n + 1].text = `${label(value)} (${number(counts.get(value) ?? 0)})`;
    });
  }
  for (const button of every("[data-view]")) {
    button.ariaPressed = String(button.dataset.view === browsing.view);
  }
  let found = matches;
  let count = describeMatches(matches);
  let toMark = matches;
  if (browsing.view === "duplicates") {
    // A group shows whole if any of its images passes the filters.
    const numbers = [...new Set(matches.map((image) => image.group))];
    found = numbers.flatMap((group) => groups.get(group));
    const total = plural(Number(one("#images").dataset.groups), "group");
    count = `${number(numbers.length)} of ${total}, with ${plural(found.length, "image")}`;
    toMark = found.filter((image) => image.isDuplicate);
  }
  const pictured = found.filter((image) => image.figure).length;
  one("#count").textContent =
    count + (pictured < found.length ? `; ${number(pictured)} pictured` : "");
  Object.assign(one("#mark-all"), {
    hidden: !toMark.length || toMark.length === images.length,
    textContent:
      browsing.view === "duplicates"
        ? `Mark all but the originals (${number(toMark.length)})`
        : `Mark these (${number(toMark.length)})`,
    onclick: () => setMarks(toMark.map((image) => image.line), true),
  });
  Object.assign(browsing, { found, shown: 0 });
  one("#gallery").replaceChildren();
  showMore();
}

function showMore() {
  const { found, shown, view } = browsing;
  found.slice(shown, shown + PAGE_SIZE).forEach((image, n) => {
    if (view === "duplicates" && image.group !== found[shown + n - 1]?.group) {
      const members = groups.get(image.group);
      const splits = [...new Set(members.map((each) => each.split))].join(" and ");
      one("#gallery").append(element("h3", {}, `${plural(members.length, "image")} in ${splits}`));
    }
    one("#gallery").append(card(image, () => showImage(found, image)));
  });
  browsing.shown += PAGE_SIZE;
  one("#more").hidden = browsing.shown >= found.length;
  one("#more").textContent = `Show more (${number(found.length - browsing.shown)} left)`;
}

// Add a button that opens a view with no filter but, perhaps, one kind of finding.
function addShortcut(parent, text, view, kind) {
  const onclick = () => {
    one("#search").value = "";
    for (const { select } of Object.values(FILTERS)) select.selectedIndex = 0;
    FILTERS.finding.select.selectedIndex = FILTERS.finding.values.indexOf(kind) + 1;
    browsing.view = view;
    refresh();
    one("#images").scrollIntoView();
  };
  parent.append(element("button", { type: "button", className: "review", onclick }, text));
}

function startBrowsing() {
  views.duplicates = [...groups.values()].flat();
  views.suspects = images.filter((each) => each.doubt).sort((a, b) => a.doubt.rank - b.doubt.rank);
  views.all = [...views.suspects, ...images.filter((each) => !each.doubt)];
  for (const button of every("[data-view]")) {
    const { view } = button.dataset;
    const count = view === "duplicates" ? groups.size : views[view].length;
    button.hidden = !count;
    button.append(` (${number(count)})`);
    button.onclick = () => {
      browsing.view = view;
      refresh();
    };
  }
  one(".views").hidden = !views.duplicates.length && !views.suspects.length;
  for (const [name, filter] of Object.entries(FILTERS)) {
    const byLabel = (a, b) => filter.label(a).localeCompare(filter.label(b), "en", { numeric: true });
    filter.values = [...new Set(images.flatMap(filter.of))];
    filter.values.sort(name === "finding" ? (a, b) => a - b : byLabel);
    filter.select = one(`#${name}`);
    for (const _ of filter.values) filter.select.add(new Option());
    filter.select.hidden = !filter.values.length;
    filter.select.onchange = refresh;
  }
  one("#search").oninput = refresh;
  one("#more").onclick = showMore;
  for (const finding of every(".finding")) {
    const kind = Number(finding.dataset.kind);
    const own = images.filter((image) => image.kinds.includes(kind));
    const view = own.every((image) => image.group !== null) ? "duplicates" : "all";
    if (own.length) addShortcut(finding, `Review ${plural(own.length, "image")}`, view, kind);
  }
  if (views.suspects.length) {
    addShortcut(one("#doubts"), `Review ${plural(views.suspects.length, "suspect")}`, "suspects");
  }
  refresh();
}

async function start() {
  for (const button of every(".copy")) {
    button.onclick = () => copy(button.previousElementSibling.textContent, button);
  }
  for (const button of every(".close")) button.onclick = () => button.closest("dialog").close();
  const section = one("#images");
  if (section) await loadListing(section.dataset.listing);
  startViewer();
  startList();
  if (section) startBrowsing();
  document.body.classList.add("live");
}

start();
