// Opens an export in speedscope and prints its table of functions. Arguments: CHROMIUM FILE
"use strict";

const { withPage } = require("./page.js");

withPage(`file://${require.resolve("speedscope/dist/release/index.html")}`, async (page) => {
  await page.locator("input[type=file]").setInputFiles(process.argv[3]);
  await page.getByText("Sandwich").click();
  await page.locator("tr", { hasText: "main" }).waitFor();
  for (const row of await page.locator("tr").all()) {
    console.log((await row.locator("td").allTextContents()).join("|"));
  }
});
