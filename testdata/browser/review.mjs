import assert from "node:assert/strict";

// An open proposal may link to the same one, so look only in the queue.
const queued = ({ role }, name) => role("list", "Proposals").getByRole("link", { name });

async function decideByKeys({ page, role, press, inspect }, key, confirmation, reason) {
  await press(key);
  await page.keyboard.type(reason); // without waiting for the checks
  await role("button", confirmation).click({ trial: true });
  await inspect(`dialog-${key}`);
  await press("Control+Enter");
  await page.getByRole("dialog").waitFor({ state: "detached" });
}

// The queue starts with, newest first: markup for A, a stale change to B, and a fee for A.
export async function review(tab) {
  const { page, role, sees, press, run, inspect } = tab;
  await sees("Row now: unchanged");
  await sees("<img src=x onerror=alert(1)>\\u202e");
  assert.equal(await page.locator("main img").count(), 0);
  assert.equal(new URL(page.url()).search, "");
  await inspect("review");
  await decideByKeys(tab, "c", "Request changes as dana", "no markup");
  await sees("Row now: STALE");
  await inspect("review-stale");
  await decideByKeys(tab, "r", "Reject as dana", "stale");

  await run("propose", "app.fee", "--json", '{"id": "B", "value": 7}');
  await queued(tab, /fee → 7/).waitFor(); // with no reload
  await press("/");
  await page.keyboard.type("no-such-row");
  await sees("Nothing matches");
  await role("searchbox", "Search proposals").fill("");
  await press("Escape");
  await queued(tab, /fee → 7/).waitFor();
  for (const key of ["x", "k", "x"]) await press(key);
  await decideByKeys(tab, "a", "Approve 2 as dana", "fine");
  await sees("Nothing is waiting");
  await sees("Approved, and not yet written");
  assert.equal(await role("button", "Approve").count(), 0);

  await page.reload();
  await role("combobox", "State").selectOption("Rejected");
  await queued(tab, /Rejected/i)
    .first()
    .click();
  await sees("It will never be written");
  await role("link", "Insights").click();
  await sees("by outcome");
  await inspect("insights");
}

// The queue starts with, newest first: a payment in three steps, a delete, and a set of 1,000 with two stale rows.
export async function changes(tab) {
  const { page, role, sees, press, run, inspect } = tab;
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

  await queued(tab, /^delete purs/).click();
  await sees("cannot be reverted");
  await inspect("delete");
  await queued(tab, /update 1000 rows of purses/).click();
  await sees("STALE in 2 of 1000 rows");
  await page.reload();
  await sees("id = 900: the row is gone");
  await role("button", "Show all").click();
  await page.locator(".members tbody tr").nth(999).waitFor();
  await role("button", "Show fewer").click();
  assert.equal(await page.locator(".members .badge.conflict").count(), 2);
  await sees("-5005100.00");
  await inspect("set", { fullPage: false });
  await press("r");
  await page.locator("dialog .members tbody tr").nth(9).waitFor();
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
  await page.getByRole("dialog").getByText("dana (unverified) rejected it").waitFor();
  assert.ok(await role("button", "Approve as dana").isDisabled());
  await role("button", "Cancel").click();

  await queued(tab, /insert 2 rows into slips/).click();
  await sees("Step 3 of 3");
  await decideByKeys(tab, "a", "Approve as dana", "fine");
  await sees("STALE in 2 of 1000 rows"); // the next in the queue
  await role("combobox", "State").selectOption("Approved");
  await queued(tab, /insert 2 rows into slips/).click();
  await run("apply", "latest");
  await sees("from the receipt");
  await inspect("steps-applied");

  await role("link", "Playground").click();
  await sees("Nothing has run yet"); // the queue has a list of tools too
  await role("combobox", /^Tool/).selectOption("app.top_up");
  await page.getByLabel(/^amount/).fill("0.45");
  await page.getByLabel(/^ids/).fill("3\n4\n");
  await role("button", "Run").click();
  await sees("+0.90");
  await inspect("playground-set");
}

const rowBox = ({ role }, number) => role("checkbox", `Select counter ${number}`);
const rowLink = (tab, number) => queued(tab, new RegExp(`^counter ${number} `));
const inDialog = ({ page }, text) => page.getByRole("dialog").getByText(text).first();
const closed = ({ page }) => page.getByRole("dialog").waitFor({ state: "detached" });

async function tick(tab, ...numbers) {
  for (const number of numbers) await rowBox(tab, number).check();
}

// held makes the matching requests wait until they are released.
async function held({ page }, pattern) {
  const gate = Promise.withResolvers();
  const first = Promise.withResolvers();
  await page.route(pattern, async (route) => {
    first.resolve();
    await gate.promise;
    await route.fallback();
  });
  return { reached: first.promise, release: gate.resolve };
}

async function isInSight(locator) {
  await locator.waitFor();
  return locator.evaluate((element) => {
    const { left, top, height } = element.getBoundingClientRect();
    return element.contains(document.elementFromPoint(left + 4, top + height / 2));
  });
}

// Counters 59 down to 0 each have a proposal, so 9 to 0 are on the second page.
export async function selection(tab) {
  const { page, role, sees, press, run, inspect } = tab;
  const search = role("searchbox", "Search proposals");
  await sees("60 proposals");
  await tick(tab, 11, 10);
  await role("button", "Older").click();
  await tick(tab, 9, 8);
  await sees("4 selected, 2 not shown");
  await role("link", "Insights").click();
  await page.goBack();
  await page.reload();
  await sees("page 2");
  await sees("4 selected, 2 not shown");
  await inspect("selection", { fullPage: false });

  await press("/");
  await page.keyboard.type("COUNTER 33");
  await sees(/^1 proposal$/);
  await tick(tab, 33);
  await search.press("Escape");
  await sees("60 proposals");
  assert.equal(await search.inputValue(), "");
  await run("propose", "app.count", "--json", '{"id": "59", "value": "7"}');
  await sees("61 proposals"); // which pushes 10 off this page
  await sees("5 selected, 3 not shown");
  await sees("shared row");

  const offers = [
    () => press("a"),
    () => role("button", "Approve selected").click(),
    () => role("button", "Approve (5 selected)").click(),
  ];
  for (const offer of offers) {
    await offer();
    await role("button", "Approve 5 as dana").waitFor();
    const titles = await page.getByRole("dialog").getByRole("heading", { level: 3 }).allInnerTexts();
    assert.deepEqual(titles.map(numberIn), [11, 10, 9, 8, 33]);
    await press("Escape");
  }
  await role("button", "Clear").click();

  await rowLink(tab, 11).click();
  await role("heading", /^counter 11 /).waitFor();
  for (const key of ["j", "x"]) await press(key);
  await role("heading", /^counter 10 /).waitFor();
  assert.ok(await rowBox(tab, 10).isChecked());
  await press("k");
  await role("heading", /^counter 11 /).waitFor();
  await role("button", "Clear").click();
  await role("combobox", "State").focus();
  await role("combobox", "State").selectOption("All");
  await press("k");
  await role("heading", /^counter 12 /).waitFor();
  await onAPhone(tab);
}

const numberIn = (title) => Number(title.match(/\d+/)[0]);

async function onAPhone(tab) {
  const { page, role, inspect } = tab;
  await page.setViewportSize({ width: 390, height: 600 });
  await role("link", "← Queue").click();
  await rowLink(tab, 30).scrollIntoViewIfNeeded();
  const { y } = await rowLink(tab, 30).boundingBox();
  for (const goBack of [() => role("link", "← Queue").dispatchEvent("click"), () => page.goBack()]) {
    await rowLink(tab, 30).click();
    assert.ok(await isInSight(role("heading", /^counter 30 /)));
    await role("button", "Download as JSON").scrollIntoViewIfNeeded();
    await goBack();
    await rowLink(tab, 30).waitFor();
    assert.equal((await rowLink(tab, 30).boundingBox()).y, y);
  }
  assert.ok(await isInSight(role("button", "Older")));
  await inspect("queue", { fullPage: false });
}

// Counters 10 down to 0 each have a proposal.
export async function several(tab) {
  const { page, role, sees, press, sql, inspect } = tab;
  await role("checkbox", "Select all").check();
  await sql("UPDATE counters SET version = 1 WHERE id < 4");
  await sees("11 selected, 4 stale");
  await rowLink(tab, 3).getByText("stale").waitFor();
  const checks = await held(tab, "**/checks");
  await press("a");
  await inDialog(tab, "Checking…").waitFor();
  await press("Control+Enter"); // which must not go ahead, since some are stale
  checks.release();
  assert.ok(await isInSight(inDialog(tab, "4 stale")));
  await sql("UPDATE counters SET version = 1 WHERE id = 4");
  assert.ok(await isInSight(inDialog(tab, "5 stale")));
  assert.ok(await isInSight(inDialog(tab, "A row has changed")));
  assert.ok(await role("button", "Approve 11 as dana").isDisabled());
  await inspect("stale-dialog", { fullPage: false });
  await role("checkbox", "Leave out the stale ones").check();

  // The first goes through, and the second is on its way when the dialog is closed.
  const second = await held(tab, `**/${(await rowLink(tab, 9).getAttribute("href")).split("/").pop()}/approve`);
  await role("button", "Approve 6 as dana").click();
  await second.reached;
  await press("Escape");
  await closed(tab);
  second.release();
  await sees("Stopped. Approved 2 of 11 proposals.");
  await sees("9 selected");
  await role("button", "Clear").click();

  await rowLink(tab, 8).click();
  await role("heading", /^counter 8 /).waitFor();
  const slow = await held(tab, "**/checks");
  await press("a");
  await inDialog(tab, "Checking…").waitFor();
  await press("Control+Enter");
  slow.release();
  await sees("Approved 1 proposal.");

  // The page has not noticed this change, so only the server can.
  await role("heading", /^counter 7 /).waitFor();
  await page.route("**/standings?*", (route) => route.abort());
  await press("a");
  await role("button", "Approve as dana").click({ trial: true });
  await sql("UPDATE counters SET version = 1 WHERE id = 7");
  await role("button", "Approve as dana").click();
  await inDialog(tab, "1 stale").waitFor();
}

// The queue starts with a fee for A, and under it a note for B.
export async function overtaken(tab) {
  const { page, role, sees, press, run, step, newTab, inspect } = tab;
  const reason = 'Say "why",\nand C:\\path';
  await page.route("**/standings?*", (route) => route.abort()); // so that only the server can notice
  await role("button", "Reject").click();
  await page.getByLabel("Reason").fill(reason);
  await role("button", "Reject as dana").click({ trial: true });
  const other = await newTab();
  await other.role("button", "Approve").click();
  await other.role("button", "Approve as dana").click();
  await other.sees("Approved 1 proposal");
  await other.page.close();
  await page.locator(".row", { hasText: "invoice A" }).waitFor({ state: "detached" });
  assert.match(await page.locator("h1").innerText(), /^invoice A/);
  await role("button", "Reject as dana").click();
  await inDialog(tab, "dana (unverified) approved it").waitFor();
  await inDialog(tab, "approved already, which this overturns").waitFor();
  assert.ok(await role("button", "Reject as dana").isDisabled());
  assert.match(await run("proposals", "list"), /approved/);
  await inspect("overtaken", { fullPage: false });
  await role("checkbox", /I have read/).check();
  await role("button", "Reject as dana").click();
  await role("heading", /^invoice B/).waitFor();
  await page.unrouteAll();

  await press("c");
  await page.getByLabel("Reason").fill("Too blunt");
  await page.reload();
  await role("button", "Request changes").click();
  await role("button", "Request changes as dana").click({ trial: true });
  await step("stop");
  await role("button", "Request changes as dana").click();
  await inDialog(tab, "is not answering").waitFor();
  assert.equal(await page.getByLabel("Reason").inputValue(), "Too blunt");
  const reopened = await newTab(await step("start"));
  await reopened.sees("invoice B");
  await reopened.page.close();
  await role("button", "Request changes as dana").click();
  await closed(tab);

  for (const [filter, row, said] of [
    ["Changes requested", "B", "Too blunt"],
    ["Rejected", "A", reason],
  ]) {
    await role("combobox", "State").selectOption(filter);
    await queued(tab, new RegExp(`^invoice ${row} ${filter}`, "i")).click();
    await role("heading", new RegExp(`^invoice ${row} ${filter}`, "i")).waitFor();
    await sees(/^1 proposal$/);
    assert.equal(await page.locator(".notice .reason").innerText(), said);
  }
  await inspect("rejected");
}

// One proposal has ended in each way. The last needs two signatures, of which it has none, and goes to a handler.
export async function endings(tab) {
  const { page, role, sees, run, inspect } = tab;
  await sees("dana, signing");
  await sees("the handler own");
  await role("button", "Approve").click();
  await role("button", "Approve and sign as dana").click();
  await sees("1 still needs another reviewer");
  await sees("1 of 2 verified, dana");
  await queued(tab, /fee → 3/)
    .first()
    .click();
  await run("proposals", "approve", "latest", "--key", "erin.key", "--yes");

  const command = role("region", "the command");
  await role("button", "Copy the command").click();
  await inspect("approved");
  const copied = await page.evaluate(() => getSelection().toString());
  assert.match(copied, /^countersign apply wrp_\w+$/);
  await run(...copied.split(" ").slice(1));
  await sees("This has been written");
  assert.equal(await command.count(), 0);

  for (const [filter, ...texts] of [
    ["Failed", "the write failed", "CARD_DECLINED"],
    ["Outcome unknown", "may have been written", "countersign apply wrp_"],
    ["With a worker", "A worker has its job"],
    ["Conflict", "a row had changed"],
  ]) {
    await role("combobox", "State").selectOption(filter);
    await queued(tab, new RegExp(`^invoice . ${filter}`, "i")).click();
    for (const text of texts) await sees(text);
    assert.equal(await page.getByRole("button", { name: /Approve|Reject/ }).count(), 0);
    assert.equal(await page.getByRole("alert").count(), 0);
    await inspect(filter.toLowerCase().replaceAll(" ", "-"));
  }
}

// The reader's database accepts connections, and says nothing until the step "answer".
export async function hanging(tab) {
  const { role, sees, step, inspect } = tab;
  await sees("Row now: not checked");
  await role("button", "Approve").click();
  await inDialog(tab, "1 not checked").waitFor();
  await inspect("hanging", { fullPage: false });
  await step("answer");
  await inDialog(tab, "1 stale").waitFor();
}

// The queue starts with a set of 30, an insert, and a transfer.
export async function glance(tab) {
  const { page, role, sees, inspect } = tab;
  await queued(tab, /^update 30 rows/).click();
  await sees("stays");
  await role("button", '"vip" × 1').click();
  await sees("1 of 1 row where");
  assert.match(await page.locator(".members tbody").innerText(), /^17\s+"170.10" → "171.10"[^]*"vip"\s*$/);
  await inspect("glance");
  await role("button", '"vip" × 1').click();
  await role("searchbox", "Find a row").fill("230.10");
  await sees('"231.10"');
  await queued(tab, /^insert 1 row/).click();
  await sees('"Holiday fund"');
  await inspect("insert");
  await queued(tab, /^update 2 rows/).click();
  await sees("add up to 0.");
  await inspect("transfer");
}
