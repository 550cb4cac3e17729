"""A command_handler that makes any kind of change to a SQLite database, such as the demo's.

    "executors": {"app": {"type": "command_handler", "command_env": "APP_HANDLER", "pass_env": ["APP_DB"],
                          "idempotent": true, "accepts_reverts": true}}
    export APP_HANDLER="python3 examples/handler.py" APP_DB=.synapsor/demo/app.db

It takes both versions of the request. It knows columns of text, integers and times.
"""

import json
import os
import sqlite3
import sys
from datetime import datetime, timedelta, timezone
from decimal import Decimal

VERSION_1, VERSION_2 = "synapsor.handler-writeback.v1", "synapsor.handler-writeback.v2"
NO_TENANT, TENANT_VIA, ROW_HASH = "__single_tenant_dev", "__tenant_via", "__row_hash"
NOW = datetime.now(timezone.utc).replace(microsecond=0)


class Conflict(Exception):
    """A row is no longer one that the approval covers."""


def operations_of(request):
    if request["schema_version"] == VERSION_2:
        return request["operations"]
    return [{"kind": "update", **request["target"], "tenant": request["tenant_guard"], "before": request["before"],
             "expected_version": request["guards"]["expected_version"], "patch": request["patch"]}]


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def moment(text):
    time = datetime.fromisoformat(text.replace("Z", "+00:00"))
    return time if time.tzinfo else time.replace(tzinfo=timezone.utc)


def as_stored(time):
    return time.astimezone(timezone.utc).replace(tzinfo=None).isoformat(" ")


def as_list(one_or_many):
    return one_or_many if isinstance(one_or_many, list) else [one_or_many]


class Row:
    """The row of one operation."""

    def __init__(self, db, operation):
        self.db, self.op, self.table = db, operation, quoted(operation["table"])
        key, tenant = operation["primary_key"], operation["tenant"]
        self.key = {part["column"]: part["value"] for part in as_list(key)}
        self.tenant = {} if tenant["column"] in (NO_TENANT, TENANT_VIA) else {tenant["column"]: tenant["value"]}
        self.where = " AND ".join(f"{quoted(column)} = ?" for column in [*self.key, *self.tenant])
        self.scope = [*self.key.values(), *self.tenant.values()]
        types = db.execute("SELECT name, upper(type) FROM pragma_table_info(?)", [operation["table"]])
        self.times = {name for name, declared in types if declared in ("DATETIME", "TIMESTAMP")}
        self.before, self.after = {}, {}

    def holds(self, column, value):
        stored = self.before[column]
        if stored is None or value is None:
            return stored is value
        if column in self.times:
            return moment(stored) == moment(value)
        return stored == value or str(stored) == value  # a large integer comes as a string

    def check(self):
        found = self.db.execute(f"SELECT * FROM {self.table} WHERE {self.where}", self.scope).fetchall()
        if len(found) != 1:
            raise Conflict
        self.before = dict(found[0])
        self.check_parents(self.before)
        for column, value in self.op["before"].items():
            if not self.may_have_moved(column) and not self.holds(column, value):
                raise Conflict

    def check_parents(self, row):
        """Follows tenant_via. The columns of `where` are among those of `before`, or of a new row's patch."""
        for hop in self.op.get("tenant_via", []):
            match = " AND ".join(f"{quoted(column)} = ? COLLATE BINARY" for column in as_list(hop["key"]))
            key = [row[column] for column in as_list(hop["column"])]
            parents = self.db.execute(f"SELECT * FROM {quoted(hop['table'])} WHERE {match}", key).fetchall()
            if len(parents) != 1:
                raise Conflict
            row = parents[0]
        if "tenant_via" in self.op:
            tenant = row[self.op["tenant_key"]]
            if tenant is None or str(tenant) != self.op["tenant"]["value"]:
                raise Conflict

    def may_have_moved(self, column):
        op = self.op
        if not op.get("any_version"):
            return False
        if column in op.get("patch", {}) and self.holds(column, op["patch"][column]):
            return True
        set_anew = [*op.get("add", {}), *op.get("set_to_now", []), *op.get("generated", [])]
        return column in set_anew or column == op["expected_version"]["column"]

    def values(self, step_keys):
        values = {column: as_stored(moment(value)) if column in self.times and value else value
                  for column, value in self.op.get("patch", {}).items()}
        values.update({column: as_stored(NOW) for column in self.op.get("set_to_now", [])})
        values.update({column: step_keys[step] for column, step in self.op.get("from_step", {}).items()})
        values.update({column: self.plus(column, amount) for column, amount in self.op.get("add", {}).items()})
        return values

    def plus(self, column, amount):
        if self.before[column] is None:
            raise Conflict
        result = Decimal(str(self.before[column])) + Decimal(amount)
        bounds = self.op.get("bounds", {}).get(column, {})
        if not Decimal(str(bounds.get("minimum", result))) <= result <= Decimal(str(bounds.get("maximum", result))):
            raise Conflict
        return str(result)

    def next_version(self, column):
        old = self.before[column]
        if column in self.times:
            return as_stored(max(NOW, moment(old) + timedelta(seconds=1)))
        return old + 1

    def update(self, values):
        version = self.op["expected_version"]["column"]
        if version != ROW_HASH and version not in values:
            values[version] = self.next_version(version)
        assignments = ", ".join(f"{quoted(column)} = ?" for column in values)
        self.db.execute(f"UPDATE {self.table} SET {assignments} WHERE {self.where}", [*values.values(), *self.scope])
        self.after = {**self.before, **values}
        self.check_parents(self.after)

    def delete(self):
        self.db.execute(f"DELETE FROM {self.table} WHERE {self.where}", self.scope)

    def insert(self, values):
        """Returns the new row's key, by column."""
        values.update(self.tenant)
        self.check_parents(values)
        columns, marks = ", ".join(map(quoted, values)), ", ".join("?" * len(values))
        returning = ", ".join(map(quoted, self.key))
        statement = f"INSERT INTO {self.table} ({columns}) VALUES ({marks}) RETURNING {returning}"
        (key,) = self.db.execute(statement, list(values.values())).fetchall()
        return {column: str(value) if isinstance(value, int) and abs(value) >= 2**53 else value
                for column, value in zip(self.key, key)}


def check_totals(request, rows):
    for limit in request.get("aggregate_bounds", []):
        of_step = [getattr(row, limit["measure"]) for row in rows if row.op.get("step") == limit.get("step")]
        if sum(abs(Decimal(str(values[limit["column"]] or 0))) for values in of_step) > Decimal(str(limit["maximum"])):
            raise Conflict


def make_change(db, request):
    """Checks every row and then makes every operation, in order. Returns the keys of the new rows."""
    rows = [Row(db, operation) for operation in operations_of(request)]
    for row in rows:
        if row.op["kind"] != "insert":
            row.check()
    keys, step_keys = [], {}
    for row in rows:
        if row.op["kind"] == "update":
            row.update(row.values(step_keys))
        elif row.op["kind"] == "delete":
            row.delete()
        else:
            key = row.insert(row.values(step_keys))
            keys.append(key if len(key) > 1 else next(iter(key.values())))
            # from_step stands for the part of the key that was null in the request.
            step_keys[row.op.get("step")] = next((key[column] for column in key if row.key[column] is None), None)
    check_totals(request, rows)
    return keys


def handle(db, request):
    db.execute("CREATE TABLE IF NOT EXISTS handled_changes (idempotency_key TEXT PRIMARY KEY, keys TEXT NOT NULL)")
    key = request["idempotency_key"]
    for earlier in db.execute("SELECT keys FROM handled_changes WHERE idempotency_key = ?", [key]).fetchall():
        return {"status": "already_applied", "keys": json.loads(earlier["keys"])}
    keys = make_change(db, request)
    # This commits with the change, so a repeat finds both or neither, and can give the same keys.
    db.execute("INSERT INTO handled_changes VALUES (?, ?)", [key, json.dumps(keys)])
    if request["dry_run"]:
        return {"status": "applied", "source_database_mutated": False}
    db.execute("COMMIT")
    return {"status": "applied", "keys": keys}


def answer(request):
    if request.get("schema_version") not in (VERSION_1, VERSION_2):
        return {"status": "failed", "safe_error_code": "UNSUPPORTED_VERSION"}
    db = sqlite3.connect(os.environ["APP_DB"], isolation_level=None, timeout=3)
    db.row_factory = sqlite3.Row
    db.execute("PRAGMA foreign_keys = ON")
    db.execute("BEGIN IMMEDIATE")
    try:
        return handle(db, request)
    except Conflict:
        return {"status": "conflict"}
    except sqlite3.IntegrityError:
        return {"status": "failed", "safe_error_code": "CONSTRAINT_FAILED"}
    finally:
        db.close()  # which rolls back whatever has not been committed


json.dump(answer(json.load(sys.stdin.buffer)), sys.stdout)
