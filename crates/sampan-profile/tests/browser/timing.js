// For the benchmark: prints the seconds that a page takes to open, to zoom, to search and to select a range.
// Each is the slowest of a few, and lasts until the result is painted. Arguments: CHROMIUM PAGE
"use strict";

const { withPage } = require("./page.js");

/**
 * @param {import("playwright-core").Page} page
 * @param {string} type The event that starts the clock.
 * @param {(() => Promise<void>)[]} actions
 */
async function slowest(page, type, actions) {
  const times = [];
  for (const act of actions) {
    const clock = await page.evaluateHandle((type) => ({
      time: new Promise((done) => {
        /** @param {Event} event */
        const start = ({ timeStamp }) => requestAnimationFrame(() => setTimeout(() => done(performance.now() - timeStamp)));
        addEventListener(type, start, { once: true, capture: true });
      }),
    }), type);
    await act();
    times.push(Number(await clock.evaluate(({ time }) => time)));
  }
  return Math.max(...times) / 1000;
}

withPage(`file://${process.argv[3]}`, async (page) => {
  await page.locator("#details h2").waitFor();
  const open = await page.evaluate(() => new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now())))));
  const zooms = [6, 9, 12, 0, 8, 0].map((row) => () => page.click("#flame", { position: { x: 400, y: row * 18 + 9 } }));
  const zoom = await slowest(page, "click", zooms);
  const search = await slowest(page, "input", ["_1", "_123", ""].map((text) => () => page.fill("#search", text)));
  const select = await slowest(page, "change", ["100", "500"].map((from) => async () => {
    await page.fill("#from", from);
    await page.keyboard.press("Enter");
  }));
  console.log(Number(open) / 1000, zoom, search, select);
});
