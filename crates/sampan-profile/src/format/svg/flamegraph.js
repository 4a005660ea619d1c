// Adds zoom, search and tooltips to the flame graph that holds this script.
"use strict";

/**
 * @typedef {object} Data
 * @property {number[][]} frames From left to right, parents first: depth, name, colour times two plus one if inlined,
 *   start less the previous frame's start, total weight, self weight and samples.
 * @property {[string, string, string][]} names A name, its short form if it has one, and its module.
 * @property {Record<number, string>} notes For some frames, by their index, another line of the tooltip.
 * @property {string} unit
 * @property {number} decimals
 * @property {boolean} whole False if the narrowest frames were left out.
 * @property {{margin: number, top: number, row: number, character: number, narrowest: number}} layout
 */

(() => {
  const SVG = "http://www.w3.org/2000/svg";
  const HTML = "http://www.w3.org/1999/xhtml";
  const TIP_WIDTH = 520;
  const CONTROLS_WIDTH = 460;

  const canvas = /** @type {Element} */ (document.querySelector("#frames"));
  const svg = /** @type {SVGSVGElement} */ (canvas.closest("svg"));
  /** @type {Data} */
  const data = JSON.parse(document.querySelector("#data")?.textContent ?? "");
  const { margin, top, row, character, narrowest } = data.layout;

  let position = 0;
  /** @typedef {(typeof frames)[number]} Frame */
  const frames = data.frames.map(([depth, name, look, step, weight, own, samples], index) => {
    position += step;
    return { depth, name, color: look >> 1, inlined: look % 2 === 1, start: position, weight, own, samples, note: data.notes[index] };
  });
  const root = frames[0];
  let zoomed = root;
  /** @type {boolean[] | null} For each name, whether the search finds it. */
  let found = null;
  /** @type {WeakMap<EventTarget, Frame>} */
  const frameOf = new WeakMap();

  /**
   * @param {Element | DocumentFragment} parent
   * @param {string} namespace
   * @param {string} tag
   * @param {Record<string, string | number>} [attributes]
   * @param {string} [text]
   * @returns {Element} The new last child of `parent`.
   */
  function add(parent, namespace, tag, attributes = {}, text = "") {
    const element = document.createElementNS(namespace, tag);
    set(element, attributes);
    element.textContent = text;
    return parent.appendChild(element);
  }

  /**
   * @param {Element} element
   * @param {Record<string, string | number>} attributes
   */
  function set(element, attributes) {
    for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, String(value));
  }

  const controls = add(svg, SVG, "foreignObject", { id: "controls", y: 6, width: CONTROLS_WIDTH, height: 32 });
  const bar = add(controls, HTML, "div");
  const matched = add(bar, HTML, "span", { id: "matched", role: "status" });
  const reset = /** @type {HTMLButtonElement} */ (add(bar, HTML, "button", { id: "reset" }, "Reset zoom"));
  const search = /** @type {HTMLInputElement} */ (
    add(bar, HTML, "input", { id: "search", type: "search", placeholder: "Search ( / )", "aria-label": "Search" })
  );
  const tip = add(svg, SVG, "foreignObject", { id: "tip", width: TIP_WIDTH, height: 400, visibility: "hidden" });
  const tipText = add(tip, HTML, "div");

  /**
   * @param {Frame} frame
   * @param {number} columns
   * @returns {string} The most telling part of the frame's name that fits.
   */
  function fit(frame, columns) {
    const [name, short] = data.names[frame.name];
    if (name.length <= columns) return name;
    let rest = short || name;
    while (rest.length > columns) {
      const at = rest.indexOf("::");
      if (at < 0 || rest[at + 2] === "{") return [...rest].slice(0, columns - 1).join("") + "…";
      rest = rest.slice(at + 2);
    }
    return rest;
  }

  /** Draws the zoomed frame across the window, with its callers above and its callees below. */
  function draw() {
    const width = Math.max(window.innerWidth - 16, 640);
    const scale = (width - 2 * margin) / zoomed.weight;
    const end = zoomed.start + zoomed.weight;
    const drawing = document.createDocumentFragment();
    let rows = 0;
    for (const frame of frames) {
      const from = Math.max(frame.start, zoomed.start);
      const span = (Math.min(frame.start + frame.weight, end) - from) * scale;
      if (span < narrowest) continue;
      const x = margin + (from - zoomed.start) * scale;
      const y = top + frame.depth * row;
      const state = found ? (found[frame.name] ? "match" : "miss") : frame.depth < zoomed.depth ? "above" : "";
      const shape = { class: `c${frame.color} ${state}`, x, y, width: span - Math.min(span / 4, 0.8), height: row - 1 };
      frameOf.set(add(drawing, SVG, "rect", shape), frame);
      const columns = Math.floor((span - 5) / character);
      if (columns >= 3) add(drawing, SVG, "text", { x: x + 3, y: y + 12 }, fit(frame, columns));
      rows = Math.max(rows, frame.depth + 1);
    }
    canvas.replaceChildren(drawing);
    // The space below is for the tooltip.
    const height = top + rows * row + 120;
    set(svg, { width, height, viewBox: `0 0 ${width} ${height}` });
    set(controls, { x: width - margin - CONTROLS_WIDTH });
    reset.hidden = zoomed === root;
  }

  /** @param {Frame} frame */
  function zoom(frame) {
    zoomed = frame;
    set(tip, { visibility: "hidden" });
    draw();
  }

  /**
   * @param {number} weight
   * @param {Frame} [whole]
   * @returns {string} The weight as a share of `whole`.
   */
  function percent(weight, whole = root) {
    return `${((100 * weight) / whole.weight).toFixed(2)}%`;
  }

  /**
   * @param {Frame} frame
   * @returns {string} Its total in samples and in the event's unit.
   */
  function amount(frame) {
    const samples = `${frame.samples.toLocaleString("en")} sample${frame.samples === 1 ? "" : "s"}`;
    if (data.decimals > 0) return String(frame.weight / 10 ** data.decimals);
    if (data.unit === "nanoseconds") {
      const [divisor, unit] = frame.weight >= 1e9 ? [1e9, "s"] : frame.weight >= 1e6 ? [1e6, "ms"] : [1e3, "µs"];
      return `${samples}, ${Number((frame.weight / divisor).toPrecision(3))} ${unit}`;
    }
    if (frame.weight === frame.samples) return samples;
    return `${samples}, ${frame.weight.toLocaleString("en")} ${data.unit === "bytes" ? "bytes" : "events"}`;
  }

  /** @param {MouseEvent} event */
  function showTip(event) {
    const frame = event.target && frameOf.get(event.target);
    set(tip, { visibility: frame ? "visible" : "hidden" });
    if (!frame) return;
    const [name, , module] = data.names[frame.name];
    const inZoom = zoomed !== root && frame.depth > zoomed.depth ? `, ${percent(frame.weight, zoomed)} of the zoom` : "";
    const lines = [
      `Total ${percent(frame.weight)} (${amount(frame)})${inZoom}`,
      `Self ${percent(frame.own)}`,
      frame.note,
      [module === "[unknown]" ? "" : module, frame.inlined ? "inlined" : ""].filter(Boolean).join(", "),
    ];
    tipText.replaceChildren();
    add(tipText, HTML, "b", {}, name.length > 600 ? `${name.slice(0, 600)}…` : name);
    tipText.append(lines.filter(Boolean).join("\n"));
    const page = svg.getBoundingClientRect();
    const box = tipText.getBoundingClientRect();
    const fitsBelow = event.clientY + 18 + box.height < Math.min(window.innerHeight, page.bottom);
    set(tip, {
      x: Math.max(0, Math.min(event.clientX - page.left + 12, page.width - box.width - margin)),
      y: event.clientY - page.top + (fitsBelow ? 18 : -box.height - 8),
    });
  }

  /**
   * @param {string} query Text or a regular expression. It minds case only if it has a capital.
   * @returns {boolean[]} For each name, whether it matches.
   */
  function matchNames(query) {
    const anyCase = query === query.toLowerCase();
    const literal = data.names.map(([name]) => (anyCase ? name.toLowerCase() : name).includes(query));
    if (literal.includes(true)) return literal;
    try {
      const pattern = new RegExp(query, anyCase ? "i" : "");
      return data.names.map(([name]) => pattern.test(name));
    } catch {
      return literal;
    }
  }

  /** Marks the frames that the search box finds, and says how much they hold, counting nested ones once. */
  function find() {
    found = search.value ? matchNames(search.value) : null;
    let sum = 0;
    let end = 0;
    for (const frame of frames) {
      if (!found?.[frame.name] || frame.start < end) continue;
      sum += frame.weight;
      end = frame.start + frame.weight;
    }
    matched.textContent = found ? `Matched ${data.whole ? "" : "at least "}${percent(sum)}` : "";
    draw();
  }

  svg.addEventListener("click", (event) => {
    const frame = event.target && frameOf.get(event.target);
    if (frame) zoom(frame);
  });
  svg.addEventListener("mousemove", showTip);
  svg.addEventListener("mouseleave", showTip);
  reset.addEventListener("click", () => zoom(root));
  search.addEventListener("input", find);
  window.addEventListener("resize", draw);
  window.addEventListener("keydown", (event) => {
    const wantsSearch = event.key === "f" ? event.ctrlKey || event.metaKey : event.key === "/" && event.target !== search;
    if (wantsSearch) {
      event.preventDefault();
      search.focus();
    } else if (event.key === "Escape" && search.value) {
      search.value = "";
      find();
    } else if (event.key === "Escape") {
      zoom(root);
    }
  });
  draw();
})();
