// Answers what `sampan report` answers: the cost of a range of time, of functions, of lines and of callers.
"use strict";

/** @typedef {import("./data.js").Data} Data */
/** @typedef {{weight: number, samples: number}} Cost */
/** @typedef {{from: number, to: number, thread: number}} Filter Slots of time, without `to`; a thread, or -1 for all. */
/** @typedef {Cost & {paths: Int32Array, weights: Float64Array, counts: Float64Array}} Selection Paths with their costs. */
/** @typedef {{key: number, own: number, total: number, ownSamples: number, totalSamples: number}} Row */

/**
 * @param {Data} data
 * @param {Filter} filter
 * @returns {Selection}
 */
function select({ header, paths, cells, spans }, { from, to, thread }) {
  const weights = new Float64Array(paths.count);
  const counts = new Float64Array(paths.count);
  for (let cell = cells.starts[from], end = cells.starts[to]; cell < end; cell++) {
    weights[cells.paths[cell]] += cells.weights[cell];
    counts[cells.paths[cell]] += cells.samples[cell];
  }
  for (const { path, start, length, samples, weight } of spans) {
    const within = Math.min(start + length, to * header.slot) - Math.max(start, from * header.slot);
    if (length > 0 ? within <= 0 : to - from < cells.slots) continue;
    weights[path] += length > 0 && header.unit === "nanoseconds" ? within : weight;
    counts[path] += samples;
  }
  const kept = [];
  let weight = 0;
  let samples = 0;
  for (let path = 0; path < paths.count; path++) {
    if ((counts[path] === 0 && weights[path] === 0) || (thread >= 0 && paths.threads[path] !== thread)) continue;
    kept.push(path);
    weight += weights[path];
    samples += counts[path];
  }
  return { paths: Int32Array.from(kept), weights, counts, weight, samples };
}

/** Self and total costs by key. A path adds to a total only once, however often it recurses. */
class Tally {
  /**
   * @param {Selection} selection
   * @param {number} keys
   */
  constructor(selection, keys) {
    this.selection = selection;
    this.sums = new Float64Array(4 * keys);
    this.lastPath = new Int32Array(keys).fill(-1);
  }

  /**
   * @param {number} key
   * @param {number} path
   * @param {boolean} isInnermost
   */
  count(key, path, isInnermost) {
    if (isInnermost) this.add(4 * key, path);
    if (this.lastPath[key] !== path) this.add(4 * key + 2, path);
    this.lastPath[key] = path;
  }

  /**
   * @param {number} at
   * @param {number} path
   */
  add(at, path) {
    this.sums[at] += this.selection.weights[path];
    this.sums[at + 1] += this.selection.counts[path];
  }

  /** @returns {Row[]} Highest self cost first. */
  rows() {
    /** @type {Row[]} */
    const rows = [];
    const { sums } = this;
    this.lastPath.forEach((path, key) => {
      const at = 4 * key;
      if (path >= 0) rows.push({ key, own: sums[at], ownSamples: sums[at + 1], total: sums[at + 2], totalSamples: sums[at + 3] });
    });
    return rows.sort((a, b) => b.own - a.own || b.total - a.total);
  }
}

/**
 * @param {Data} data
 * @param {Selection} selection
 * @param {Int32Array} keyOf For each frame its key, which is less than the number of frames; -1 if it is a marker and no function.
 * @returns {Row[]}
 */
function rank({ paths: { starts, steps } }, selection, keyOf) {
  const tally = new Tally(selection, keyOf.length);
  for (const path of selection.paths) {
    let isInnermost = true;
    for (let at = starts[path + 1] - 1, first = starts[path]; at > first; at--) {
      const key = keyOf[steps[at]];
      if (key < 0) continue;
      tally.count(key, path, isInnermost);
      isInnermost = false;
    }
  }
  return tally.rows();
}

/**
 * @param {Data} data
 * @returns {Int32Array} Keys for `rank`: for each frame, the first one with its function, file and line.
 */
function lineKeys({ frames, functionOf }) {
  /** @type {Map<string, number>} */
  const first = new Map();
  return functionOf.map((name, frame) => {
    if (name < 0) return -1;
    const line = `${name} ${frames[frame].file} ${frames[frame].line}`;
    if (!first.has(line)) first.set(line, frame);
    return first.get(line) ?? frame;
  });
}

/**
 * @param {Data} data
 * @param {Selection} selection
 * @param {number} name A function.
 * @returns {{callers: Row[], callees: Row[]}} The function's cost from each caller, and each callee's cost from it.
 */
function calls({ paths: { starts, steps }, functionOf, names }, selection, name) {
  const callers = new Tally(selection, names.length);
  const callees = new Tally(selection, names.length);
  for (const path of selection.paths) {
    let inner = -1;
    for (let at = starts[path + 1] - 1, first = starts[path], depth = 0; at > first; at--) {
      const outer = functionOf[steps[at]];
      if (outer < 0) continue;
      if (inner === name) callers.count(outer, path, depth === 1);
      if (outer === name && inner >= 0) callees.count(inner, path, depth === 1);
      inner = outer;
      depth++;
    }
  }
  return { callers: callers.rows(), callees: callees.rows() };
}

/**
 * @param {string[]} texts
 * @param {string} query Text, or a regular expression if no text holds it. It minds case only if it has a capital.
 * @returns {boolean[]} For each text, whether it matches.
 */
function match(texts, query) {
  const anyCase = query === query.toLowerCase();
  const literal = texts.map((text) => (anyCase ? text.toLowerCase() : text).includes(query));
  if (literal.includes(true)) return literal;
  try {
    const pattern = new RegExp(query, anyCase ? "i" : "");
    return texts.map((text) => pattern.test(text));
  } catch {
    return literal;
  }
}

/**
 * @param {Data} data
 * @param {Selection} selection
 * @param {boolean[]} found For each name.
 * @returns {Cost} That of the paths through any name that was found.
 */
function through({ paths: { starts, steps }, nameOf }, selection, found) {
  const isFound = nameOf.map((name) => Number(found[name]));
  const cost = { weight: 0, samples: 0 };
  for (const path of selection.paths) {
    for (let at = starts[path], end = starts[path + 1]; at < end; at++) {
      if (!isFound[steps[at]]) continue;
      cost.weight += selection.weights[path];
      cost.samples += selection.counts[path];
      break;
    }
  }
  return cost;
}

module.exports = { calls, lineKeys, match, rank, select, through };
