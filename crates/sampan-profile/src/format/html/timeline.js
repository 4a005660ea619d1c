// A lane for each thread that shows when it worked, and where dragging selects a range of time.
"use strict";

const { HUE } = require("./data.js");
const { blank, byId, inputById, make } = require("./dom.js");
const { duration, percent } = require("./humanize.js");

/** @typedef {import("./queries.js").Filter} Filter */
/** @typedef {{thread: number, element: HTMLElement, button: HTMLElement, canvas: HTMLCanvasElement}} Lane */

/** The busiest threads get a lane each. The rest are only in the lane for all. */
const MOST_LANES = 100;
const HEIGHT = 23;
/** A bar is at least this wide, in pixels, and on average holds at least this many samples. */
const BAR = 3;
const SAMPLES_IN_BAR = 4;
const SHORTEST_DRAG = 3;

class Timeline {
  /**
   * @param {import("./data.js").Data} data
   * @param {Filter} filter
   * @param {(change: Partial<Filter>) => void} onChange
   */
  constructor(data, filter, onChange) {
    this.data = data;
    this.filter = filter;
    this.onChange = onChange;
    const { header, paths, cells, spans, names, functionOf } = data;
    /** For each path, the hue of the code that ran. */
    this.hues = paths.waiting.map((waiting, path) =>
      waiting ? HUE.waiting : (names[functionOf[paths.steps[paths.starts[path + 1] - 1]]]?.hue ?? HUE.neutral),
    );
    const weights = new Float64Array(header.threads.length);
    this.samples = 0;
    for (let cell = 0; cell < cells.paths.length; cell++) {
      weights[paths.threads[cells.paths[cell]]] += cells.weights[cell];
      this.samples += cells.samples[cell];
    }
    for (const { path, weight, length } of spans) {
      weights[paths.threads[path]] += weight;
      // A wait has exact ends, so it bears as many bars as it has slots.
      this.samples += (SAMPLES_IN_BAR * length) / header.slot;
    }
    const whole = weights.reduce((sum, weight) => sum + weight, 0);
    const busiest = [...weights.keys()].sort((a, b) => weights[b] - weights[a]).slice(0, MOST_LANES);
    const threads = busiest.length > 1 ? [-1, ...busiest] : busiest;
    this.lanes = threads.map((thread) => this.addLane(thread, thread < 0 ? "" : percent(weights[thread], whole)));

    byId("timeline").hidden = byId("range").hidden = false;
    for (const id of ["from", "to"]) byId(id).addEventListener("change", () => this.readRange());
    new ResizeObserver(() => this.draw()).observe(byId("ticks"));
  }

  /**
   * @param {number} thread
   * @param {string} share
   * @returns {Lane}
   */
  addLane(thread, share) {
    const { threads } = this.data.header;
    const [name, tid, process] = threads[thread] ?? [`All threads (${threads.length})`, null, ""];
    const title = thread < 0 ? "" : `${name}, thread ${tid ?? "unknown"} of ${process}`;
    const onclick = () => this.onChange({ thread: this.filter.thread === thread ? -1 : thread });
    const button = make("button", { title, onclick }, make("span", {}, name), make("span", { className: "faint" }, share));
    // One stop for the Tab key, however many threads there are.
    button.tabIndex = byId("lanes").childElementCount === 0 ? 0 : -1;
    const canvas = make("canvas", {});
    const track = make("div", { className: "track" }, canvas);
    track.addEventListener("pointerdown", (event) => this.drag(track, event));
    const element = byId("lanes").appendChild(make("div", { className: "lane" }, button, track));
    button.addEventListener("keydown", (event) => {
      if (event.key !== "ArrowUp" && event.key !== "ArrowDown") return;
      (event.key === "ArrowUp" ? element.previousElementSibling : element.nextElementSibling)?.querySelector("button")?.focus();
      event.preventDefault();
    });
    return { thread, element, button, canvas };
  }

  /**
   * Selects what the pointer passes over. A click selects all time again.
   * @param {HTMLElement} track
   * @param {PointerEvent} press
   */
  drag(track, press) {
    if (press.button !== 0) return;
    const { slots } = this.data.cells;
    const { left, width } = track.getBoundingClientRect();
    /** @param {PointerEvent} event */
    const range = (event) => {
      if (Math.abs(event.clientX - press.clientX) < SHORTEST_DRAG) return { from: 0, to: slots };
      const ends = [press, event].map(({ clientX }) => Math.max(0, Math.min(Math.round(((clientX - left) / width) * slots), slots)));
      return { from: Math.min(...ends), to: Math.max(...ends) };
    };
    track.setPointerCapture(press.pointerId);
    track.onpointermove = (event) => this.mark(range(event));
    track.onpointerup = (event) => this.onChange(range(event));
    track.onlostpointercapture = () => {
      track.onpointermove = track.onpointerup = null;
      this.mark(this.filter);
    };
  }

  /** Selects the range that was typed. */
  readRange() {
    const { header, cells } = this.data;
    const ends = [0, cells.slots].map((otherwise, index) => {
      const slot = Math.round((inputById(index === 0 ? "from" : "to").valueAsNumber * 1e9) / header.slot);
      return Number.isNaN(slot) ? otherwise : Math.max(0, Math.min(slot, cells.slots));
    });
    this.onChange({ from: Math.min(...ends), to: Math.max(...ends) });
  }

  /** @param {Filter} filter */
  show(filter) {
    this.filter = filter;
    this.mark(filter);
    for (const { thread, element, button } of this.lanes) {
      button.ariaPressed = String(thread >= 0 && thread === filter.thread);
      element.classList.toggle("left-out", filter.thread >= 0 && thread !== filter.thread);
    }
  }

  /** @param {{from: number, to: number}} range */
  mark({ from, to }) {
    const { header, cells } = this.data;
    const { classList, style } = byId("lanes");
    classList.toggle("ranged", to - from < cells.slots);
    style.setProperty("--from", `${(100 * from) / cells.slots}%`);
    style.setProperty("--to", `${100 - (100 * to) / cells.slots}%`);
    const decimals = Math.max(0, 9 - Math.round(Math.log10(header.slot)));
    inputById("from").value = ((from * header.slot) / 1e9).toFixed(decimals);
    inputById("to").value = ((to * header.slot) / 1e9).toFixed(decimals);
  }

  /**
   * @param {number} bars
   * @returns {Float64Array[]} For each lane, the weight of each hue in each bar.
   */
  sum(bars) {
    const { header, cells, spans, paths } = this.data;
    const hues = header.hues.length;
    const sums = this.lanes.map(() => new Float64Array(bars * hues));
    const laneOf = new Int32Array(header.threads.length).fill(-1);
    this.lanes.forEach(({ thread }, lane) => thread >= 0 && (laneOf[thread] = lane));
    const hasLaneForAll = this.lanes[0].thread < 0;
    const barsInSlot = bars / cells.slots;
    /** @type {(path: number, weight: number, start: number, length: number) => void} Spreads a weight over bars. */
    const add = (path, weight, start, length) => {
      const lane = laneOf[paths.threads[path]];
      for (let bar = Math.floor(start); bar < Math.min(start + length, bars); bar++) {
        const part = (weight * (Math.min(bar + 1, start + length) - Math.max(bar, start))) / length;
        if (lane >= 0) sums[lane][bar * hues + this.hues[path]] += part;
        if (hasLaneForAll) sums[0][bar * hues + this.hues[path]] += part;
      }
    };
    for (let slot = 0; slot < cells.slots; slot++) {
      for (let cell = cells.starts[slot]; cell < cells.starts[slot + 1]; cell++) {
        add(cells.paths[cell], cells.weights[cell], slot * barsInSlot, barsInSlot);
      }
    }
    const barsInNanosecond = barsInSlot / header.slot;
    for (const { path, weight, start, length } of spans) add(path, weight, start * barsInNanosecond, length * barsInNanosecond);
    return sums;
  }

  draw() {
    const width = byId("ticks").clientWidth;
    if (width === 0) return;
    const { hues } = this.data.header;
    const bars = Math.max(1, Math.floor(Math.min(width / BAR, this.samples / SAMPLES_IN_BAR)));
    const sums = this.sum(bars);
    const peaks = sums.map((lane) => {
      const totals = new Float64Array(bars);
      lane.forEach((weight, at) => (totals[Math.floor(at / hues.length)] += weight));
      return Math.max(...totals);
    });
    // Threads share a scale, so that a busy one looks busier.
    const threadPeak = Math.max(...peaks.filter((_, lane) => this.lanes[lane].thread >= 0));
    this.lanes.forEach(({ thread, canvas }, lane) => {
      const pen = blank(canvas, width, HEIGHT);
      const scale = (HEIGHT - 2) / (thread < 0 ? peaks[lane] : threadPeak);
      for (let bar = 0; bar < bars; bar++) {
        const [left, right] = [bar, bar + 1].map((edge) => Math.round((edge * width) / bars));
        let top = HEIGHT;
        hues.forEach(([color], hue) => {
          const height = sums[lane][bar * hues.length + hue] * scale;
          if (!(height > 0)) return;
          pen.fillStyle = color;
          pen.fillRect(left, (top -= height), right - left, Math.max(height, 1));
        });
      }
    });
    this.drawTicks(width);
  }

  /** @param {number} width */
  drawTicks(width) {
    const span = this.data.cells.slots * this.data.header.slot;
    const least = (span * 90) / width;
    const power = 10 ** Math.floor(Math.log10(least));
    const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
    const ticks = [];
    for (let time = 0; time < span - least / 2; time += step) {
      const tick = make("span", {}, time === 0 ? "0" : duration(time));
      tick.style.left = `${(100 * time) / span}%`;
      ticks.push(tick);
    }
    byId("ticks").replaceChildren(...ticks);
  }
}

module.exports = { Timeline };
