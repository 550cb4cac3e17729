import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";

// There is one shadow proposal, of a note of 20,000 characters.
export async function shadow({ page, dir, role, sees, run, inspect }) {
  await sees("A shadow proposal is only compared");
  await role("link", "Insights").click();
  await sees("No proposals for review");
  await sees("0 of 1");
  writeFileSync(`${dir}/done.json`, '{"note": "short", "fee": 5}');
  await run("shadow", "record-human-action", "latest", "--patch", "done.json");
  await sees("1 of 1"); // with no reload
  await role("link", "invoice A").waitFor();
  await page.getByText("20,002 characters").click();
  assert.ok((await page.getByRole("table").boundingBox()).width < 1280);
  await inspect("shadow");
}
