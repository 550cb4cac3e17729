import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";

// One task is in review, and one is blocked.
export async function board(tab) {
  const { page, role, sees, inspect } = tab;
  await role("link", "Tasks").click();
  await role("button", "Add a task").click();
  await page.getByLabel("Title").fill("<img src=x> Review the fee on a long overdue invoice");
  await inspect("task-add");
  await role("button", "Add").click();
  await page.getByRole("dialog").waitFor({ state: "detached" });
  await role("link", /<img src=x>/).waitFor();
  await sees("exited with status 1");
  await inspect("tasks");
  await role("link", /<img src=x>/).click();
  await role("button", "Cancel task").click();
  await role("button", "Cancel it for good").click();
  await page.getByRole("dialog").getByText("Cancelled", { exact: true }).waitFor();
  await role("button", "Close").click();
  await page.getByRole("dialog").waitFor({ state: "detached" });
  assert.equal(await page.locator("main img").count(), 0);
  await role("link", /LOCAL-1/).click();
  await page.getByText("Run 1, executor, turn 1: done").click();
  await inspect("task");
  await role("link", /^wrp_/).click();
  await sees("Row now: unchanged");
  await sees("LOCAL-1");
}

// There is no task yet. The config names the ledger, and the agent fails in colour until the file "mended" exists.
export async function lifecycle(tab) {
  const { page, dir, role, sees, run, inspect } = tab;
  await role("button", "Next").click();
  await sees("Tasks (2 of 6)");
  await role("button", "Skip the tour").click();
  await sees("A task is a piece of work for an agent, such as");
  await inspect("tasks-empty");

  await role("button", "Add a task").click();
  await page.getByLabel("Title").fill("Flaky");
  await page.reload();
  await role("button", "Add a task").click();
  const answer = Promise.withResolvers();
  await page.route("**/api/issues", (route) => answer.promise.then(() => route.continue()));
  await role("button", "Add").dblclick();
  answer.resolve();
  await role("link", /Flaky/).click();

  const dialog = page.getByRole("dialog");
  await dialog.getByText("Todo", { exact: true }).waitFor();
  await run("tasks", "run");
  await dialog.getByText("Why", { exact: true }).waitFor();
  await dialog.getByText(/^Run 1/).click();
  await dialog.getByText("out of paper", { exact: true }).waitFor();
  assert.doesNotMatch(await dialog.textContent(), /u001b/);
  await inspect("task-failed");
  writeFileSync(`${dir}/mended`, "");
  await role("button", "Run again").click();
  await dialog.getByText("Todo", { exact: true }).waitFor();
  assert.equal(await dialog.getByText("Why", { exact: true }).count(), 0);
  await run("tasks", "run");
  await dialog.getByText("Done", { exact: true }).waitFor();
  await page.goBack();
  await dialog.waitFor({ state: "detached" });

  await withABrokenConfig(tab);
  await withMany(tab);
}

async function withABrokenConfig({ page, dir, role, sees, inspect }) {
  const path = `${dir}/synapsor.runner.json`;
  const config = readFileSync(path);
  writeFileSync(path, "{");
  await page.getByRole("main").getByRole("alert").waitFor();
  await sees("Flaky");
  await inspect("tasks-broken");
  await role("button", "Add a task").click();
  await page.getByLabel("Title").fill("Astray");
  await role("button", "Add").click();
  await page.getByRole("dialog").getByRole("alert").waitFor();
  await role("button", "Close").click();
  writeFileSync(path, config);
  await page.getByRole("main").getByRole("alert").waitFor({ state: "detached" });
}

async function withMany({ page, role, sees, step, inspect }) {
  await step("queue 200");
  await role("button", "Next page of Todo").click();
  await role("link", /Chore 21$/).waitFor();
  await page.reload();
  await sees("2 of 10");
  await inspect("tasks-many", { fullPage: false });
  await role("searchbox", "Search tasks").fill("CHORE 200");
  await role("link", /Chore 200$/).click();
  await page.reload();
  await role("dialog", /Chore 200$/).waitFor();
}
