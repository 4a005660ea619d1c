// Spells numbers and shortens names for people, as humanize.rs and width.rs do.
"use strict";

const GROUPED = new Intl.NumberFormat("en");

/** @param {number} number */
function count(number) {
  return GROUPED.format(number);
}

/**
 * @param {number} weight
 * @param {number} whole
 */
function percent(weight, whole) {
  const value = whole > 0 ? (weight / whole) * 100 : 0;
  // An exact half, as in 3.125, goes to the even digit in the text reports. `toFixed` would round it up.
  return `${((value * 8) % 4 === 1 ? value - 0.001 : value).toFixed(2)}%`;
}

/** @param {number} nanoseconds */
function duration(nanoseconds) {
  const [divisor, unit] = nanoseconds >= 1e9 ? [1e9, "s"] : nanoseconds >= 1e6 ? [1e6, "ms"] : [1e3, "µs"];
  return `${count(Number((nanoseconds / divisor).toPrecision(3)))} ${unit}`;
}

/**
 * @param {import("./data.js").Header} header
 * @param {import("./queries.js").Cost} cost
 * @returns {string} The cost in samples and in the event's unit.
 */
function amount({ unit, decimals }, { weight, samples }) {
  if (decimals > 0) return String(weight / 10 ** decimals);
  const counted = `${count(samples)} sample${samples === 1 ? "" : "s"}`;
  if (weight === samples) return counted;
  return `${counted}, ${unit === "nanoseconds" ? duration(weight) : `${count(weight)} ${unit === "bytes" ? unit : "events"}`}`;
}

/**
 * @param {{text: string, short: string}} name
 * @param {number} columns
 * @returns {string} The most telling part of the name that fits.
 */
function fit({ text, short }, columns) {
  if (text.length <= columns) return text;
  let rest = short;
  while (rest.length > columns) {
    const at = rest.indexOf("::");
    if (at < 0 || rest[at + 2] === "{") return `${[...rest].slice(0, columns - 1).join("")}…`;
    const inner = rest.slice(at + 2);
    // A method such as `run` says little without the end of its class.
    if (inner.length + 8 <= columns && !inner.includes("::")) return `…${[...rest].slice(1 - columns).join("")}`;
    rest = inner;
  }
  return rest;
}

module.exports = { amount, count, duration, fit, percent };
