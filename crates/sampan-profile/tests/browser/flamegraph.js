// Uses the flame graph of the example in ../it/browser.rs as a person would. Arguments: CHROMIUM FILE NAME...
"use strict";

const assert = require("node:assert/strict");
const { withPage } = require("./page.js");

const [file, ...oddNames] = process.argv.slice(3);

withPage(`file://${file}`, async (page) => {
  const labels = () => page.evaluate(() => [...document.querySelectorAll("#frames text")].map((text) => text.textContent));
  const frameCount = () => page.evaluate(() => document.querySelectorAll("#frames rect").length);
  /** @param {string} selector */
  const textOf = (selector) => page.evaluate((query) => document.querySelector(query)?.textContent, selector);
  /** @param {string} name */
  const pointAt = async (name) => {
    const { x, y } = await page.evaluate((wanted) => {
      const label = [...document.querySelectorAll("#frames text")].find((text) => text.textContent === wanted);
      return label?.getBoundingClientRect().toJSON();
    }, name);
    await page.mouse.move(x + 2, y + 6);
  };
  /** @param {string} name */
  const click = async (name) => {
    await pointAt(name);
    await page.mouse.down();
    await page.mouse.up();
  };

  await pointAt("parse");
  assert.equal(await textOf("#tip"), "parseTotal 30.00% (3 samples, 3 ms)\nSelf 10.00%\napp");
  assert.equal(await frameCount(), 7 + oddNames.length);

  await click("parse");
  assert.deepEqual(await labels(), ["all", "app", "main", "parse", "parse", "lex"]);
  await page.keyboard.press("Escape");
  await click("hay");
  assert.equal(await frameCount(), 5, "a frame too narrow for the picture appears when zoomed");
  await page.keyboard.press("Escape");

  await page.keyboard.press("/");
  await page.keyboard.type("parse");
  assert.equal(await textOf("#matched"), "Matched 30.00%", "recursion counts once");
  await page.keyboard.press("Escape");
  await page.keyboard.type("^(lex|hay)$");
  assert.equal(await textOf("#matched"), "Matched 30.00%");
  await page.keyboard.press("Escape");

  for (const name of oddNames) {
    await pointAt(name);
    assert.equal(await textOf("#tip b"), name);
  }
});
