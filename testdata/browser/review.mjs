import assert from "node:assert/strict";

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
  await role("link", /fee → 7/).waitFor(); // with no reload
  await press("/");
  await page.keyboard.type("no-such-row");
  await sees("Nothing matches");
  await role("searchbox", "Search proposals").fill("");
  await press("Escape");
  await role("link", /fee → 7/).waitFor();
  for (const key of ["x", "k", "x"]) await press(key);
  await decideByKeys(tab, "a", "Approve 2 as dana", "fine");
  await sees("Nothing is waiting");
  await sees("Approved, and not yet written");
  assert.equal(await role("button", "Approve").count(), 0);

  await page.reload();
  await role("combobox", "State").selectOption("Rejected");
  await role("link", /Rejected/i)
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

  await role("link", /^delete purs/).click();
  await sees("cannot be reverted");
  await inspect("delete");
  await role("link", /update 1000 rows of purses/).click();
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

  await role("link", /insert 2 rows into slips/).click();
  await sees("Step 3 of 3");
  await decideByKeys(tab, "a", "Approve as dana", "fine");
  await sees("STALE in 2 of 1000 rows"); // the next in the queue
  await role("combobox", "State").selectOption("Approved");
  await role("link", /insert 2 rows into slips/).click();
  await run("apply", "latest");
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
}
