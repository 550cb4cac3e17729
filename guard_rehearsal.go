//go:build !minimal

package main

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strconv"
	"strings"
)

// This file holds doctor's questions and rehearsals. None of them changes a row.

// trySearch runs a search's own statement, on no row.
func (l *link) trySearch(ctx context.Context, row *rowPlan, c *capability) error {
	plan, err := newSearchPlan(row, c)
	if err != nil {
		return err
	}
	search, err := plan.compile(searchQuery{within: c.scopeFor(identity{}), rules: &rule{Combine: combineOr}})
	if err != nil {
		return err
	}
	_, err = search.run(ctx, l, false)
	return err
}

// tryReach has the database check the conditions of a plan's path and fixed values, for no caller.
func (l *link) tryReach(ctx context.Context, plan *rowPlan) error {
	if plan.path == nil && plan.fixed == nil {
		return nil
	}
	statement := plan.selectRow(make([]scalar, plan.scopeWidth()))
	_, err := l.query(ctx, l.number(statement.text), statement.args...)
	return err
}

// sharesDatabase asks the servers, since a pooler may give one database two names. In MySQL the config names it.
func (l *link) sharesDatabase(ctx context.Context, other *link) bool {
	if l.engine == engineSQLite {
		ours, _ := os.Stat(l.at.path)
		theirs, _ := os.Stat(other.at.path)
		return os.SameFile(ours, theirs)
	}
	if l.engine == engineMySQL {
		return true
	}
	ours, _ := l.queryTexts(ctx, "SELECT pg_catalog.current_database()")
	theirs, _ := other.queryTexts(ctx, "SELECT pg_catalog.current_database()")
	return slices.EqualFunc(ours, theirs, slices.Equal)
}

const postgresForbiddenChecks = `SELECT d.refobjid::pg_catalog.regproc::text FROM pg_catalog.pg_constraint k
	JOIN pg_catalog.pg_depend d ON d.classid = k.tableoid AND d.objid = k.oid
		AND d.refclassid = 'pg_catalog.pg_proc'::pg_catalog.regclass
	WHERE k.conrelid = pg_catalog.to_regclass($1) AND NOT pg_catalog.has_function_privilege(d.refobjid, 'EXECUTE')`

func (l *link) forbiddenChecks(ctx context.Context, table string) [][]string {
	functions, _ := l.queryTexts(ctx, postgresForbiddenChecks, table)
	return functions
}

// policyBypass is a reason why row security would not confine a statement.
type policyBypass struct{ cause, fix string }

// postgresBypasses gives each table or view under $1 that escapes the policies, with the reason and the role.
const postgresBypasses = postgresUnderViews + `
SELECT * FROM (SELECT DISTINCT t.oid::pg_catalog.regclass::text AS name, CASE
		WHEN me.rolsuper THEN 'superuser'
		WHEN me.rolbypassrls THEN 'bypassrls'
		WHEN t.relkind = 'v' THEN CASE WHEN (SELECT option_value::boolean
			FROM pg_catalog.pg_options_to_table(t.reloptions) WHERE option_name = 'security_invoker') IS NOT TRUE
			THEN 'view' END
		WHEN t.relkind IN ('m', 'f') THEN 'no policies'
		WHEN NOT t.relrowsecurity THEN 'off'
		WHEN NOT t.relforcerowsecurity AND pg_catalog.pg_has_role(t.relowner, 'USAGE') THEN 'owner'
		END AS reason, me.rolname
	FROM reached JOIN pg_catalog.pg_class t ON t.oid = reached.relation AND t.relkind IN ('r', 'p', 'v', 'm', 'f'),
		pg_catalog.pg_roles me WHERE me.rolname = current_user) judged
WHERE reason IS NOT NULL ORDER BY name`

var policyBypassReasons = map[string]policyBypass{
	"superuser":   {"{role} is a superuser", "Connect as another user, or name a role in database_scope."},
	"bypassrls":   {"{role} has BYPASSRLS", "Use another role, or take that from it with ALTER ROLE … NOBYPASSRLS."},
	"view":        {"the view {table} reads as its owner", "Run ALTER VIEW {table} SET (security_invoker = true)."},
	"no policies": {"{table} is materialized or foreign", "Target a table, or give this one a source of its own."},
	"off":         {"{table} has it off", "Run ALTER TABLE {table} ENABLE ROW LEVEL SECURITY, and add a policy."},
	"owner":       {"{role} owns {table}", "Run ALTER TABLE {table} FORCE ROW LEVEL SECURITY."},
}

func (l *link) policyBypasses(ctx context.Context, table string) (found []policyBypass, err error) {
	rows, err := l.queryTexts(ctx, postgresBypasses, table)
	for _, row := range rows {
		names := strings.NewReplacer("{table}", row[0], "{role}", row[2])
		reason := policyBypassReasons[row[1]]
		found = append(found, policyBypass{names.Replace(reason.cause), names.Replace(reason.fix)})
	}
	return found, err
}

// triggerEvents are bits of pg_trigger's tgtype.
var triggerEvents = map[string]int{opInsert: 4, opDelete: 8, opUpdate: 16}

// postgresInvokerTriggers follows views and partitions, and leaves out a trigger that only sets a field.
const postgresInvokerTriggers = postgresUnderViews + `
SELECT DISTINCT t.tgname FROM reached, pg_catalog.pg_trigger t JOIN pg_catalog.pg_proc p ON p.oid = t.tgfoid
WHERE (t.tgrelid = reached.relation OR t.tgrelid IN (SELECT relid FROM pg_catalog.pg_partition_tree(reached.relation)))
	AND NOT t.tgisinternal AND t.tgenabled <> 'D' AND t.tgtype & $2::int <> 0 AND ` + postgresRunsStatements

func (l *link) invokerTriggers(ctx context.Context, table string, kinds []string) [][]string {
	events := 0
	for _, kind := range kinds {
		events |= triggerEvents[kind]
	}
	triggers, _ := l.queryTexts(ctx, postgresInvokerTriggers, table, strconv.Itoa(events))
	return triggers
}

// crashRisk is a reason why a crash could lose a committed change, which no session can override.
type crashRisk struct{ cause, fix string }

// riskySettings has none for SQLite, where the writer's own connection syncs every commit.
var riskySettings = []struct {
	engine, condition string
	risk              crashRisk
}{
	{enginePostgres, "pg_catalog.current_setting('fsync') = 'off'", crashRisk{"fsync is off", "Turn fsync on."}},
	{engineMySQL, "@@innodb_flush_log_at_trx_commit IN (0, 2)",
		crashRisk{"innodb_flush_log_at_trx_commit is not 1", "Set it to 1."}},
	{engineMySQL, "@@log_bin AND @@sync_binlog <> 1",
		crashRisk{"the binary log is on, and sync_binlog is not 1", "Set it to 1."}},
}

func (l *link) serverCrashRisks(ctx context.Context) (risks []crashRisk, err error) {
	for _, setting := range riskySettings {
		if setting.engine != l.engine {
			continue
		}
		holds, err := l.queryTexts(ctx, "SELECT "+setting.condition)
		if err != nil {
			return nil, err
		}
		if isTrue(holds[0][0]) {
			risks = append(risks, setting.risk)
		}
	}
	return risks, nil
}

// postgresUnlogged lists the unlogged tables that a write to $1 may land in, through views and partitions.
const postgresUnlogged = postgresUnderViews + `
SELECT DISTINCT t.oid::pg_catalog.regclass::text FROM reached, pg_catalog.pg_class t
WHERE t.relpersistence = 'u' AND t.relkind = 'r'
	AND (t.oid = reached.relation OR t.oid IN (SELECT relid FROM pg_catalog.pg_partition_tree(reached.relation)))`

func (l *link) tableCrashRisks(ctx context.Context, table string) (risks []crashRisk, err error) {
	if l.engine != enginePostgres {
		return nil, nil
	}
	unlogged, err := l.queryTexts(ctx, postgresUnlogged, table)
	for _, row := range unlogged {
		risks = append(risks, crashRisk{row[0] + " is unlogged", "Run ALTER TABLE " + row[0] + " SET LOGGED."})
	}
	return risks, err
}

// crashRisks covers the server, the capabilities' targets, and the receipts tables of the schemas.
func (w *writer) crashRisks(ctx context.Context, targets []*capability, schemas []string) ([]crashRisk, error) {
	l, err := openLink(ctx, w.at, w.timeout)
	if err != nil {
		return nil, err
	}
	defer l.close()
	tables := []string{receiptsTableName}
	for _, schema := range schemas {
		tables = append(tables, l.name(schema)+"."+receiptsTableName)
	}
	for _, c := range targets {
		tables = append(tables, l.name(c.Target.Schema)+"."+l.name(c.Target.Table))
	}
	risks, err := l.serverCrashRisks(ctx)
	for _, table := range uniqueNames(tables) {
		more, unread := l.tableCrashRisks(ctx, table)
		risks = append(risks, more...)
		err = cmp.Or(err, unread)
	}
	return risks, err
}
