package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// columnsLocked are those that the writer reads.
func columnsLocked(c *capability) []string {
	scope := c.scopeColumns()
	return uniqueNames(c.Target.PrimaryKey, scope, c.guardedColumns(sortedKeys(c.Patch)))
}

func columnsWritten(c *capability) []string {
	if c.ConflictGuard.Column == "" || !c.advancesVersion() {
		return sortedKeys(c.Patch)
	}
	return uniqueNames(sortedKeys(c.Patch), []string{c.ConflictGuard.Column})
}

// writtenSchemas lists the schemas in which a source's SQL capabilities write, each of which gets its receipts beside it.
func writtenSchemas(cfg *config, source string) (schemas []string) {
	for _, name := range cfg.writtenBySQL(source) {
		schemas = append(schemas, receiptSchemas(cfg.capability(name))...)
	}
	return uniqueNames(schemas)
}

// receiptSchemas go by a change's first row. A revert starts with the last, and a delete has no revert.
func receiptSchemas(c *capability) []string {
	steps := c.steps()
	schemas := []string{steps[0].Target.Schema}
	if slices.ContainsFunc(steps, func(step *capability) bool { return step.operationKind() == opDelete }) {
		return schemas
	}
	return uniqueNames(schemas, []string{steps[len(steps)-1].Target.Schema})
}

func receiptsDDL(engine, schema string) string {
	return "CREATE TABLE IF NOT EXISTS " + strings.TrimPrefix(dialectFor(engine).name(schema)+".", dialectFor(engine).name("")+".") + receiptsTableName + " " + writeDialects[engine].receiptColumns + ";"
}

// grantsSQL gives a reader and a writer just the columns that the source's capabilities use.
func grantsSQL(cfg *config, source, reader, writer string, createUsers bool) (statements []string) {
	engine := cfg.Sources[source].Engine
	d, schemas := dialectFor(engine), writtenSchemas(cfg, source)
	if engine == engineSQLite {
		return []string{"-- SQLite has no users. Let the MCP server's account read the file, and only the account that runs apply write it and its folder."}
	}
	users := []string{d.name(reader), d.name(writer)}[:1+min(len(schemas), 1)]
	if createUsers {
		statements = append(statements, "-- Replace each CHANGE_ME with a password of its own.")
		for _, user := range users {
			statements = append(statements, fmt.Sprintf(map[string]string{enginePostgres: "CREATE ROLE %s LOGIN PASSWORD 'CHANGE_ME';", engineMySQL: "CREATE USER %s IDENTIFIED BY 'CHANGE_ME';"}[engine], user))
		}
	}
	columns := d.columnList
	catalog := newReadPool(cfg.Sources[source], cfg.dir)
	defer catalog.close()
	for _, c := range cfg.stepsOn(source) {
		target := d.name(c.Target.Schema) + "." + d.name(c.Target.Table)
		scope := c.scopeColumns()
		if engine == enginePostgres {
			statements = append(statements, fmt.Sprintf("GRANT USAGE ON SCHEMA %s TO %s;", d.name(c.Target.Schema), joinNames(users)))
		}
		statements = append(statements, fmt.Sprintf("GRANT SELECT %s ON %s TO %s;", columns(uniqueNames(c.columnsRead(), c.Target.PrimaryKey, scope)), target, users[0]))
		checkers := users[:1]
		if c.proposes() && cfg.executorFor(c).Type == executorSQL {
			statements = append(statements, fmt.Sprintf("GRANT SELECT %s, UPDATE %s ON %s TO %s;", columns(columnsLocked(c)), columns(columnsWritten(c)), target, users[1]))
			checkers = users
		}
		statements = append(statements, referenceGrants(catalog, c, cfg.unboundReferenceRules(c), joinNames(checkers))...)
	}
	for _, schema := range schemas {
		statements = append(statements, receiptsDDL(engine, schema), fmt.Sprintf("GRANT SELECT, INSERT ON %s.%s TO %s;", d.name(schema), receiptsTableName, users[1]))
	}
	return uniqueNames(statements)
}

func (d *dialect) columnList(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = d.name(name)
	}
	return "(" + joinNames(quoted) + ")"
}

// referenceGrants lets the users check where a capability's foreign keys point. Only the catalog knows those keys.
func referenceGrants(catalog *readPool, c *capability, rules referenceRules, users string) (statements []string) {
	if !rules.mayMatter() {
		return nil
	}
	ctx, d := context.Background(), dialectFor(catalog.source.Engine)
	reveal := func(schema, table string) {
		grant := "GRANT USAGE ON SCHEMA " + d.name(schema)
		if d.engine == engineMySQL { // which shows the table's columns and keys, and none of its rows
			grant = "GRANT REFERENCES ON " + d.name(schema) + "." + d.name(table)
		}
		statements = append(statements, grant+" TO "+users+";")
	}
	reveal(c.Target.Schema, c.Target.Table)
	err := catalog.with(ctx, func(l *link) error {
		t, err := l.describeTable(ctx, c.Target.Schema, c.Target.Table)
		if err != nil {
			return err
		}
		keys, err := l.chosenKeys(ctx, t, rules)
		if err != nil {
			return err
		}
		for _, key := range keys {
			reveal(key.ReferencedSchema, key.ReferencedTable)
		}
		references, err := l.referencesFrom(ctx, t, rules)
		for _, r := range references {
			for _, read := range r.reads(t) {
				target := d.name(read.schema) + "." + d.name(read.table)
				statements = append(statements, "GRANT SELECT "+d.columnList(read.columns)+" ON "+target+" TO "+users+";")
			}
		}
		return err
	})
	if err != nil {
		statements = append(statements, "-- Not every foreign key could be seen. Apply these grants, set the read URL, and print them again.")
	}
	return statements
}
