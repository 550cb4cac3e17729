#!/bin/sh
# A command_handler that waives a late fee in the demo's database. It needs only sqlite3.
#   "executors": {"app": {"type": "command_handler", "command_env": "APP_HANDLER", "pass_env": ["APP_DB"]}}
#   export APP_HANDLER="sh examples/handler.sh" APP_DB=.synapsor/demo/app.db
set -eu

# The request reaches SQLite as hex, so nothing in it can be read as shell or as SQL.
request=$(od -An -v -tx1 | tr -d ' \n')

sqlite3 -init /dev/null -batch -bail -cmd '.timeout 3000' "$APP_DB" <<SQL
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS handled_requests (idempotency_key TEXT PRIMARY KEY);
CREATE TEMP TABLE request AS SELECT CAST(x'$request' AS TEXT) AS body;

CREATE TEMP TABLE verdict AS SELECT body, CASE
  WHEN body ->> '$.schema_version' IS NOT 'synapsor.handler-writeback.v1' THEN 'unsupported'
  WHEN body ->> '$.idempotency_key' IN handled_requests THEN 'already_applied'
  WHEN body ->> '$.dry_run' THEN 'failed'
  WHEN EXISTS (SELECT 1 FROM invoices
    WHERE id = body ->> '$.target.primary_key.value' AND tenant_id = body ->> '$.tenant_guard.value'
      AND datetime(updated_at) = datetime(body ->> '$.guards.expected_version.value')
      AND late_fee_cents = body ->> '$.before.late_fee_cents'
      AND waiver_reason IS body ->> '$.before.waiver_reason') THEN 'applied'
  ELSE 'conflict' END AS status FROM request;

-- The key commits with the change, so a repeat finds both or neither.
INSERT INTO handled_requests SELECT body ->> '$.idempotency_key' FROM verdict WHERE status = 'applied';
UPDATE invoices SET late_fee_cents = body ->> '$.patch.late_fee_cents',
    waiver_reason = body ->> '$.patch.waiver_reason',
    updated_at = max(datetime('now'), datetime(updated_at, '+1 second'))
  FROM verdict WHERE verdict.status = 'applied' AND id = body ->> '$.target.primary_key.value';
COMMIT;

SELECT CASE status WHEN 'unsupported' THEN json_object('status', 'failed', 'safe_error_code', 'UNSUPPORTED_VERSION')
  ELSE json_object('status', status) END FROM verdict;
SQL
