// The flame graph. Its canvas is as large as the window allows, and holds only the rows that are in view.
"use strict";

const { HUE } = require("./data.js");
const { blank, byId, make } = require("./dom.js");
const { ancestry } = require("./tree.js");
const { amount, fit, percent } = require("./humanize.js");

/** @typedef {import("./tree.js").Node} Node */
/** @typedef {import("./tree.js").Tree} Tree */

const ROW = 18;
/** In pixels. */
const NARROWEST = 1;
const MATCH = "#e879f9";
/** Frames are light in both themes. */
const LABEL = "#1c1e21";

class Flame {
  canvas = /** @type {HTMLCanvasElement} */ (byId("flame"));
  scroller = byId("scroller");
  /** @type {import("./summary.js").Theme | null} */
  theme = null;
  /** @type {boolean[] | null} For each name, whether the search finds it. */
  found = null;
  /** @type {Node[][]} The nodes that are wide enough, by depth and from the left. */
  rows = [];
  width = 0;
  /** @type {Node | null} */
  hovered = null;

  /**
   * @param {Tree} tree
   * @param {(name: number) => void} onChoose Called with a function that the user went to.
   */
  constructor(tree, onChoose) {
    this.tree = tree;
    this.onChoose = onChoose;
    /** @type {Node} */
    this.zoomed = tree.root;
    /** @type {Node} Where the keyboard is. */
    this.cursor = tree.root;
    const { canvas, scroller } = this;
    canvas.addEventListener("click", (event) => this.zoom(this.nodeAt(event) ?? this.zoomed));
    canvas.addEventListener("mousemove", (event) => this.hover(event));
    canvas.addEventListener("mouseleave", () => this.hover(null));
    canvas.addEventListener("keydown", (event) => this.press(event));
    canvas.addEventListener("focus", () => this.draw());
    canvas.addEventListener("blur", () => this.draw());
    scroller.addEventListener("scroll", () => {
      this.hover(null);
      this.draw();
    });
    byId("reset").addEventListener("click", () => this.reset());
    new ResizeObserver(() => this.layOut()).observe(scroller);
  }

  /** @param {Tree} tree Takes the place of the present one, keeping the zoom where it can. */
  show(tree) {
    const isAlike = tree.inverted === this.tree.inverted && tree.skipped === this.tree.skipped;
    this.cursor = this.zoomed = isAlike ? tree.follow(this.zoomed) : tree.root;
    this.tree = tree;
    if (!isAlike) this.scroller.scrollTop = 0;
    this.layOut();
  }

  /** @param {Node} node */
  zoom(node) {
    this.cursor = this.zoomed = node;
    this.hovered = null;
    byId("tip").hidden = true;
    this.layOut();
    if (node.name >= 0 && node.name < this.tree.data.header.functions.length) this.onChoose(node.name);
  }

  reset() {
    this.scroller.scrollTop = 0;
    this.zoom(this.tree.root);
  }

  /** Finds the nodes that are wide enough to see at this zoom. */
  layOut() {
    this.width = byId("extent").clientWidth;
    if (this.width === 0) return;
    const least = (this.zoomed.weight * NARROWEST) / this.width;
    this.rows = this.zoomed.weight > 0 ? ancestry(this.zoomed).map((node) => [node]) : [];
    for (let row = this.rows.at(-1) ?? []; row.length > 0; ) {
      const below = [];
      for (const node of row) for (const child of this.tree.children(node)) if (child.weight >= least) below.push(child);
      if (below.length > 0) this.rows.push(below);
      row = below;
    }
    // Keeping the scrolled height leaves a frame under the pointer that clicked it.
    const { scrollTop, clientHeight } = this.scroller;
    const kept = Math.min(scrollTop, this.zoomed.depth * ROW) + clientHeight;
    byId("extent").style.height = `${Math.max((this.rows.length + 1) * ROW, kept)}px`;
    byId("reset").hidden = this.zoomed === this.tree.root;
    this.announce();
    this.draw();
  }

  /**
   * @param {Node} node
   * @returns {[number, number]} Its left edge and its width.
   */
  span(node) {
    if (node.depth <= this.zoomed.depth) return [0, this.width];
    const scale = this.width / this.zoomed.weight;
    return [(node.start - this.zoomed.start) * scale, node.weight * scale];
  }

  /** @param {Node} node */
  nameOf(node) {
    const text = this.tree.data.header.wholeMachine ? "[Everything]" : "all";
    return this.tree.data.names[node.name] ?? { text, short: text, module: "", hue: HUE.neutral };
  }

  draw() {
    const { theme, found } = this;
    const { scrollTop, clientHeight } = this.scroller;
    if (!theme || clientHeight === 0) return;
    this.canvas.style.height = `${clientHeight}px`;
    const pen = blank(this.canvas, this.width, clientHeight);
    pen.translate(0, -scrollTop);
    pen.font = `11px ${theme.font}`;
    pen.fillStyle = pen.strokeStyle = theme.ink;
    if (this.rows.length === 0) pen.fillText("There are no samples here.", 0, ROW);
    const character = pen.measureText("m").width;
    for (const node of this.rows.slice(Math.floor(scrollTop / ROW), Math.ceil((scrollTop + clientHeight) / ROW)).flat()) {
      const [x, width] = this.span(node);
      const name = this.nameOf(node);
      const hue = node.waiting && name.hue < HUE.waiting ? HUE.waiting : name.hue;
      const isMatch = found?.[node.name];
      const isFaded = found ? !isMatch : node.depth < this.zoomed.depth;
      pen.globalAlpha = isFaded ? 0.3 : 1;
      pen.fillStyle = isMatch ? MATCH : theme.frames[hue][Number(node.inlined)];
      pen.fillRect(x, node.depth * ROW, width - Math.min(width / 4, 1), ROW - 1);
      const columns = Math.floor((width - 6) / character);
      if (columns < 3) continue;
      pen.globalAlpha = isFaded ? 0.75 : 1;
      pen.fillStyle = isFaded ? theme.ink : LABEL;
      pen.fillText(fit(name, columns), x + 4, node.depth * ROW + 12.5);
    }
    pen.globalAlpha = 1;
    pen.lineWidth = 1.5;
    for (const node of [this.hovered, this.canvas.matches(":focus-visible") ? this.cursor : null]) {
      if (!node) continue;
      const [x, width] = this.span(node);
      pen.strokeRect(x + 0.75, node.depth * ROW + 0.75, Math.max(width - 2.5, 1), ROW - 2.5);
    }
  }

  /** @param {MouseEvent} event */
  nodeAt({ offsetX, offsetY }) {
    return this.rows[Math.floor((offsetY + this.scroller.scrollTop) / ROW)]?.find((node) => {
      const [x, width] = this.span(node);
      return x <= offsetX && offsetX < x + width;
    });
  }

  /** @param {Node} node */
  describe(node) {
    const { data, root } = this.tree;
    const total = `Total ${percent(node.weight, root.weight)} (${amount(data.header, node)})`;
    // In an inverted tree, paths end at their threads.
    return this.tree.inverted ? total : `${total}, self ${percent(this.tree.own(node), root.weight)}`;
  }

  /** Says where the cursor is, for screen readers too. */
  announce() {
    byId("frame").replaceChildren(make("b", {}, fit(this.nameOf(this.cursor), 70)), ` ${this.describe(this.cursor)}`);
  }

  /** @param {MouseEvent | null} event */
  hover(event) {
    const node = (event && this.nodeAt(event)) ?? null;
    const tip = byId("tip");
    tip.hidden = !node;
    if (node !== this.hovered) {
      this.hovered = node;
      this.canvas.style.cursor = node ? "pointer" : "";
      this.draw();
    }
    if (!node || !event) return;
    const { text, module } = this.nameOf(node);
    const isInZoom = this.zoomed.depth > 0 && node.depth > this.zoomed.depth;
    const notes = [module !== "[unknown]" && module, node.inlined && "inlined", isInZoom && `${percent(node.weight, this.zoomed.weight)} of the zoom`];
    tip.replaceChildren(make("b", {}, text), this.describe(node), make("div", { className: "faint" }, notes.filter(Boolean).join(", ")));
    tip.style.left = "0";
    const { offsetWidth, offsetHeight } = tip;
    const fitsBelow = event.clientY + 18 + offsetHeight < innerHeight;
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - offsetWidth - 8))}px`;
    tip.style.top = `${event.clientY + (fitsBelow ? 18 : -offsetHeight - 8)}px`;
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const { cursor } = this;
    const row = this.rows[cursor.depth] ?? [];
    const callees = (this.rows[cursor.depth + 1] ?? []).filter((node) => node.parent === cursor);
    /** @type {Record<string, Node | null | undefined>} */
    const moves = {
      ArrowUp: cursor.parent,
      ArrowDown: callees.sort((a, b) => b.weight - a.weight)[0],
      ArrowLeft: row[row.indexOf(cursor) - 1],
      ArrowRight: row[row.indexOf(cursor) + 1],
      Home: this.zoomed,
    };
    if (event.key === "Enter" || event.key === " ") this.zoom(cursor);
    else if (event.key in moves) this.moveTo(moves[event.key] ?? cursor);
    else return;
    event.preventDefault();
  }

  /** @param {Node} node */
  moveTo(node) {
    const { scroller } = this;
    this.cursor = node;
    scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, (node.depth + 2) * ROW - scroller.clientHeight), (node.depth - 1) * ROW);
    this.announce();
    this.draw();
  }
}

module.exports = { Flame };
