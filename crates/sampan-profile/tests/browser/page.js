// Opens a local file in headless Chromium for a test. The test's arguments are Chromium's path and then its own.
"use strict";

const assert = require("node:assert/strict");
const { chromium } = require("playwright-core");

/**
 * Runs `check` on the page, and fails if the page throws, opens a dialog or asks the network for anything.
 * @param {string} url
 * @param {(page: import("playwright-core").Page) => Promise<void>} check
 */
async function withPage(url, check) {
  const browser = await chromium.launch({ executablePath: process.argv[2], timeout: 120_000 });
  try {
    const page = await browser.newPage({ viewport: { width: 1366, height: 768 }, offline: true });
    page.setDefaultTimeout(120_000);
    /** @type {string[]} */
    const problems = [];
    page.on("pageerror", (error) => problems.push(String(error)));
    page.on("dialog", (dialog) => {
      problems.push(`dialog: ${dialog.message()}`);
      return dialog.dismiss();
    });
    page.on("request", (request) => /^(file|data|blob):/.test(request.url()) || problems.push(request.url()));
    await page.goto(url);
    await check(page);
    assert.deepEqual(problems, []);
  } finally {
    await browser.close();
  }
}

module.exports = { withPage };
