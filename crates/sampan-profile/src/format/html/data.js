// Unpacks the profile that data.rs packed.
//
// After a line of JSON, the `Header`, come whole numbers in LEB128:
// - the number of frames, and for each its function, file, line and whether it was inlined;
// - for each path: its thread, its flags, how many frames it shares with the previous path, how many follow, and those;
// - the numbers of cells and of slots of time. A cell is what one path cost in one slot;
// - for each slot that has cells: its number, how many it has, and each one's path less the previous one's;
// - each cell's samples;
// - each cell's weight plus one, or zero if that is `typical` for each sample;
// - the number of spans, and for each its path, start, length, samples and weight.
"use strict";

/**
 * @typedef {object} Summary
 * @property {string} samples
 * @property {string} losses
 * @property {boolean} hasLosses
 * @property {string | null} stacks
 * @property {number} truncated The share of the stacks.
 * @property {string | null} coverage
 * @property {string[]} notes
 * @property {string[]} warnings
 */

/**
 * @typedef {object} Header
 * @property {string} title
 * @property {Summary} summary
 * @property {string} unit
 * @property {number} decimals
 * @property {boolean} wholeMachine
 * @property {boolean} inverted
 * @property {boolean} threadless The stacks came without threads, so each has its outermost function for one.
 * @property {number} slot Its length in nanoseconds, or zero if samples have no times.
 * @property {number} typical
 * @property {number} paths How many there are.
 * @property {number} steps The frames on all paths.
 * @property {[string, string, string, number][]} functions Name, short name if it has one, module and hue.
 * @property {string[][]} hues Each as it is, and paler.
 * @property {[string, number][]} legend
 * @property {[string, number | null, string][]} threads Name, id and process.
 * @property {string[]} files
 * @property {Record<number, string>[] | null} source For each file, some lines by their numbers.
 */

/** @typedef {{text: string, short: string, module: string, hue: number}} Name A function, a thread or a note in brackets. */
/** @typedef {{name: number, file: number, line: number, inlined: boolean}} SourceFrame `file` is -1 if unknown. */
/**
 * A wait that lies in several slots, in nanoseconds. With no length, it is a cost that has no time.
 * @typedef {{path: number, start: number, length: number, samples: number, weight: number}} Span
 */
/** @typedef {Awaited<ReturnType<typeof load>>} Data */

/** Indices into `Header.hues`, as in palette.rs. */
const HUE = { waiting: 9, truncated: 10, neutral: 11 };

/** @param {string} base64 */
async function inflate(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

/**
 * @param {Uint8Array} bytes
 * @returns {() => number} Reads the next number.
 */
function numbers(bytes) {
  let at = 0;
  return () => {
    let number = 0;
    for (let scale = 1; ; scale *= 128) {
      const byte = bytes[at++] | 0;
      number += (byte & 127) * scale;
      if (byte < 128) return number;
    }
  };
}

/**
 * Reads the paths, and adds to each the steps that are no functions: its thread, a truncation, a wait.
 * @param {() => number} next
 * @param {Header} header
 * @param {(text: string, hue: number) => number} frameFor
 */
function readPaths(next, header, frameFor) {
  const threadFrames = header.threads.map(([name, , process]) =>
    frameFor((header.wholeMachine && process) || name || "[unknown]", HUE.neutral),
  );
  const truncated = frameFor("[truncated]", HUE.truncated);
  const waits = [frameFor("[waiting for a CPU]", HUE.waiting), frameFor("[sleeping]", HUE.waiting)];
  const count = header.paths;
  const steps = new Int32Array(header.steps + 3 * count);
  const starts = new Int32Array(count + 1);
  const threads = new Int32Array(count);
  const waiting = new Uint8Array(count);
  let end = 0;
  let previous = 0;
  for (let path = 0; path < count; path++) {
    threads[path] = next();
    const flags = next();
    steps[end++] = threadFrames[threads[path]];
    if (flags & 1) steps[end++] = truncated;
    const shared = next();
    steps.copyWithin(end, previous, previous + shared);
    previous = end;
    end += shared;
    for (let rest = next(); rest > 0; rest--) steps[end++] = next();
    waiting[path] = flags >> 1;
    if (waiting[path]) steps[end++] = waits[waiting[path] - 1];
    starts[path + 1] = end;
  }
  return { count, steps, starts, threads, waiting };
}

/**
 * @param {() => number} next
 * @param {number} typical
 */
function readCells(next, typical) {
  const count = next();
  const slots = next();
  /** For each slot and for the end, its first cell. */
  const starts = new Int32Array(slots + 1);
  const paths = new Int32Array(count);
  let done = 0;
  for (let cell = 0; cell < count; ) {
    const slot = next();
    while (done <= slot) starts[done++] = cell;
    for (let rest = next(), path = 0; rest > 0; rest--) paths[cell++] = path += next();
  }
  starts.fill(count, done);
  const samples = new Float64Array(count);
  for (let cell = 0; cell < count; cell++) samples[cell] = next();
  const weights = new Float64Array(count);
  for (let cell = 0; cell < count; cell++) {
    const coded = next();
    weights[cell] = coded === 0 ? samples[cell] * typical : coded - 1;
  }
  return { slots, starts, paths, samples, weights };
}

/** @param {string} base64 */
async function load(base64) {
  const bytes = await inflate(base64);
  const newline = bytes.indexOf(10);
  /** @type {Header} */
  const header = JSON.parse(new TextDecoder().decode(bytes.subarray(0, newline)));
  const next = numbers(bytes.subarray(newline + 1));

  /** @type {Name[]} The functions come first. */
  const names = header.functions.map(([text, short, module, hue]) => ({ text, short: short || text, module, hue }));
  /** @type {SourceFrame[]} */
  const frames = [];
  for (let rest = next(); rest > 0; rest--) frames.push({ name: next(), file: next() - 1, line: next(), inlined: next() === 1 });
  /** @type {Map<string, number>} */
  const added = new Map();
  const paths = readPaths(next, header, (text, hue) => {
    const frame = added.get(hue + text) ?? frames.length;
    if (frame === frames.length) {
      frames.push({ name: names.push({ text, short: text, module: "", hue }) - 1, file: -1, line: 0, inlined: false });
      added.set(hue + text, frame);
    }
    return frame;
  });
  const nameOf = Int32Array.from(frames, (frame) => frame.name);
  const functionOf = nameOf.map((name) => (name < header.functions.length ? name : -1));
  const cells = readCells(next, header.typical);
  /** @type {Span[]} */
  const spans = [];
  for (let rest = next(); rest > 0; rest--) spans.push({ path: next(), start: next(), length: next(), samples: next(), weight: next() });
  return { header, names, frames, nameOf, functionOf, paths, cells, spans };
}

module.exports = { HUE, load };
