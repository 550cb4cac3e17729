// Drives the web app in headless Chromium:  node browser.mjs FLOW URL BINARY
// It finds every control by its role and label, so one without a label fails here.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { createRequire } from "node:module";

const [flow, url, binary] = process.argv.slice(2);
const { chromium } = createRequire(`${process.env.COUNTERSIGN_TEST_CLIENTS}/`)("playwright-core");
const browser = await chromium.launch({ executablePath: process.env.CHROMIUM });
const context = await browser.newContext({ viewport: { width: 1280, height: 860 } });
const page = await context.newPage();
page.setDefaultTimeout(30000);
const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
page.on("console", (line) => line.type() === "error" && !line.text().includes("Failed to load resource") && faults.push(line.text()));
page.on("request", (request) => new URL(request.url()).origin === new URL(url).origin || faults.push(`outside request: ${request.url()}`));
page.on("response", async (response) => /postgres:\/\//.test(await response.text().catch(() => "")) && faults.push(`a database URL in ${response.url()}`));

const run = (...args) => execFileSync(binary, args, { encoding: "utf8", stdio: ["ignore", "pipe", "pipe"] });
const role = (kind, name) => page.getByRole(kind, { name, exact: typeof name === "string" });
const sees = (text) => page.getByText(text).filter({ visible: true }).first().waitFor();
const press = (key) => page.keyboard.press(key);

// inspect checks the page as it stands, wide and narrow, and saves pictures if a folder is named.
async function inspect(name, { fullPage = true } = {}) {
  const unlabelled = await page.$$eval("input, select, textarea, button", (all) =>
    all.filter((control) => !control.labels?.length && !control.ariaLabel && !(control.matches("button") && control.textContent)).map((control) => control.outerHTML));
  assert.deepEqual(unlabelled, [], name);
  for (const [size, width] of [["narrow", 390], ["wide", 1280]]) {
    await page.setViewportSize({ width, height: 860 });
    await page.waitForFunction(() => document.documentElement.scrollWidth <= innerWidth).catch(() => assert.fail(`${name} overflows when ${size}`));
    for (const colorScheme of process.env.COUNTERSIGN_TEST_SCREENSHOTS ? ["dark", "light"] : []) {
      await page.emulateMedia({ colorScheme });
      await page.screenshot({ path: `${process.env.COUNTERSIGN_TEST_SCREENSHOTS}/${name}-${size}-${colorScheme}.png`, fullPage });
    }
  }
}

async function decideByKeys(key, confirmation, reason) {
  await press(key);
  await page.keyboard.type(reason); // without waiting for the checks
  await role("button", confirmation).waitFor();
  await inspect(`dialog-${key}`);
  await press("Control+Enter");
  await page.getByRole("dialog").waitFor({ state: "detached" });
}

const flows = {
  // One task is in review, and one is blocked.
  async tasks() {
    await role("link", "Tasks").click();
    await role("button", "Add a task").click();
    await page.getByLabel("Title").fill("<img src=x> Review the fee on a long overdue invoice");
    await inspect("task-add");
    await role("button", "Add").click();
    await page.getByRole("dialog").waitFor({ state: "detached" });
    await role("button", /<img src=x>/).waitFor();
    await sees("exited with status 1");
    await inspect("tasks");
    await role("button", /<img src=x>/).click();
    await role("button", "Cancel task").click();
    await role("button", "Cancel it for good").click();
    await page.getByRole("dialog").waitFor({ state: "detached" });
    assert.equal(await page.locator("main img").count(), 0);
    await role("button", /LOCAL-1/).click();
    await page.getByText("Run 1, executor, turn 1: done").click();
    await inspect("task");
    await role("link", /^wrp_/).click();
    await sees("Row now: unchanged");
    await sees("LOCAL-1");
  },

  // The queue starts with, newest first: markup for A, a stale change to B, and a fee for A.
  async review() {
    await sees("Row now: unchanged");
    await sees("<img src=x onerror=alert(1)>\\u202e");
    assert.equal(await page.locator("main img").count(), 0);
    assert.equal(new URL(page.url()).search, "");
    await inspect("review");
    await decideByKeys("c", "Request changes as dana", "no markup");
    await sees("Row now: STALE");
    await inspect("review-stale");
    await decideByKeys("r", "Reject as dana", "stale");

    run("propose", "app.fee", "--json", '{"id": "B", "value": 7}');
    await role("link", /fee → 7/).waitFor(); // with no reload
    await press("/");
    await page.keyboard.type("no-such-row");
    await sees("Nothing matches");
    await role("searchbox", "Search proposals").fill("");
    await press("Escape");
    await role("link", /fee → 7/).waitFor();
    for (const key of ["x", "k", "x"]) await press(key);
    await decideByKeys("a", "Approve 2 as dana", "fine");
    await sees("Nothing is waiting");
    await sees("Approved, and not yet written");
    assert.ok(await role("button", "Approve").isDisabled());

    await page.reload();
    await role("combobox", "State").selectOption("Rejected");
    await role("link", /Rejected/i).first().click();
    await sees("Approval is off");
    await role("link", "Insights").click();
    await sees("by outcome");
    await inspect("insights");
  },

  // The queue starts with, newest first: a payment in three steps, a delete, and a set of 1,000 with two stale rows.
  async changes() {
    await sees("Step 3 of 3, copy: insert 1 row");
    await sees("The result shown is today's");
    await sees('"24.85"');
    const words = role("figure", /The agent's words/).first();
    assert.match(await words.innerText(), /<b>Approved<\/b>/);
    assert.equal(await page.locator("main b").count(), 0);
    await inspect("steps");
    await press("a");
    await page.getByRole("dialog").getByText("(the key of the new row of step slip)").waitFor();
    await role("button", "Cancel").click();

    await role("link", /^delete purs/).click();
    await sees("cannot be reverted");
    await inspect("delete");
    const started = Date.now();
    await role("link", /update 1000 rows of purses/).click();
    await sees("STALE in 2 of 1000 rows");
    const milliseconds = Date.now() - started;
    if (process.env.COUNTERSIGN_TEST_SCREENSHOTS) writeFileSync(`${process.env.COUNTERSIGN_TEST_SCREENSHOTS}/set.ms`, `${milliseconds}`);
    await page.reload();
    await sees("id = 900: the row is gone");
    assert.equal(await page.locator(".members tbody tr").count(), 1000);
    assert.equal(await page.locator(".members .badge.conflict").count(), 2);
    await sees("-5005100.00");
    await inspect("set", { fullPage: false });
    await press("r");
    await page.locator("dialog .members tbody tr").nth(999).waitFor();
    await inspect("set-dialog", { fullPage: false });
    await press("Escape");
    await page.goBack();
    await sees("cannot be reverted");

    // A second tab rejects the delete while this one is about to approve it.
    await press("a");
    await role("button", "Approve as dana").waitFor();
    const other = await page.context().newPage();
    await other.goto(page.url());
    await other.getByRole("button", { name: "Reject", exact: true }).click();
    await other.getByLabel("Reason").fill("keep it");
    await other.getByRole("button", { name: "Reject as dana" }).click();
    await other.getByRole("dialog").waitFor({ state: "detached" });
    await other.close();
    await role("button", "Approve as dana").click();
    await page.getByRole("dialog").getByText("is rejected").waitFor();
    await role("button", "Cancel").click();

    await role("link", /insert 2 rows into slips/).click();
    await sees("Step 3 of 3");
    await decideByKeys("a", "Approve as dana", "fine");
    await sees("STALE in 2 of 1000 rows"); // the next in the queue
    await page.goBack();
    run("apply", "latest");
    await sees("from the receipt");
    await inspect("steps-applied");

    await role("link", "Playground").click();
    await sees("Nothing has run yet"); // the queue has a list of tools too
    await role("combobox", /^Tool/).selectOption("app.top_up");
    await page.getByLabel(/^amount/).fill("0.45");
    await page.getByLabel(/^ids/).fill("3, 4");
    await role("button", "Run").click();
    await sees("must be JSON");
    await page.getByLabel(/^ids/).fill('["3", "4"]');
    await role("button", "Run").click();
    await sees("+0.90");
    await inspect("playground-set");
  },

  // The server says that it has no extras, as a minimal binary does, and the tour is on.
  async core() {
    await role("button", "Skip the tour").waitFor();
    await page.route("**/api/summary", async (route) => {
      const summary = await (await route.fetch()).json();
      await route.fulfill({ json: { ...summary, pages: ["review", "insights", "playground"] } });
    });
    const extras = [];
    page.on("request", (request) => {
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
  },

  // There is no config yet, and the tour is on.
  async wizard() {
    await inspect("tour");
    for (const label of ["Next", "Next", "Next", "Next", "Done"]) await role("button", label).click();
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
  },
};

try {
  await page.goto(url);
  await flows[flow]();
} catch (error) {
  faults.push(error.stack, await page.innerText("body"));
}
await browser.close();
console.log(faults.join("\n") || "passed");
