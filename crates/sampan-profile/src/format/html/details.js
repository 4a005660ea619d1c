// The panel for one function: its cost, its callers and callees, and its lines.
"use strict";

const { byId, make, swatch } = require("./dom.js");
const { calls } = require("./queries.js");
const { Table, functionColumn, shareColumn } = require("./table.js");
const { amount, percent } = require("./humanize.js");

/** @typedef {import("./queries.js").Row} Row */

const FIRST_ROWS = 6;
/** The costliest lines are listed, with this many on each side if the page holds their text. */
const MOST_LINES = 40;
const CONTEXT = 3;

class Details {
  whole = 0;

  /**
   * @param {import("./data.js").Data} data
   * @param {(name: number) => void} onChoose
   */
  constructor(data, onChoose) {
    this.data = data;
    const tables = ["callers", "callees"].map((id) => {
      const shares = [shareColumn("Total", "total", () => this.whole), shareColumn("Self", "own", () => this.whole)];
      const table = new Table([...shares, functionColumn(data, (row) => row.key, 26)], FIRST_ROWS, (row) => {
        onChoose(row.key);
        // The row that had the focus is gone.
        (table.body.rows[0] ?? byId("details").querySelector("tbody tr"))?.focus();
      });
      table.element.id = id;
      return table;
    });
    this.callers = tables[0];
    this.callees = tables[1];
  }

  /**
   * @param {import("./queries.js").Selection} selection
   * @param {Row | undefined} row The function's, if the selection has one.
   * @param {Row[]} lines Those of all functions.
   */
  show(selection, row, lines) {
    const panel = byId("details");
    if (!row) return panel.replaceChildren(make("p", { className: "empty" }, "There is no function to show."));
    const { header, names, frames } = this.data;
    const { text, module, hue } = names[row.key];
    this.whole = selection.weight;
    const { callers, callees } = calls(this.data, selection, row.key);
    this.callers.show(callers, "None");
    this.callees.show(callees, "None");
    /** @type {(title: string, weight: number, samples: number) => HTMLElement} */
    const cost = (title, weight, samples) =>
      make("div", { className: "faint" }, title, make("b", {}, percent(weight, this.whole)), amount(header, { weight, samples }));
    panel.replaceChildren(
      make("h2", { title: text }, text),
      make("p", { className: "faint", hidden: module === "[unknown]" }, swatch(header.hues[hue][0]), module),
      make("div", { id: "costs" }, cost("Self", row.own, row.ownSamples), cost("Total", row.total, row.totalSamples)),
      make("h3", {}, "Callers"),
      this.callers.element,
      make("h3", {}, "Callees"),
      this.callees.element,
    );
    const own = lines.filter(({ key }) => frames[key].name === row.key && frames[key].file >= 0 && frames[key].line > 0);
    const costliest = own.sort((a, b) => b.total - a.total).slice(0, MOST_LINES);
    if (own.length > 0) panel.append(make("h3", {}, "Total by line"));
    for (const file of new Set(costliest.map(({ key }) => frames[key].file))) {
      const totals = new Map(costliest.filter(({ key }) => frames[key].file === file).map(({ key, total }) => [frames[key].line, total]));
      panel.append(make("p", { className: "file faint" }, header.files[file]), this.listing(file, totals, row.total));
    }
  }

  /**
   * @param {number} file
   * @param {Map<number, number>} totals By line.
   * @param {number} widest The weight that fills a line's bar.
   */
  listing(file, totals, widest) {
    const source = this.data.header.source?.[file] ?? {};
    const around = [...totals.keys()].flatMap((line) => Array.from({ length: 2 * CONTEXT + 1 }, (_, step) => line - CONTEXT + step));
    const numbers = [...new Set(around)].filter((line) => totals.has(line) || line in source).sort((a, b) => a - b);
    const digits = String(numbers.at(-1)).length;
    const lines = numbers.map((line, index) => {
      const total = totals.get(line);
      const isAfterGap = line in source && index > 0 && numbers[index - 1] < line - 1;
      const share = (total === undefined ? "" : percent(total, this.whole)).padStart(7);
      const number = make("span", { className: "faint" }, `  ${line in source ? String(line).padStart(digits) : `line ${line}`}  `);
      const element = make("div", { className: isAfterGap ? "gap" : "" }, share, number, source[line] ?? "");
      element.style.setProperty("--share", percent(total ?? 0, widest));
      return element;
    });
    return make("div", { className: "listing" }, ...lines);
  }
}

module.exports = { Details };
