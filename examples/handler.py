"""A command_handler that waives a late fee in the demo's database.

    "executors": {"app": {"type": "command_handler", "command_env": "APP_HANDLER", "pass_env": ["APP_DB"]}}
    export APP_HANDLER="python3 examples/handler.py" APP_DB=.synapsor/demo/app.db
"""

import json
import os
import sqlite3
import sys


def handle(db, request):
    key, before, patch = request["idempotency_key"], request["before"], request["patch"]
    db.execute("CREATE TABLE IF NOT EXISTS handled_requests (idempotency_key TEXT PRIMARY KEY)")
    # The key commits with the change, so a repeat finds both or neither.
    if db.execute("INSERT OR IGNORE INTO handled_requests VALUES (?)", [key]).rowcount == 0:
        return "already_applied"
    changed = db.execute(
        """UPDATE invoices SET late_fee_cents = ?, waiver_reason = ?,
               updated_at = max(datetime('now'), datetime(updated_at, '+1 second'))
           WHERE id = ? AND tenant_id = ? AND datetime(updated_at) = datetime(?) AND late_fee_cents = ? AND waiver_reason IS ?""",
        [patch["late_fee_cents"], patch["waiver_reason"], request["target"]["primary_key"]["value"], request["tenant_guard"]["value"],
         request["guards"]["expected_version"]["value"], before["late_fee_cents"], before["waiver_reason"]],
    ).rowcount
    return "applied" if changed == 1 else "conflict"


def main():
    request = json.load(sys.stdin.buffer)
    db = sqlite3.connect(os.environ["APP_DB"], isolation_level=None, timeout=3)
    db.execute("BEGIN IMMEDIATE")
    status = handle(db, request)
    commit = status == "applied" and not request["dry_run"]
    db.execute("COMMIT" if commit else "ROLLBACK")
    json.dump({"status": status, "source_database_mutated": commit or status == "already_applied"}, sys.stdout)


main()
