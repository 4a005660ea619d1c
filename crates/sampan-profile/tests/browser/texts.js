// Prints the texts that a page shows in its main parts, a line each. Arguments: CHROMIUM PAGE...
"use strict";

const { withPage } = require("./page.js");

const PARTS = "#title, #warnings li, #frame, #functions-view td, #lines-view .empty, .lane button :first-child, #details > .empty";

withPage("about:blank", async (page) => {
  for (const file of process.argv.slice(3)) {
    await page.goto(`file://${file}`);
    await page.locator("#details > *").first().waitFor();
    for (const key of ["2", "3", "1", "ArrowDown", "Enter", "i", "?", "Escape"]) await page.keyboard.press(key);
    await page.hover("#flame", { position: { x: 5, y: 25 } });
    console.log((await page.locator(PARTS).allTextContents()).join("\n"));
    console.log(`scripts: ${await page.locator("script").count()}`);
  }
});
