// Tables of costs that can be sorted, and walked with the arrow keys.
"use strict";

const { make, swatch } = require("./dom.js");
const { count, fit, percent } = require("./humanize.js");

/** @typedef {import("./queries.js").Row} Row */

/**
 * @typedef {object} Column
 * @property {string} title
 * @property {string} width In CSS; empty to share what is left.
 * @property {boolean} [isNumber]
 * @property {(row: Row) => number | string} value What it sorts by.
 * @property {(row: Row) => HTMLTableCellElement} cell
 */

/**
 * @param {string} title
 * @param {"own" | "total"} field
 * @param {() => number} whole
 * @returns {Column}
 */
function shareColumn(title, field, whole) {
  /** @param {Row} row */
  const cell = (row) => {
    const share = percent(row[field], whole());
    const element = make("td", { className: row[field] > 0 ? "number share" : "number faint" }, share);
    // A thinner bar would look like a speck of dirt.
    element.style.setProperty("--share", row[field] >= 0.04 * whole() ? share : "0%");
    return element;
  };
  return { title, width: "72px", isNumber: true, value: (row) => row[field], cell };
}

/** @type {Column} */
const SAMPLES = {
  title: "Samples",
  width: "84px",
  isNumber: true,
  value: (row) => row.ownSamples,
  cell: (row) => make("td", { className: "number faint" }, count(row.ownSamples)),
};

/**
 * @param {import("./data.js").Data} data
 * @param {(row: Row) => number} nameOf
 * @param {number} columns Longer names are shortened.
 * @returns {Column}
 */
function functionColumn({ names, header }, nameOf, columns) {
  /** @param {Row} row */
  const cell = (row) => {
    const name = names[nameOf(row)];
    return make("td", { className: "code", title: name.text }, swatch(header.hues[name.hue][0]), fit(name, columns));
  };
  return { title: "Function", width: "", value: (row) => names[nameOf(row)].text, cell };
}

class Table {
  /** @type {Row[]} */
  rows = [];
  /** @type {Row[]} Those in the page. */
  shown = [];
  empty = "";
  isDescending = true;
  body = make("tbody", {});

  /**
   * @param {Column[]} columns The first one orders the rows until another is clicked.
   * @param {number} pageSize How many rows are shown at first.
   * @param {(row: Row) => void} onChoose
   */
  constructor(columns, pageSize, onChoose) {
    this.columns = columns;
    this.sortedBy = columns[0];
    this.limit = this.pageSize = pageSize;
    this.onChoose = onChoose;
    this.heads = columns.map((column) => {
      const button = make("button", { onclick: () => this.sortBy(column) }, column.title);
      const head = make("th", { className: column.isNumber ? "number" : "", scope: "col" }, button);
      head.style.width = column.width;
      return head;
    });
    this.table = make("table", {}, make("thead", {}, make("tr", {}, ...this.heads)), this.body);
    this.note = make("p", { className: "empty" });
    this.more = make("button", { className: "more", onclick: () => this.showMore() });
    this.element = make("div", {}, this.table, this.note, this.more);
    this.body.addEventListener("keydown", (event) => this.press(event));
  }

  /**
   * @param {Row[]} rows
   * @param {string} empty What to say if there are none.
   */
  show(rows, empty) {
    Object.assign(this, { rows, empty, limit: this.pageSize });
    this.render();
  }

  showMore() {
    const next = this.limit;
    this.limit *= 4;
    this.render();
    this.body.rows[next].focus();
  }

  /** @param {Column} column */
  sortBy(column) {
    this.isDescending = column === this.sortedBy ? !this.isDescending : Boolean(column.isNumber);
    this.sortedBy = column;
    this.render();
  }

  render() {
    const sign = this.isDescending ? -1 : 1;
    const keyed = this.rows.map((row) => ({ row, value: this.sortedBy.value(row) }));
    keyed.sort((a, b) => (a.value < b.value ? -sign : a.value > b.value ? sign : 0));
    this.shown = keyed.slice(0, this.limit).map(({ row }) => row);
    this.body.replaceChildren();
    for (const [index, row] of this.shown.entries()) {
      const cells = this.columns.map((column) => column.cell(row));
      this.body.append(make("tr", { tabIndex: index === 0 ? 0 : -1, onclick: () => this.choose(index) }, ...cells));
    }
    const order = this.isDescending ? "descending" : "ascending";
    this.heads.forEach((head, index) => (head.ariaSort = this.columns[index] === this.sortedBy ? order : null));
    const rest = this.rows.length - this.shown.length;
    this.table.hidden = this.rows.length === 0;
    Object.assign(this.note, { hidden: this.rows.length > 0, textContent: this.empty });
    Object.assign(this.more, { hidden: rest === 0, textContent: `${count(rest)} more` });
  }

  /** @param {number} index */
  choose(index) {
    for (const row of this.body.rows) row.ariaCurrent = row.sectionRowIndex === index ? "true" : null;
    this.onChoose(this.shown[index]);
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const row = /** @type {HTMLTableRowElement} */ (event.target);
    /** @type {Record<string, number>} */
    const moves = { ArrowUp: -1, ArrowDown: 1, PageUp: -20, PageDown: 20, Home: -Infinity, End: Infinity };
    if (event.key === "Enter" || event.key === " ") {
      this.choose(row.sectionRowIndex);
    } else if (event.key in moves) {
      const next = this.body.rows[Math.max(0, Math.min(row.sectionRowIndex + moves[event.key], this.shown.length - 1))];
      row.tabIndex = -1;
      next.tabIndex = 0;
      next.focus();
    } else {
      return;
    }
    event.preventDefault();
  }
}

module.exports = { SAMPLES, Table, functionColumn, shareColumn };
