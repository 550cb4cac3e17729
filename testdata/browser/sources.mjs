import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { addAuthenticator } from "./passkeys.mjs";

const configOf = async ({ dir }) => JSON.parse(await readFile(`${dir}/synapsor.runner.json`));
const fieldOf = ({ page }, label) => page.getByLabel(new RegExp(`^${label}`));

async function onward(tab, step) {
  await tab.role("button", "Continue").click();
  await tab.role("heading", new RegExp(step)).waitFor();
}

async function inspectVariable(tab, variable, answer) {
  await fieldOf(tab, "Variable that holds the URL").fill(variable);
  await tab.role("button", "Test and inspect").click();
  await tab.sees(answer);
}

// refuses enters a bad value, which must hold the wizard at its field, and then a good one.
async function refuses(tab, label, bad, words, good) {
  await fieldOf(tab, label).fill(bad);
  await tab.role("button", "Continue").click();
  await tab.page.locator("label:has([aria-invalid=true]:focus)", { hasText: words }).waitFor();
  await fieldOf(tab, label).fill(good);
}

async function save(tab) {
  await tab.role("button", "Save, and keep a backup").click();
  await tab.sees("Wrote");
}

// There is no config yet, the tour is on, and the variables are in a file.
export async function wizard(first) {
  let tab = first;
  let { page, role, sees, inspect } = tab;
  for (const label of ["Next", "Next", "Next", "Next", "Next", "Done"]) await role("button", label).click();
  await role("link", "Connect a source").click();
  await refuses(tab, "Variable that holds the URL", "postgres://me:hunter2@db/app", "and not the URL", "UNSET_URL");
  await inspectVariable(tab, "UNSET_URL", "Add it to vars.env");
  assert.equal(await page.evaluate(() => document.activeElement.id), "test");
  await inspectVariable(tab, "READ_URL", "no row was read");
  await inspect("wizard-source");
  await onward(tab, "Tables");
  await role("checkbox", "public.invoices").check();
  await role("checkbox", "archive.invoices").check();
  await role("radio", "Keep out email").check();
  await role("radio", "Allow phone").check();

  // A word that is added after the test counts, and neither Back nor another test loses a choice.
  await page.goBack();
  await fieldOf(tab, "Further words").fill("memo");
  await onward(tab, "Tables");
  await role("button", "Continue").click();
  await role("alert").getByText("Allow or keep out memo").waitFor();
  await role("radio", "Keep out memo").check();
  await inspect("wizard-tables");
  await onward(tab, "Rows");
  await refuses(tab, "Variable that holds the tenant", "postgres://me:hunter2@db/app", "not the URL", "mysql://me:hunter2@");
  await page.reload();
  assert.ok(!(await page.evaluate(() => JSON.stringify([sessionStorage, localStorage]))).includes("hunter2"));
  await fieldOf(tab, "Variable that holds the tenant").fill("ORG");
  await onward(tab, "Tools");

  const invoices = role("group", "public.invoices");
  await invoices.getByLabel("Change fee").check();
  await invoices.getByLabel("Change stage").check();
  await fieldOf(tab, "New stage").selectOption("fixed");
  assert.deepEqual(await fieldOf(tab, "Value of stage").locator("option").allInnerTexts(), ["Choose…", "due", "paid"]);
  await fieldOf(tab, "Value of stage").selectOption("paid");
  await fieldOf(tab, "New fee").selectOption("fixed");
  await refuses(tab, "Value of fee", "abc", "fee must be", "1");
  await fieldOf(tab, "New fee").selectOption("agent");
  await fieldOf(tab, "Maximum of fee").fill("100");
  await refuses(tab, "Minimum of fee", "101", "above the maximum", "0.10000000000000000001");
  await refuses(tab, "Namespace", "my tools", "Use letters", "mine");
  await role("radio", /^Support ticket agent/).check();
  await sees("must match SYNAPSOR_CUSTOMER_ID");
  await role("radio", /^None/).check();
  await fieldOf(tab, "Namespace").fill("shop");
  await inspect("wizard-tools");

  // A new tab on a server that was started again has nothing but the server's copy of the choices.
  await tab.step("kept", "shop");
  await page.close();
  await tab.step("stop");
  tab = await first.newTab(await tab.step("start"));
  ({ page, role, sees, inspect } = tab);
  await role("button", "Skip the tour").click();
  await role("link", "Sources").click();
  await onward(tab, "Check and save");
  await sees("(from 0.10000000000000000001 to 100), stage to");
  await sees("vars.env");
  await inspect("wizard-contract");
  await save(tab);
  const tools = (await configOf(tab)).capabilities;
  assert.equal(tools.filter(({ target }) => target.scope).length, 0, "a template's scope has stayed");
  assert.deepEqual(tools.map(({ target }) => target.schema).sort().join(), "archive,archive,public,public,public");
  assert.equal(tools.find(({ name }) => name === "shop.find_invoices").target.schema, "public");

  await role("button", "Change from shadow mode…").click();
  await role("button", "Cancel").click();
  await role("button", "Change from shadow mode…").click();
  await fieldOf(tab, "Variable that holds the write URL").fill("WRITE_URL");
  await sees('"write_url_env": "WRITE_URL"');
  assert.equal((await configOf(tab)).mode, "shadow");
  await addAuthenticator(tab);
  await fieldOf(tab, "Your name as a reviewer").fill("agent");
  await role("button", "Switch to review mode").click();
  await sees("the agent's principal");
  await fieldOf(tab, "Your name as a reviewer").fill("sam");
  await inspect("mode", { fullPage: false });
  await role("button", "Switch to review mode").click();
  await sees("writeback_enabled");
  await inspect("sources");
  await role("button", /^Grants for/).click();
  await sees(/UPDATE \(.*"fee"/);
  await role("button", "Close").click();

  // The next table starts from the config, and is scoped through its parent.
  await role("button", "Add another table").click();
  await role("checkbox", "public.lines").check();
  await onward(tab, "Rows");
  assert.equal(await fieldOf(tab, "Variable that holds the tenant").inputValue(), "ORG");
  await fieldOf(tab, "Its tenant").selectOption({ label: "amount" });
  await sees("means something else");
  await fieldOf(tab, "Its tenant").selectOption({ label: "invoice_id → invoices.tenant_id" });
  await role("button", "Add a row filter").click();
  await fieldOf(tab, "Only rows whose").selectOption("live");
  await refuses(tab, "Value", "x", "live must be", "1");
  await inspect("wizard-rows");
  await onward(tab, "Tools");
  await role("checkbox", "Change amount").check();
  await onward(tab, "Check and save");
  await save(tab);
  await role("link", "Try it in the playground").click();
  await sees("This makes a real proposal");
  assert.equal(await role("combobox", /^Tool/).inputValue(), "shop.propose_line_update");

  // The switch to review mode has enrolled sam, whose passkey now approves.
  const change = JSON.stringify({ line_id: "1", new_amount: 6 });
  await tab.run("propose", "shop.propose_line_update", "--env-file", "vars.env", "--json", change);
  await role("link", "Review").click();
  await role("button", /^Approve/).click();
  await role("button", "Approve and sign as sam").click();
  await sees("Approved 1 proposal");
}

// An administrator's URL inspects a database of many tables.
export async function whole(tab) {
  const { page, role, sees, inspect } = tab;
  await role("link", "Sources").click();
  await inspectVariable(tab, "ADMIN_URL", "it only inspects");
  await refuses(tab, "Variable that the tools read with", "ADMIN_URL", "can write", "SHOP_URL");
  await onward(tab, "Tables");
  await role("radio", /^The whole database/).check();
  await fieldOf(tab, "Who are the tenants").selectOption("table");
  await fieldOf(tab, "Table of tenants").selectOption({ label: `${await tab.step("schema")}.orgs` });
  await sees("1 to 25 of 45");
  await role("combobox", /^Show/).selectOption("left_out");
  await sees("It has 2 paths to a tenant");
  await inspect("whole-left-out");
  await role("button", "Scope gifts by giver_id").first().click();
  await role("button", "Let every tenant read all of countries").click();
  await role("button", "Undo: Let every tenant read all of countries").click();
  await page.reload();
  await role("combobox", /^Show/).selectOption("added");
  await fieldOf(tab, "Search the tables").fill("gift");
  await sees("gift_id → gifts.giver_id → people.org_id");
  await inspect("whole");
  await onward(tab, "Rows");
  await role("button", "Add a row filter").click();
  await fieldOf(tab, "Only rows whose").selectOption("deleted_at");
  await fieldOf(tab, "Condition").selectOption("null");
  await onward(tab, "Tools");
  await onward(tab, "Check and save");
  await sees("CHANGE_ME");
  await inspect("whole-contract");

  // A second tab starts from these choices, and cannot save a preview that the first has overtaken.
  await tab.step("kept", "contract");
  const other = await tab.newTab();
  await other.role("button", "Save, and keep a backup").waitFor();
  await save(tab);
  await other.role("button", "Save, and keep a backup").click();
  await other.sees("changed since the preview");

  // A change to a table that has tools starts from their scope and filter.
  await role("button", "Add another table").click();
  await role("radio", /^Some tables/).check();
  await role("checkbox", /\.people/).check();
  await onward(tab, "Rows");
  assert.equal(await fieldOf(tab, "Only rows whose").inputValue(), "deleted_at");
  await onward(tab, "Tools");
  await role("checkbox", "Change country").check();
  await onward(tab, "Check and save");
  await sees("where deleted_at is null with the session's org_id, setting country");
}

// First comes a table that the config's reader cannot see, then another database of that engine, then one that hangs.
export async function further(tab) {
  const { page, role, sees } = tab;
  await role("link", "Sources").click();
  const checkedAt = () => page.getByText("Checked").locator("time").getAttribute("datetime");
  const first = await checkedAt();
  await page.reload();
  assert.equal(await checkedAt(), first, "a visit has tested the sources again");

  await inspectVariable(tab, "ADMIN_URL", "The source app reads with it");
  await onward(tab, "Tables");
  await role("checkbox", "public.later").check();
  for (const step of ["Rows", "Tools", "Check and save"]) await onward(tab, step);
  assert.match(await role("region", "the missing grants").innerText(), /^GRANT SELECT [^\n]*"later" TO [^\n]*$/);
  await save(tab);

  await role("button", "Add another database").click();
  await inspectVariable(tab, "SECOND_URL", "no row was read");
  await refuses(tab, "Name of the new source", "app", "has a source of that name", "second");
  await onward(tab, "Tables");
  await role("checkbox", /invoices/).check();
  for (const step of ["Rows", "Tools", "Check and save"]) await onward(tab, step);
  await save(tab);

  await role("button", "Add another database").click();
  await fieldOf(tab, "Variable that holds the URL").fill("HANGING_URL");
  await role("button", "Continue").click();
  await sees("Inspecting the database in HANGING_URL");
  await role("status").filter({ hasText: "Inspecting" }).getByRole("button", { name: "Stop" }).click();
  await sees("You stopped waiting");
  await inspectVariable(tab, "HANGING_URL", "Inspecting");
  await page.evaluate(() => (Date.now = () => new Date().getTime() + 21000));
  await sees("no answer in 20 seconds");
}
