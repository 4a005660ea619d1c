// For the README: saves a picture of a page. Arguments: CHROMIUM PAGE PICTURE
"use strict";

const { withPage } = require("./page.js");

withPage(`file://${process.argv[3]}`, async (page) => {
  await page.setViewportSize({ width: 1200, height: 620 });
  await page.locator("#details h2").waitFor();
  await page.screenshot({ path: process.argv[4] });
});
