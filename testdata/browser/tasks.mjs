import assert from "node:assert/strict";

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
