// What the page says of the whole recording, and its colours: the heading, the legend and the theme.
"use strict";

const { HUE } = require("./data.js");
const { byId, make, swatch } = require("./dom.js");

/** Above this share, truncated stacks are pointed out. */
const MANY_TRUNCATED = 0.05;
/** How far colours move towards the background in the dark theme, so that they do not glare. */
const DARKENED = 0.16;

/** @param {import("./data.js").Header} header */
function showSummary({ title, summary }) {
  Object.assign(byId("title"), { textContent: title, title });
  /** @type {(text: string, isBad?: boolean, title?: string) => HTMLElement} */
  const item = (text, isBad = false, title = "") => make("li", { className: isBad ? "warning" : "", title }, text);
  const facts = byId("facts");
  facts.append(item(summary.samples), item(summary.losses, summary.hasLosses));
  const reasons = summary.notes.filter((note) => note.includes(" truncated: ")).join("\n");
  if (summary.stacks) facts.append(item(`Stacks: ${summary.stacks}`, summary.truncated > MANY_TRUNCATED, reasons));
  if (summary.coverage) facts.append(item(`Covers ${summary.coverage} of the CPU time`));
  byId("warnings").append(...summary.warnings.map((warning) => item(`Warning: ${warning}`)));
  byId("notes").append(...summary.notes.map((note) => item(note)));
}

/**
 * @typedef {object} Theme
 * @property {string[][]} frames For each hue, the colour of a frame and of an inlined frame.
 * @property {string} ink
 * @property {string} font
 */

/**
 * Follows the system's theme and the button.
 * @param {import("./data.js").Data} data
 * @param {(theme: Theme) => void} onChange Also called at once.
 */
function followTheme(data, onChange) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const root = document.documentElement;
  /** @param {boolean} isDark */
  const apply = (isDark) => {
    root.classList.toggle("dark", isDark);
    byId("theme").textContent = isDark ? "Light" : "Dark";
    const style = getComputedStyle(root);
    const [paper, ink, font] = ["paper", "ink", "mono"].map((name) => style.getPropertyValue(`--${name}`));
    const frames = data.header.hues.map((pair) => (isDark ? pair.map((color) => mix(color, paper, DARKENED)) : pair));
    showLegend(data, frames);
    onChange({ frames, ink, font });
  };
  system.addEventListener("change", () => apply(system.matches));
  byId("theme").addEventListener("click", () => apply(!root.classList.contains("dark")));
  apply(system.matches);
}

/**
 * @param {string} color As `#rrggbb`.
 * @param {string} other
 * @param {number} part How much of `other`.
 */
function mix(color, other, part) {
  /** @type {(hex: string, at: number) => number} */
  const channel = (hex, at) => parseInt(hex.trim().slice(at, at + 2), 16);
  return `rgb(${[1, 3, 5].map((at) => Math.round(channel(color, at) * (1 - part) + channel(other, at) * part))})`;
}

/**
 * @param {import("./data.js").Data} data
 * @param {string[][]} colors
 */
function showLegend({ header, paths, frames }, colors) {
  const used = new Set(header.functions.map(([, , , hue]) => hue));
  if (paths.waiting.some(Boolean)) used.add(HUE.waiting);
  if (header.summary.truncated > 0) used.add(HUE.truncated);
  const keys = header.legend.filter(([, hue]) => used.has(hue)).map(([name, hue]) => [name, colors[hue][0]]);
  if (frames.some((frame) => frame.inlined)) keys.push(["paler: inlined", colors[0][1]]);
  // Builds put a hash in a library's name, which takes room and tells nothing.
  const items = keys.map(([title, color]) => make("li", { title }, swatch(color), title.replace(/-[0-9a-f]{16}\b|\.so\b.*/g, "")));
  byId("legend").replaceChildren(...items);
}

module.exports = { followTheme, showSummary };
