"use strict";
// Draws one runtime's map at a time. All text goes into the page as text, never as markup.
const data = JSON.parse(document.getElementById("map-data").textContent);
const byId = (id) => document.getElementById(id);
const MARKS = { right: "\u2022", "wrong-here": "\u2715", "missing-here": "\u25cb", "wrong-everywhere": "\u2248", unsupported: "\u2013", untested: "?" };
const GROUPS = [
  { title: "Broken only here, or changed", open: true, has: (cell) => cell.changed || cell.status.endsWith("-here") },
  { title: "Wrong everywhere in some dtype", open: false, has: (cell) => cell.status === "wrong-everywhere" },
  { title: "Right wherever they ran", open: true, has: (cell) => cell.status === "right" },
  { title: "Unsupported or never tested", open: false, has: () => true },
];
const SHOWN_ORDER = [0, 2, 1, 3];
const FEWEST_ROWS = 6, MOST_ROWS = 44;
const NAME_WIDTH = 218, SQUARE_WIDTH = 17; // as report.css lays them out, with the gaps
const ALL = "*";

const cells = [null, ...data.cells.map(([status, cases, wrong, detail, was, findings]) => (
  { status, cases, wrong, was, findings, detail: data.details[detail], changed: Boolean(was) && was !== status }
))];
const rank = (cell) => data.worstFirst.indexOf(cell.status);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const state = { runtime: "", target: ALL, status: "" };

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function mark(status) {
  return element("i", { className: `mark ${status}`, ariaHidden: "true" }, MARKS[status]);
}

function choice(pressed, choose, ...label) {
  const button = element("button", { type: "button", ariaPressed: String(pressed) }, ...label);
  button.addEventListener("click", () => {
    const bar = button.parentElement, place = [...bar.children].indexOf(button);
    choose();
    draw();
    bar.children[place]?.focus();
  });
  return button;
}

function sheetsOfRuntime() {
  return data.sheets.filter((sheet) => sheet.runtime === state.runtime);
}

// What the chosen targets make of one op in one dtype. The worst status stands for them all.
function square(sheets, index) {
  const each = sheets.map((sheet) => cells[sheet.grid[index]]).filter(Boolean);
  if (!each.length) return null;
  const worst = each.reduce((one, other) => (rank(other) < rank(one) ? other : one));
  return { index, each, status: worst.status, changed: each.some((cell) => cell.changed) };
}

function matches(found, status) {
  return status === "changed" ? found.changed : found.each.some((cell) => cell.status === status);
}

// A word that begins a dtype's name chooses columns, and any other chooses ops.
function search() {
  const words = byId("map-search").value.toLowerCase().split(/[\s,]+/).filter(Boolean);
  const isDtype = (word) => data.dtypes.some((dtype) => dtype === word || (word.length > 2 && dtype.startsWith(word) && /\d/.test(dtype)));
  const dtypes = words.filter(isDtype), ops = words.filter((word) => !isDtype(word));
  return {
    isOn: words.length > 0,
    hasOp: (op) => !ops.length || ops.some((word) => op.toLowerCase().includes(word)),
    hasDtype: (dtype) => !dtypes.length || dtypes.some((word) => dtype.startsWith(word)),
  };
}

function draw() {
  const all = sheetsOfRuntime(), wanted = search(), width = data.dtypes.length;
  if (!all.some((sheet) => sheet.target === state.target)) state.target = all.length > 1 ? ALL : all[0].target;
  const sheets = all.filter((sheet) => state.target === ALL || sheet.target === state.target);
  const columns = [...data.dtypes.keys()].filter((column) => wanted.hasDtype(data.dtypes[column])
    && all.some((sheet) => data.ops.some((_, row) => sheet.grid[row * width + column])));
  const rows = [...data.ops.keys()].filter((row) => wanted.hasOp(data.ops[row])).map((row) => {
    const squares = columns.map((column) => square(sheets, row * width + column));
    return { op: data.ops[row], squares, found: squares.filter(Boolean) };
  }).filter((row) => row.found.length);
  drawChoices(all, rows.flatMap((row) => row.found));
  const kept = rows.filter((row) => !state.status || row.found.some((found) => matches(found, state.status)));
  const groups = GROUPS.map(() => []);
  for (const row of kept) groups[GROUPS.findIndex((group) => row.found.some(group.has))].push(row);
  const isNarrowed = wanted.isOn || Boolean(state.status);
  const folds = SHOWN_ORDER.filter((n) => groups[n].length).map((n) => fold(GROUPS[n], groups[n], columns, isNarrowed));
  byId("map-grid").replaceChildren(...(folds.length ? folds : [element("p", { className: "quiet" }, "No op matches.")]));
}

function drawChoices(all, found) {
  const runtimes = [...new Set(data.sheets.map((sheet) => sheet.runtime))];
  byId("map-runtimes").replaceChildren(...runtimes.map((runtime) => (
    choice(runtime === state.runtime, () => { state.runtime = runtime; }, runtime)
  )));
  const targets = [...(all.length > 1 ? [ALL] : []), ...all.map((sheet) => sheet.target)];
  byId("map-targets").replaceChildren(...targets.map((target) => (
    choice(target === state.target, () => { state.target = target; }, target === ALL ? "worst of all targets" : target)
  )));
  const statuses = [...Object.keys(data.words), ...(cells.some((cell) => cell?.was) ? ["changed"] : [])];
  byId("map-statuses").replaceChildren(...statuses.map((status) => {
    const count = found.filter((each) => matches(each, status)).length;
    const sign = status === "changed" ? element("i", { className: "mark changed" }) : mark(status);
    const toggle = () => { state.status = state.status === status ? "" : status; };
    const button = choice(status === state.status, toggle, sign, data.words[status] ?? status, " ", element("b", {}, count.toLocaleString("en")));
    button.dataset.status = status;
    return button;
  }));
}

function fold(group, rows, columns, isNarrowed) {
  // As many tables side by side as fit, each short enough to keep its heading in sight.
  const across = Math.max(1, Math.floor(byId("map-grid").clientWidth / (NAME_WIDTH + SQUARE_WIDTH * columns.length)));
  const tables = across * Math.ceil(rows.length / (across * MOST_ROWS));
  const length = rows.length <= FEWEST_ROWS ? rows.length : Math.ceil(rows.length / tables);
  const heading = element("summary", {}, element("h3", {}, group.title), element("span", { className: "quiet" }, counted(rows.length, "op")));
  const sheets = element("div", { className: "sheets" });
  for (let start = 0; start < rows.length; start += length) sheets.append(table(rows.slice(start, start + length), columns));
  return element("details", { className: "card", open: group.open || isNarrowed }, heading, sheets);
}

function table(rows, columns) {
  const names = columns.map((column) => element("th", { scope: "col" }, element("span", {}, data.dtypes[column])));
  const lines = rows.map((row) => element("tr", {}, element("th", { scope: "row", title: row.op }, row.op), ...row.squares.map(squareCell)));
  return element("table", { className: "sheet" }, element("tr", {}, element("td"), ...names), ...lines);
}

function nameOf(index) {
  return `${data.ops[Math.floor(index / data.dtypes.length)]} in ${data.dtypes[index % data.dtypes.length]}`;
}

function squareCell(found) {
  if (!found) return element("td");
  const isFaded = state.status && !matches(found, state.status);
  const className = `mark ${found.status}${found.changed ? " changed" : ""}${isFaded ? " faded" : ""}`;
  const title = `${nameOf(found.index)}: ${data.words[found.status]}${found.changed ? ", changed" : ""}`;
  const button = element("button", { type: "button", className, title, ariaLabel: title, value: found.index }, MARKS[found.status]);
  return element("td", {}, button);
}

function explain(index) {
  const lines = sheetsOfRuntime().filter((sheet) => sheet.grid[index]).map((sheet) => {
    const cell = cells[sheet.grid[index]];
    const cases = cell.cases ? `${cell.wrong ? `${cell.wrong} of ` : ""}${counted(cell.cases, "case")}` : "";
    const findings = cell.findings.map((id) => byId(`finding-${id}`)).filter(Boolean).map((card) => (
      element("a", { href: `#${card.id}` }, card.querySelector("h3").textContent)
    ));
    return element("tr", {},
      element("th", {}, sheet.target, " ", element("span", { className: "quiet" }, sheet.version)),
      element("td", { className: "status" }, mark(cell.status), data.words[cell.status], cell.changed ? `, and was ${data.words[cell.was]}` : ""),
      element("td", { className: "status quiet" }, cases),
      element("td", {}, ...findings, cell.detail));
  });
  byId("map-cell-name").textContent = `${nameOf(index)}, with ${state.runtime}`;
  byId("map-cell-targets").replaceChildren(...lines);
  byId("map-cell").showModal();
}

function showFinding(link) {
  byId("map-cell").close();
  for (let card = byId(link.hash.slice(1)); card; card = card.parentElement.closest("details")) card.open = true;
}

byId("map-search").addEventListener("input", draw);
byId("map-grid").addEventListener("click", ({ target }) => target.matches("button") && explain(Number(target.value)));
byId("map-cell").addEventListener("click", ({ target }) => {
  if (target.matches("a")) showFinding(target);
  else if (target.matches("dialog, button")) byId("map-cell").close();
});

// It opens on the runtime that the most cases were run on.
const casesOf = (sheet) => sheet.grid.reduce((sum, cell) => sum + (cells[cell]?.cases ?? 0), 0);
state.runtime = data.sheets.reduce((one, other) => (casesOf(other) > casesOf(one) ? other : one)).runtime;
byId("map-tools").hidden = false;
draw();
