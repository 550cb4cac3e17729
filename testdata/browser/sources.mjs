import assert from "node:assert/strict";

// There is no config yet, and the tour is on.
export async function wizard(tab) {
  const { page, role, sees, press, inspect } = tab;
  await inspect("tour");
  for (const label of ["Next", "Next", "Next", "Next", "Next", "Done"]) await role("button", label).click();
  await sees("No tools yet");
  await inspect("empty");
  await role("link", "Connect a source").click();
  const next = () => role("button", "Continue").click();
  for (const [variable, answer] of [["UNSET_URL", "credentials_missing"], ["WRITE_URL", "not read-only"], ["READ_URL", "mapping_required"]]) {
    await page.getByLabel("Variable that holds the read URL").fill(variable);
    await role("button", "Test and inspect").click();
    await sees(answer);
  }
  await inspect("wizard-source");
  await next();
  await role("checkbox", "public.invoices").check();
  await role("checkbox", "Show memo").uncheck();
  assert.ok(await role("button", "Continue").isDisabled(), "a flagged column is undecided");
  await role("radio", "Keep out email").check();
  await role("radio", "Allow phone").check();
  await inspect("wizard-tables");
  await next();
  await inspect("wizard-bind");
  await next();
  await page.getByLabel("Let the agent propose a change to").selectOption("fee");
  await role("button", "Add").click();
  await page.getByLabel("Minimum of fee").fill("0.10000000000000000001");
  await page.getByLabel("Maximum of fee").fill("100");
  await role("combobox", /^Mode/).selectOption("review");
  await page.getByLabel("Variable that holds the write URL").fill("WRITE_URL");
  await inspect("wizard-template");
  await next();
  await sees("(from 0.10000000000000000001 to 100). Nothing is written until a person approves");
  await inspect("wizard-contract");
  await role("button", "Save, and keep a backup").click();
  await sees("writeback_enabled");
  await inspect("sources");

  await role("link", "Try it in the playground").click();
  await page.getByLabel("invoice_id").fill("Z");
  await role("button", "Run").click();
  await sees("ROW_NOT_FOUND");
  await role("combobox", /^Tool/).selectOption("source.propose_invoice_update");
  await page.getByLabel("invoice_id").fill("A");
  await page.getByLabel("new_fee").fill("12");
  await role("button", "Run").click();
  await sees("The database is unchanged");
  assert.ok(!(await page.content()).includes("HIDDEN-MARKER"));
  await inspect("playground");

  await role("link", "Workflow").click();
  await sees("Every path to the write passes");
  await inspect("workflow");
  await role("button", "approval").click();
  await sees("A path reaches a write without approval");
  await role("button", "approval").click();
  await role("button", "capability step").click();
  await page.getByLabel("description").fill("Sets a fee.");
  await press("Tab");
  await role("button", "Review the change to the config").click();
  await role("button", "Save, and keep a backup").click();
  await sees("Wrote");
}
