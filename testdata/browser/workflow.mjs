import assert from "node:assert/strict";

function helpers(tab) {
  const { page, role, sees } = tab;
  const box = (label) => role("textbox", new RegExp(`^${label}`));
  async function review() {
    await role("button", "Review and save").click();
    await role("button", "Save, and keep a backup").waitFor();
  }
  async function confirm() {
    await role("button", "Save, and keep a backup").click();
    await sees("Saved, with a backup.");
  }
  async function isInSight(locator) {
    const { y, height } = await locator.boundingBox();
    return y >= 0 && y + height <= page.viewportSize().height + 1;
  }
  const save = () => review().then(confirm);
  return { box, review, confirm, save, isInSight, open: (step) => role("button", `${step} step`).click() };
}

// The config has unknown keys, and a layout of its own.
export async function bound(tab) {
  const { page, role, sees, inspect, step, press } = tab;
  const { box, review, confirm, open, isInSight } = helpers(tab);
  await page.setViewportSize({ width: 1366, height: 650 });
  await role("link", "Workflow").click();
  await open("read");
  await box("Table").fill("invoice");
  await page.locator("label .refusal", { hasText: 'did you mean "invoices"' }).waitFor();
  assert.ok(await isInSight(role("region", "Verdict")));
  await box("Table").fill("invoices");
  await open("proposal"); // the first click after typing
  await box("Highest new value").fill("-1");
  await sees("The lowest must not be above the highest.");
  await inspect("workflow-refused");
  await box("Highest new value").fill("250.50");

  await role("combobox", "Tool").selectOption("app.note");
  await sees("Unsaved edits in");
  await role("link", "Insights").click();
  await page.goBack();
  await page.goBack();
  await page.reload();
  assert.equal(await box("Highest new value").inputValue(), "250.50");
  await role("button", "Discard").click();
  await role("button", "Cancel").click();

  const second = await tab.newTab();
  const other = helpers(second);
  await other.open("capability");
  await other.box("Description").fill("From another tab.");
  await other.review();

  await review();
  await press("Escape");
  await review();
  assert.deepEqual(await page.locator(".line.added, .line.removed").count(), 2);
  assert.doesNotMatch(await page.content(), /Sup3r|u0009/);
  await inspect("workflow-review", { fullPage: false });
  await confirm();
  await second.role("button", "Save, and keep a backup").click();
  await second.sees("This tool has changed in the config");
  await step("saved");

  await page.setViewportSize({ width: 390, height: 700 });
  await open("capability");
  assert.ok(await isInSight(box("Description")));
  await box("Description").focus();
  await press("Control+End");
  await page.keyboard.type(" Not for password= or mysql:// notes.");
  await page.reload();
  await inspect("workflow-capability");
  await review();
  await confirm();
  await role("link", "Try it in the playground").click();
  assert.equal(await role("combobox", /^Tool/).inputValue(), "app.fee");
}

export async function lane(tab) {
  const { page, role, sees, inspect, press } = tab;
  const { box, save } = helpers(tab);
  await role("link", "Workflow").click();
  await role("button", "Green lane").click();
  assert.equal(await role("button", "Shadow proposal").count(), 0);
  await role("button", "Review and save").click();
  await page.locator(".boxed .refusal:focus", { hasText: "Limit this column" }).waitFor();
  await role("checkbox", "Let a change of any size pass").check();
  await sees("The lane puts no limit on fee.");
  await box("Largest change to one row").fill("50");
  await box("Daily count").fill("4");
  await sees("at most 50 in one row, and 200 in a day");
  await box("Daily total").fill("120");
  await sees("up to 4 rows a day can pass for each tenant. fee can move by at most 50 in one row, and 120 in a day.");
  await box("Expires after").fill("2d");
  await inspect("workflow-lane");
  await save();

  await role("button", "Read only").focus();
  for (const key of ["Enter", "Tab", "Enter", "Tab", "Enter"]) await press(key);
  await sees("As in the config.");
  assert.equal(await box("Daily total").inputValue(), "120");

  await page.getByText("Change the graph").click();
  await role("button", "approval").click();
  await sees("A path reaches a write without approval");
  await role("button", "Discard").click();
  await role("dialog").getByRole("button", { name: "Discard" }).click();
  await sees("As in the config.");

  await role("combobox", "Tool").selectOption("app.note");
  await sees("app.note proposes");
  await role("button", "Delete…").click();
  await sees("can then not be applied");
  await inspect("workflow-delete", { fullPage: false });
  await role("button", "Delete, and keep a backup").click();
  await sees("app.fee proposes");
}

export async function kinds(tab) {
  const { page, role, sees, inspect } = tab;
  const { box, save, open } = helpers(tab);
  async function choose(kind, table) {
    await role("radio", new RegExp(`^${kind}`)).check();
    await role("combobox", /^Table/).selectOption(`public.${table}`);
  }
  const start = (kind, table) => role("link", "New tool").click().then(() => choose(kind, table));
  const next = () => role("button", "Continue").click();
  await role("link", "Workflow").click();

  await start("Delete", "slips");
  await next();
  await role("button", "Show me").click();
  await page.getByText("Find the tenant through a reference").click();
  await role("button", "+ invoice_id → invoices").click();
  await role("combobox", /^Tenant column/).selectOption("tenant_id");
  await page.getByText("Add a condition").click();
  await role("button", "Require voided_at").click();
  await sees("session's tenant_id (through invoice_id > invoices.tenant_id), which cannot be reverted");
  assert.equal(await role("button", "Green lane").count(), 0);
  await inspect("workflow-read");
  await save();

  await start("Add or subtract", "invoices");
  await role("checkbox", /^Further steps/).check();
  await next();
  await sees("Choose a column.");
  await role("combobox", /^Column/).selectOption("fee");
  await page.reload();
  await role("checkbox", /^Further steps/).waitFor();
  await inspect("workflow-new");
  await next();
  await role("button", "Add a step").click();
  await choose("Insert", "slips");
  await next();
  await sees("itself plus the agent's amount; and to insert a row of slips");
  await inspect("workflow-steps");
  await save();

  await start("Update", "invoices");
  await role("checkbox", /^A set of rows/).check();
  await next();
  await sees("Add at least one column to set.");
  await role("button", "Set fee").click();
  await role("combobox", /^Value from/).selectOption("fixed");
  await box("Value").fill("1.5");
  await sees("1.5 does not fit fee");
  await role("button", "Remove fee").click();
  await role("button", "Set note").click();
  await inspect("workflow-set");
  await open("capability");
  await box("Name").last().selectText();
  await page.keyboard.type("text");
  await sees("update up to 100 rows of invoices with the session's tenant_id, setting note to the agent's text");
  await open("read");
  assert.ok(!(await role("checkbox", "memo").isChecked()), "a column that the table's tools hide");
  await save();
}

// The config is in shadow mode.
export async function many(tab) {
  const { page, role, sees, press, inspect } = tab;
  const { save, open } = helpers(tab);
  await role("link", "Workflow").click();
  await role("button", "Shadow proposal").waitFor();
  await role("searchbox", "Find a tool").fill("FIND inv");
  await sees("1 found");
  await press("Enter");
  await sees("app.find searches invoices");
  await open("read");
  await sees("the rows of app.find where its id is this row's id");
  await page.getByText("open = unpaid").click();
  await role("textbox", "Labels: Word for the agent 1").fill("due");
  await inspect("workflow-search");
  await save();
}

// One table's tool takes its key from the session. Another is only a later step's, which filters it and hides a column.
export async function confined(tab) {
  const { role, sees } = tab;
  const { save } = helpers(tab);
  async function start(kind, table) {
    await role("link", "New tool").click();
    await role("radio", new RegExp(`^${kind}`)).check();
    await role("combobox", /^Table/).selectOption(`main.${table}`);
    await role("button", "Continue").click();
  }
  await role("link", "Workflow").click();
  for (const table of ["tickets", "accounts"]) {
    await start("Read", table);
    await save();
  }
  await start("Update", "accounts");
  await role("button", "Set balance").click();
  await sees("app.pay limits balance, and this tool does not.");
  await save();
}
