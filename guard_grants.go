package main

import (
	"fmt"
	"strings"
)

// columnsLocked are those that the writer reads.
func (c *capability) columnsLocked() []string {
	scope, _ := c.scopeFor(identity{}).split()
	return uniqueNames(c.Target.PrimaryKey, scope, c.guardedColumns(sortedKeys(c.Patch)))
}

func (c *capability) columnsWritten() []string {
	if c.ConflictGuard.Column == "" || !c.advancesVersion() {
		return sortedKeys(c.Patch)
	}
	return uniqueNames(sortedKeys(c.Patch), []string{c.ConflictGuard.Column})
}

// writtenSchemas lists the schemas in which a source's SQL capabilities write, each of which gets its receipts beside it.
func (cfg *config) writtenSchemas(source string) (schemas []string) {
	for _, name := range cfg.writtenBySQL(source) {
		schemas = append(schemas, cfg.capability(name).Target.Schema)
	}
	return uniqueNames(schemas)
}

func receiptsDDL(engine, schema string) string {
	return "CREATE TABLE IF NOT EXISTS " + strings.TrimPrefix(dialectFor(engine).name(schema)+".", dialectFor(engine).name("")+".") + receiptsTableName + " " + writeDialects[engine].receiptColumns + ";"
}

// grantsSQL gives a reader and a writer just the columns that the source's capabilities use.
func (cfg *config) grantsSQL(source, reader, writer string, createUsers bool) (statements []string) {
	engine := cfg.Sources[source].Engine
	d, schemas := dialectFor(engine), cfg.writtenSchemas(source)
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
	columns := func(names []string) string {
		return "(" + d.quote + strings.Join(names, d.quote+", "+d.quote) + d.quote + ")" // these are plain identifiers
	}
	for i := range cfg.Capabilities {
		c := &cfg.Capabilities[i]
		if c.Source != source {
			continue
		}
		target := d.name(c.Target.Schema) + "." + d.name(c.Target.Table)
		scope, _ := c.scopeFor(identity{}).split()
		if engine == enginePostgres {
			statements = append(statements, fmt.Sprintf("GRANT USAGE ON SCHEMA %s TO %s;", d.name(c.Target.Schema), joinNames(users)))
		}
		statements = append(statements, fmt.Sprintf("GRANT SELECT %s ON %s TO %s;", columns(uniqueNames(c.columnsRead(), c.Target.PrimaryKey, scope)), target, users[0]))
		if c.proposes() && cfg.executorFor(c).Type == executorSQL {
			statements = append(statements, fmt.Sprintf("GRANT SELECT %s, UPDATE %s ON %s TO %s;", columns(c.columnsLocked()), columns(c.columnsWritten()), target, users[1]))
		}
	}
	for _, schema := range schemas {
		statements = append(statements, receiptsDDL(engine, schema), fmt.Sprintf("GRANT SELECT, INSERT ON %s.%s TO %s;", d.name(schema), receiptsTableName, users[1]))
	}
	return uniqueNames(statements)
}
