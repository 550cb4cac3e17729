import assert from "node:assert/strict";

// The config takes its tenant from a token's claim, and has the compact list.
export async function everyKind(tab) {
  const { page, role, sees, inspect } = tab;
  const field = (label) => page.getByLabel(new RegExp(`^${label}`));
  const cells = (column) => page.locator(`.found:not(.found *) > table > tbody > .own > td:nth-child(${column})`);
  async function open(tool) {
    await role("combobox", /^Tool/).selectOption(tool);
    await page.locator(`[id="inputs of ${tool}"]`).waitFor();
  }
  async function run(answer) {
    await role("button", "Run").click();
    await sees(answer);
  }
  await role("link", "Playground").click();
  await sees("In place of the token's claim org");
  await field("tenant_id").fill("acme");

  await open("app.find_purses");
  await role("button", "+ Add rule").click();
  await field("Operator").selectOption("between");
  await field("From").fill("2");
  await role("textbox", "To").fill("4");
  await role("button", "+ Add sort").click();
  await field("Direction").selectOption("desc");
  await role("checkbox", "same").check();
  await field("Rows on a page").fill("2");
  await page.reload();
  await run("Page 1: 2 rows");
  assert.deepEqual(await cells(1).allInnerTexts(), ["4", "3"]);
  const [heading, value] = [page.locator(".found th").nth(1), cells(2).first()];
  assert.equal((await value.boundingBox()).x, (await heading.boundingBox()).x, "a value is not under its heading");
  await page.getByText("same: 1 row").first().click();
  await inspect("playground-search");
  await role("button", "Next page").click();
  await sees("Page 2: 1 row");
  await role("button", "Previous page").click();
  await sees("Page 1: 2 rows");
  await role("radio", "Summarise").check();
  await role("button", "+ Add group").click();
  await role("group", "group 1").getByLabel("Property").selectOption("label");
  await role("button", "+ Add measure").click();
  await role("combobox", /^Of/).selectOption("credit");
  await run("sum(credit)");
  await sees("90.3");
  await inspect("playground-summary");

  await open("app.read");
  await field("id").fill("A");
  await role("checkbox", "purse").check();
  await run("purse: 1 row");

  await open("app.open");
  await field("id").fill("99");
  await field("label").fill("Holiday");
  await run("The database is unchanged");
  await open("app.relabel");
  await role("button", "+ Add item").click();
  for (const [place, id] of ["1", "2"].entries()) {
    await role("group", `item ${place + 1}`).getByLabel("id").fill(id);
    await role("group", `item ${place + 1}`).getByLabel("label").fill(`label ${id}`);
  }
  await run('"label 2"');
  await inspect("playground-items");
  await open("app.drop");
  await field("id").fill("5");
  await run("cannot be reverted");

  // A slow answer shows progress in place of the old one, and ends up with its own tool.
  await tab.step("hold");
  await run("Running app.drop");
  assert.equal(await page.getByText("cannot be reverted").count(), 0);
  await open("app.fee");
  await tab.step("release");
  await sees("Nothing has run yet");
  await page.goBack();
  await sees("cannot be reverted");
  assert.equal(await field("id").inputValue(), "5");
}
