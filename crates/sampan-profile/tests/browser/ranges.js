// Types ranges of time into a page, and compares its functions with those of `sampan report --time`.
// Arguments: CHROMIUM PAGE SAMPAN RECORDING OPTION...
"use strict";

const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { percent } = require("../../src/format/html/humanize.js");
const { withPage } = require("./page.js");

/** @typedef {{samples: number, share: number}} Cost */
/** @typedef {{name: string, self: Cost, total: Cost}} Row */

const [, , , file, sampan, recording, ...flags] = process.argv;

withPage(`file://${file}`, async (page) => {
  await page.locator("#details > *").first().waitFor();
  await page.click("#functions-tab");
  const length = Number(await page.inputValue("#to"));
  for (const parts of [[0.1, 0.5], [0.4, 0.45], [0.45, 0.9]]) {
    for (const [index, id] of ["#from", "#to"].entries()) {
      await page.fill(id, (parts[index] * length).toFixed(3));
      await page.press(id, "Enter");
    }
    const range = `${await page.inputValue("#from")}s..${await page.inputValue("#to")}s`;
    const options = ["report", recording, "--format", "json", ...flags, "--time", range];
    /** @type {Row[]} */
    const functions = JSON.parse(execFileSync(sampan, options, { encoding: "utf8", stdio: "pipe" })).functions;
    assert.ok(functions.length > 0, range);
    while (await page.isVisible("#functions-view .more")) await page.click("#functions-view .more");
    const shown = await page
      .locator("#functions-view tbody tr")
      .evaluateAll((rows) => rows.map((row) => [...row.children].slice(0, 4).map((cell) => cell.textContent).join(" ")));
    const expected = functions.map((row) => [percent(row.self.share, 1), percent(row.total.share, 1), row.self.samples.toLocaleString("en"), row.name].join(" "));
    assert.deepEqual(shown.sort(), expected.sort(), range);
    await page.click("#clear");
  }
});
