//go:build !minimal

package main

import (
	"cmp"
	"context"
	"os"
	"slices"
)

// This file holds doctor's questions and rehearsals. None of them changes a row.

// tryRead runs the plan's own SELECT, with all of its columns, on no row.
func (l *link) tryRead(ctx context.Context, plan *rowPlan) error {
	_, err := l.query(ctx, plan.prefix+" WHERE 1 = 0")
	return err
}

// tryReferences runs each check's statement on no row.
func (l *link) tryReferences(ctx context.Context, schema, name string, rules referenceRules) error {
	t, err := l.describeTable(ctx, schema, name)
	if err != nil {
		return err
	}
	references, err := l.referencesFrom(ctx, t, rules)
	if err != nil {
		return err
	}
	for _, r := range references {
		for _, read := range r.reads(t) {
			plan, err := l.planRow(ctx, read.schema, read.table, nil, read.columns)
			if err == nil {
				err = l.tryRead(ctx, plan)
			}
			if err != nil {
				return r.explain(err)
			}
		}
	}
	return nil
}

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

// sharesDatabase asks the servers, since a pooler may give one database two names. In MySQL the config names it.
func (l *link) sharesDatabase(ctx context.Context, other *link) bool {
	if l.engine == engineSQLite {
		ours, _ := os.Stat(l.at.path)
		theirs, _ := os.Stat(other.at.path)
		return os.SameFile(ours, theirs)
	} else if l.engine == engineMySQL {
		return true
	}
	ours, _ := l.queryTexts(ctx, "SELECT pg_catalog.current_database()")
	theirs, _ := other.queryTexts(ctx, "SELECT pg_catalog.current_database()")
	return slices.EqualFunc(ours, theirs, slices.Equal)
}

func (l *link) forbiddenChecks(ctx context.Context, table string) [][]string {
	functions, _ := l.queryTexts(ctx, `SELECT d.refobjid::pg_catalog.regproc::text FROM pg_catalog.pg_constraint k
		JOIN pg_catalog.pg_depend d ON d.classid = k.tableoid AND d.objid = k.oid AND d.refclassid = 'pg_catalog.pg_proc'::pg_catalog.regclass
		WHERE k.conrelid = pg_catalog.to_regclass($1) AND NOT pg_catalog.has_function_privilege(d.refobjid, 'EXECUTE')`, table)
	return functions
}

// invokerTriggers leaves out those that only set a field. Bit 16 of tgtype is UPDATE.
func (l *link) invokerTriggers(ctx context.Context, table string) [][]string {
	triggers, _ := l.queryTexts(ctx, `SELECT t.tgname FROM pg_catalog.pg_trigger t JOIN pg_catalog.pg_proc p ON p.oid = t.tgfoid
		WHERE t.tgrelid = pg_catalog.to_regclass($1) AND NOT t.tgisinternal AND t.tgenabled <> 'D' AND t.tgtype & 16 <> 0
		AND NOT p.prosecdef AND p.prosrc ~* '\m(insert|update|delete|select|perform|execute)\M'`, table)
	return triggers
}

// crashRisk is a reason why a crash could lose a committed change, which no session can override.
type crashRisk struct{ cause, fix string }

// serverCrashRisks finds none for SQLite, where the writer's own connection syncs every commit.
func (l *link) serverCrashRisks(ctx context.Context) (risks []crashRisk, err error) {
	var checks [][3]string // a condition, the cause and the fix
	switch l.engine {
	case enginePostgres:
		checks = [][3]string{{"pg_catalog.current_setting('fsync') = 'off'", "fsync is off", "Turn fsync on."}}
	case engineMySQL:
		checks = [][3]string{
			{"@@innodb_flush_log_at_trx_commit IN (0, 2)", "innodb_flush_log_at_trx_commit is not 1", "Set it to 1."},
			{"@@log_bin AND @@sync_binlog <> 1", "the binary log is on, and sync_binlog is not 1", "Set it to 1."},
		}
	}
	for _, check := range checks {
		holds, err := l.queryTexts(ctx, "SELECT "+check[0])
		if err != nil {
			return nil, err
		}
		if isTrue(holds[0][0]) {
			risks = append(risks, crashRisk{check[1], check[2]})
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
		risks, err = append(risks, more...), cmp.Or(err, unread)
	}
	return risks, err
}
