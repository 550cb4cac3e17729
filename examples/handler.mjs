// An http_handler that waives a late fee in the demo's database. It needs Node 22.13 or later.
//   "executors": {"app": {"type": "http_handler", "url_env": "APP_HANDLER", "signing_secret_env": "APP_SECRET"}}
//   export APP_SECRET=whsec_$(openssl rand -base64 32) APP_DB=.synapsor/demo/app.db
//   node examples/handler.mjs    # prints the URL to put in APP_HANDLER
import { createHmac, timingSafeEqual } from "node:crypto";
import { createServer } from "node:http";
import { DatabaseSync } from "node:sqlite";

const secret = Buffer.from(process.env.APP_SECRET.replace(/^whsec_/, ""), "base64");
const db = new DatabaseSync(process.env.APP_DB);
db.exec("PRAGMA busy_timeout = 3000; CREATE TABLE IF NOT EXISTS handled_requests (idempotency_key TEXT PRIMARY KEY)");

function isSigned(headers, body) {
  const sent = headers["webhook-timestamp"];
  const mac = createHmac("sha256", secret).update(`${headers["webhook-id"]}.${sent}.`).update(body);
  const expected = Buffer.from(`v1,${mac.digest("base64")}`);
  const given = Buffer.from(headers["webhook-signature"] ?? "");
  const isRecent = Math.abs(Date.now() / 1000 - Number(sent)) < 300;
  return isRecent && given.length === expected.length && timingSafeEqual(given, expected);
}

function handle({ idempotency_key, target, tenant_guard, guards, before, patch }) {
  // The key commits with the change, so a repeat finds both or neither.
  const recorded = db.prepare("INSERT OR IGNORE INTO handled_requests VALUES (?)").run(idempotency_key);
  if (recorded.changes === 0) return "already_applied";
  const { changes } = db
    .prepare(`UPDATE invoices SET late_fee_cents = ?, waiver_reason = ?,
        updated_at = max(datetime('now'), datetime(updated_at, '+1 second'))
      WHERE id = ? AND tenant_id = ? AND datetime(updated_at) = datetime(?)
        AND late_fee_cents = ? AND waiver_reason IS ?`)
    .run(patch.late_fee_cents, patch.waiver_reason, target.primary_key.value, tenant_guard.value,
      guards.expected_version.value, before.late_fee_cents, before.waiver_reason);
  return changes === 1 ? "applied" : "conflict";
}

function transact(request) {
  if (request.schema_version !== "synapsor.handler-writeback.v1") {
    return { status: "failed", safe_error_code: "UNSUPPORTED_VERSION" };
  }
  db.exec("BEGIN IMMEDIATE");
  let commit = false;
  try {
    const status = handle(request);
    commit = status === "applied" && !request.dry_run;
    return { status, source_database_mutated: commit || status === "already_applied" };
  } finally {
    db.exec(commit ? "COMMIT" : "ROLLBACK");
  }
}

const server = createServer(async (incoming, response) => {
  try {
    const chunks = [];
    let size = 0;
    for await (const chunk of incoming) {
      if ((size += chunk.length) > 1 << 20) return response.writeHead(413).end();
      chunks.push(chunk);
    }
    const body = Buffer.concat(chunks);
    if (!isSigned(incoming.headers, body)) return response.writeHead(401).end();
    const reply = JSON.stringify(transact(JSON.parse(body)));
    response.writeHead(200, { "content-type": "application/json" }).end(reply);
  } catch (error) {
    console.error(error);
    response.writeHead(500).end();
  }
});
server.listen(process.env.PORT ?? 0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}/`));
