// Holds what the user has chosen, and keeps every view in step with it.
"use strict";

const { load } = require("./data.js");
const { Details } = require("./details.js");
const { byId, inputById, make } = require("./dom.js");
const { Flame } = require("./flame.js");
const { lineKeys, match, rank, select, through } = require("./queries.js");
const { followTheme, showSummary } = require("./summary.js");
const { SAMPLES, Table, functionColumn, shareColumn } = require("./table.js");
const { Timeline } = require("./timeline.js");
const { Tree } = require("./tree.js");
const { amount, percent } = require("./humanize.js");

/** @typedef {import("./queries.js").Filter} Filter */
/** @typedef {import("./queries.js").Row} Row */
/** @typedef {import("./table.js").Column} Column */

const VIEWS = ["flame", "functions", "lines"];
const FIRST_ROWS = 100;
/** More threads than this would cut the flame graph into slivers, so they start merged. */
const FEW_THREADS = 8;

class Page {
  view = VIEWS[0];
  /** The function in the panel; -1 for the costliest. */
  chosen = -1;
  /** @type {Row[]} */
  functions = [];
  /** @type {Row[]} */
  lines = [];

  /** @param {import("./data.js").Data} data */
  constructor(data) {
    this.data = data;
    /** @type {Filter} */
    this.everything = { from: 0, to: data.cells.slots, thread: -1 };
    this.filter = this.everything;
    this.selection = select(data, this.filter);
    this.lineKeys = data.header.files.length > 0 ? lineKeys(data) : null;
    inputById("inverted").checked = data.header.inverted;
    const threadNames = new Set(data.header.threads.map(([name]) => name));
    inputById("merged").checked = data.header.threadless || (threadNames.size > FEW_THREADS && !data.header.wholeMachine);
    byId("merge").hidden = threadNames.size < 2 || data.header.threadless;
    showSummary(data.header);

    this.flame = new Flame(this.newTree(), (name) => this.choose(name));
    this.details = new Details(data, (name) => this.choose(name));
    const hasTimes = data.header.slot > 0 && data.cells.slots > 0;
    this.timeline = hasTimes ? new Timeline(data, this.filter, (change) => this.narrow(change)) : null;
    this.functionTable = new Table(this.functionColumns(), FIRST_ROWS, (row) => this.choose(row.key));
    this.lineTable = new Table(this.lineColumns(), FIRST_ROWS, (row) => this.choose(data.nameOf[row.key]));
    byId("functions-view").append(this.functionTable.element);
    byId("lines-view").append(this.lineTable.element);

    followTheme(data, (theme) => {
      this.flame.theme = theme;
      this.flame.draw();
    });
    this.listen();
    this.open(this.view);
    this.refresh();
  }

  costColumns() {
    const whole = () => this.selection.weight;
    return [shareColumn("Self", "own", whole), shareColumn("Total", "total", whole), SAMPLES];
  }

  /** @returns {Column[]} */
  functionColumns() {
    /** @param {Row} row */
    const value = (row) => this.data.names[row.key].module;
    /** @param {Row} row */
    const cell = (row) => make("td", { className: "faint", title: value(row) }, value(row));
    return [...this.costColumns(), functionColumn(this.data, (row) => row.key, 100), { title: "Module", width: "20%", value, cell }];
  }

  /** @returns {Column[]} */
  lineColumns() {
    const { header, frames, nameOf } = this.data;
    /** @param {Row} row */
    const cell = (row) => make("td", { title: this.placeOf(row) }, this.placeOf(row).replace(/.*\//, ""));
    /** @param {Row} row */
    const value = (row) => header.files[frames[row.key].file] + String(frames[row.key].line).padStart(10);
    /** @param {Row} row */
    const text = (row) => header.source?.[frames[row.key].file][frames[row.key].line]?.trim() ?? "";
    /** @type {Column} */
    const source = { title: "Source", width: "36%", value: text, cell: (row) => make("td", { className: "code", title: text(row) }, text(row)) };
    const name = functionColumn(this.data, (row) => nameOf[row.key], header.source ? 24 : 70);
    return [...this.costColumns(), { title: "Line", width: "19%", value, cell }, name, ...(header.source ? [source] : [])];
  }

  /** @param {Row} row One of `lines`. */
  placeOf({ key }) {
    const { file, line } = this.data.frames[key];
    return this.data.header.files[file] + (line > 0 ? `:${line}` : "");
  }

  newTree() {
    return new Tree(this.data, this.selection, { inverted: inputById("inverted").checked, merged: inputById("merged").checked });
  }

  /** @param {Partial<Filter>} change */
  narrow(change) {
    this.filter = { ...this.filter, ...change };
    this.selection = select(this.data, this.filter);
    this.flame.show(this.newTree());
    this.refresh();
  }

  /** Brings everything but the flame graph up to date with the selection. */
  refresh() {
    const { data, selection, filter } = this;
    this.functions = rank(data, selection, data.functionOf);
    this.lines = this.lineKeys ? rank(data, selection, this.lineKeys).filter(({ key }) => data.frames[key].file >= 0) : [];
    const isAll = filter.to - filter.from === data.cells.slots && filter.thread < 0;
    byId("selected").textContent = isAll ? "" : `Selected ${amount(data.header, selection)}`;
    byId("clear").hidden = isAll;
    this.timeline?.show(filter);
    this.choose(this.chosen);
    this.search();
  }

  /** @param {number} name */
  choose(name) {
    this.chosen = name;
    this.details.show(this.selection, this.functions.find((row) => row.key === name) ?? this.functions[0], this.lines);
  }

  search() {
    const { data, selection } = this;
    const query = inputById("search").value;
    const found = query ? match(data.names.map((name) => name.text), query) : null;
    const cost = found && through(data, selection, found);
    byId("matched").textContent = cost ? `Matched ${percent(cost.weight, selection.weight)} (${amount(data.header, cost)})` : "";
    this.flame.found = found;
    this.flame.draw();
    if (this.view === "functions") {
      this.functionTable.show(this.functions.filter((row) => found?.[row.key] ?? true), "No function matches.");
    } else if (this.view === "lines") {
      const inFile = match(data.header.files, query);
      const lines = this.lines.filter(({ key }) => inFile[data.frames[key].file] || found?.[data.nameOf[key]]);
      const none = "This profile has no source lines. Build with debug information (-g), or install it, and record again.";
      this.lineTable.show(lines, this.lineKeys ? "No line matches." : none);
    }
  }

  /** @param {string} view */
  open(view) {
    this.view = view;
    for (const each of VIEWS) {
      byId(`${each}-view`).hidden = each !== view;
      byId(`${each}-tab`).ariaSelected = String(each === view);
    }
    this.flame.layOut();
    this.search();
  }

  listen() {
    for (const view of VIEWS) byId(`${view}-tab`).addEventListener("click", () => this.open(view));
    byId("search").addEventListener("input", () => this.search());
    for (const id of ["inverted", "merged"]) byId(id).addEventListener("change", () => this.flame.show(this.newTree()));
    byId("clear").addEventListener("click", () => this.narrow(this.everything));
    const help = /** @type {HTMLDialogElement} */ (byId("help"));
    byId("help-button").addEventListener("click", () => help.showModal());
    addEventListener("keydown", (event) => {
      const isTyping = event.target instanceof HTMLInputElement && event.target.type !== "checkbox";
      if (help.open || event.ctrlKey || event.metaKey || event.altKey || (isTyping && event.key !== "Escape")) return;
      if (this.press(event.key)) event.preventDefault();
    });
  }

  /**
   * @param {string} key
   * @returns {boolean} Whether it is a shortcut.
   */
  press(key) {
    const view = VIEWS[Number(key) - 1];
    if (view) {
      this.open(view);
      /** @type {HTMLElement | null} */ (byId(`${view}-view`).querySelector("canvas, tbody tr"))?.focus();
    } else if (key === "/" || key === "t") {
      inputById(key === "/" ? "search" : "from").focus();
      inputById(key === "/" ? "search" : "from").select();
    } else if (key === "i" || key === "?") {
      byId(key === "i" ? "inverted" : "help-button").click();
    } else if (key === "Escape") {
      this.stepBack();
    } else {
      return false;
    }
    return true;
  }

  stepBack() {
    if (document.activeElement instanceof HTMLInputElement) document.activeElement.blur();
    if (inputById("search").value) {
      inputById("search").value = "";
      this.search();
    } else if (this.view === "flame" && this.flame.zoomed.depth > 0) {
      this.flame.reset();
    } else {
      this.narrow(this.everything);
    }
  }
}

load(byId("data").textContent ?? "")
  .then((data) => new Page(data))
  .catch((error) => {
    byId("title").textContent = "Cannot show this profile: the file is damaged, or the browser is older than 2023";
    throw error;
  });
