// Uses the page of a real recording as a person would, and compares its numbers with those of `sampan report`.
// Arguments: CHROMIUM PAGE SAMPAN RECORDING
"use strict";

const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const humanize = require("../../src/format/html/humanize.js");
const { withPage } = require("./page.js");

/** @typedef {import("playwright-core").Page} Page */
/** @typedef {{samples: number, share: number}} Cost */
/** @typedef {{name: string, self: Cost, total: Cost}} Row */

const [, , , file, sampan, recording] = process.argv;
const ROW = 18;

/** @param {string[]} options */
function report(...options) {
  return execFileSync(sampan, ["report", recording, ...options], { encoding: "utf8", stdio: "pipe" });
}

/**
 * @param {string[]} options
 * @returns {{samples: number, period_sum: number, unsampled_period: number, functions: Row[], groups: Row[]}}
 */
function json(...options) {
  return JSON.parse(report("--format", "json", ...options));
}

/** @param {Cost} cost */
const percent = ({ share }) => humanize.percent(share, 1);
/** @param {number} number */
const count = (number) => number.toLocaleString("en");

/**
 * @param {Page} page
 * @param {string} id
 * @returns {Promise<string[][]>} The cells of the table there.
 */
function cells(page, id) {
  return page.locator(`#${id} tbody tr`).evaluateAll((rows) => rows.map((row) => [...row.children].map((cell) => cell.textContent ?? "")));
}

/**
 * @param {Page} page
 * @param {string} id
 * @param {string} start
 */
async function assertStarts(page, id, start) {
  assert.equal((await page.locator(`#${id}`).textContent())?.slice(0, start.length), start);
}

/**
 * @param {Page} page
 * @param {string[]} filters
 */
async function assertFunctions(page, ...filters) {
  const { functions } = json(...filters);
  assert.ok(functions.length > 0);
  await page.click("#functions-tab");
  while (await page.isVisible("#functions-view .more")) await page.click("#functions-view .more");
  const shown = (await cells(page, "functions-view")).map((row) => row.slice(0, 4).join(" "));
  const expected = functions.map((row) => [percent(row.self), percent(row.total), count(row.self.samples), row.name].join(" "));
  assert.deepEqual(shown.sort(), expected.sort());
}

/** @param {Page} page */
async function zoom(page) {
  const { functions } = json();
  /** @param {string} name */
  const describe = (name) => {
    const { total } = /** @type {Row} */ (functions.find((row) => row.name === name));
    return `${name} Total ${percent(total)} (${count(total.samples)} samples`;
  };
  await page.keyboard.press("1");
  let depth = 0;
  for (; !(await page.textContent("#frame"))?.startsWith("main "); depth++) {
    assert.ok(depth < 20);
    await page.keyboard.press("ArrowDown");
  }
  await page.keyboard.press("Enter");
  await assertStarts(page, "frame", describe("main"));
  // `parse` is the left two thirds of `main`, and `print` the rest.
  await page.click("#flame", { position: { x: 800, y: (depth + 1.5) * ROW } });
  await assertStarts(page, "frame", describe("print"));
  await page.hover("#flame", { position: { x: 100, y: (depth + 1.5) * ROW } });
  assert.equal(await page.textContent("#tip b"), "print");
  assert.equal(await page.textContent("#details h2"), "print");
  await page.keyboard.press("Escape");
  await assertStarts(page, "frame", "all Total 100.00%");

  await page.keyboard.press("i");
  await page.keyboard.press("ArrowDown");
  await assertStarts(page, "frame", `${functions[0].name} Total ${percent(functions[0].self)}`);
  await page.keyboard.press("i");
}

/** @param {Page} page */
async function search(page) {
  const whole = json();
  for (const [query, ...names] of [["parse", "parse"], ["^(lex|print)$", "lex", "print"]]) {
    const pattern = names.length > 1 ? names : [`*${query}*`];
    const { samples, period_sum: period } = json(...pattern.flatMap((name) => ["--focus", name]));
    const share = period / (whole.period_sum + whole.unsampled_period);
    await page.keyboard.press("/");
    await page.keyboard.type(query);
    await assertStarts(page, "matched", `Matched ${percent({ samples, share })} (${count(samples)} samples`);
    await page.keyboard.press("Escape");
  }
}

/**
 * @param {Page} page
 * @param {string[]} filters
 */
async function assertCalls(page, ...filters) {
  await page.locator("#functions-view").getByTitle("parse", { exact: true }).click();
  const lines = report("--callers", "parse", ...filters).split("\n");
  for (const [id, word] of [["callers", "from"], ["callees", "calls"]]) {
    if (await page.isVisible(`#${id} .more`)) await page.click(`#${id} .more`);
    const shown = (await cells(page, id)).map(([total, self, name]) => `${self} ${total} ${name.slice(0, 20)}`);
    const rows = lines.map((line) => line.trim().split(/ +/)).filter((row) => row[2] === word);
    assert.ok(rows.length > 0, lines.join("\n"));
    assert.deepEqual(shown.sort(), rows.map(([total, self, , name]) => `${self} ${total} ${name.slice(0, 20)}`).sort());
  }
}

/** @param {Page} page */
async function selectRange(page) {
  const track = await page.locator(".track").first().boundingBox();
  assert.ok(track);
  await page.mouse.move(track.x + track.width * 0.9, track.y + 5);
  await page.mouse.down();
  await page.mouse.move(track.x + track.width * 0.2, track.y + 5, { steps: 3 });
  await page.mouse.up();
  const range = ["--time", `${await page.inputValue("#from")}s..${await page.inputValue("#to")}s`];
  const { samples } = json(...range);
  assert.ok(samples < json().samples);
  await assertStarts(page, "selected", `Selected ${count(samples)} samples`);
  await assertFunctions(page, ...range);
  await assertCalls(page, ...range);

  await page.keyboard.press("t");
  await page.keyboard.type("0");
  await page.keyboard.press("Enter");
  await page.locator(".lane button", { hasText: "helper" }).click();
  await assertFunctions(page, "--time", `..${await page.inputValue("#to")}s`, "--thread", "helper");
  await page.click("#clear");
}

/** @param {Page} page */
async function lines(page) {
  await page.click("#lines-tab");
  await page.fill("#search", "explored.c");
  const shown = await cells(page, "lines-view");
  const own = json("--sort", "line").groups.filter((row) => row.name.includes("explored.c"));
  const expected = own.map((row) => [percent(row.self), percent(row.total), count(row.self.samples), row.name.replace(/.*\//, "")]);
  assert.deepEqual(shown.map((row) => row.slice(0, 4)).sort(), expected.sort());
  assert.equal(shown[0][5], "FN void lex(void) { BURN(12); } // </script>");
}

withPage(`file://${file}`, async (page) => {
  await page.locator("#details h2").waitFor();
  await assertStarts(page, "facts", `${count(json().samples)} samples of cpu-clock`);
  assert.match((await page.textContent("#facts")) ?? "", /lost.*Stacks: .* complete/);
  await zoom(page);
  await search(page);
  await assertFunctions(page);
  await assertCalls(page);
  await page.locator("#functions-view").getByRole("button", { name: "Function" }).click();
  assert.deepEqual((await cells(page, "functions-view")).map((row) => row[3]), json().functions.map((row) => row.name).sort());
  await selectRange(page);
  await lines(page);

  await page.emulateMedia({ colorScheme: "dark" });
  await page.locator("html.dark").waitFor();
  await page.click("#theme");
  assert.equal(await page.locator("html.dark").count(), 0);
});
