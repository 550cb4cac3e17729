import assert from "node:assert/strict";

// The server says that it has no extras, as a minimal binary does, and the tour is on.
export async function core(tab) {
  const { page, role, sees } = tab;
  await role("button", "Skip the tour").waitFor();
  await page.route("**/api/summary", async (route) => {
    const summary = await (await route.fetch()).json();
    await route.fulfill({ json: { ...summary, pages: ["review", "insights", "playground"] } });
  });
  const extras = [];
  page.on("request", (request) => {
    if (request.resourceType() === "stylesheet") return; // the one page links them all
    if (/tasks|board|sources|wizard|workflow/.test(request.url())) extras.push(request.url());
  });
  await page.evaluate(() => sessionStorage.clear());
  await page.reload();
  await sees("Review (1 of 3)");
  for (const label of ["Next", "Next", "Done"]) await role("button", label).click();
  const links = await page.getByRole("navigation").getByRole("link").allInnerTexts();
  assert.deepEqual(links, ["Review", "Insights", "Playground"]);
  await role("link", "Insights").click();
  await sees("No shadow proposals");
  assert.equal(await role("link", "Add a tool").count(), 0);
  await page.evaluate(() => location.assign("#/sources"));
  await role("searchbox", "Search proposals").waitFor();
  assert.deepEqual(extras, []);
}
