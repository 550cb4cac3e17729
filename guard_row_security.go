package main

import "context"

// Under row security, a hidden row looks like a deleted one, so its absence says nothing about the change.
var errHiddenByPolicy = errDenied.because("row security hides the row from the writer, or the row is gone").
	advising("Give the writer SELECT and UPDATE policies for this row and apply again, or reject the proposal.")

// postgresUnderViews lists $1 and all that it reads through any depth of views, each with the role whose policies
// apply to it: the owner of the view that names it or, if that view is security_invoker, the session's user.
const postgresUnderViews = `
WITH RECURSIVE me AS (SELECT oid FROM pg_catalog.pg_roles WHERE rolname = current_user),
reached (relation, reader) AS (
	SELECT pg_catalog.to_regclass($1)::oid, me.oid FROM me
	UNION
	SELECT d.refobjid, CASE WHEN (SELECT option_value::boolean FROM pg_catalog.pg_options_to_table(v.reloptions)
		WHERE option_name = 'security_invoker') THEN me.oid ELSE v.relowner END
	FROM me, reached
	JOIN pg_catalog.pg_class v ON v.oid = reached.relation AND v.relkind = 'v'
	JOIN pg_catalog.pg_rewrite r ON r.ev_class = v.oid AND r.ev_type = '1'
	JOIN pg_catalog.pg_depend d ON d.classid = r.tableoid AND d.objid = r.oid AND d.refclassid = v.tableoid
)`

// postgresHidesRows also counts a view that asks who is reading, which is row security made by hand.
const postgresHidesRows = postgresUnderViews + `
SELECT 1 FROM reached
JOIN pg_catalog.pg_class t ON t.oid = reached.relation
JOIN pg_catalog.pg_roles reader ON reader.oid = reached.reader
WHERE t.relrowsecurity AND NOT reader.rolsuper AND NOT reader.rolbypassrls
		AND (t.relforcerowsecurity OR NOT pg_catalog.pg_has_role(reader.oid, t.relowner, 'USAGE'))
	OR t.relkind = 'v' AND pg_catalog.pg_get_viewdef(t.oid)
		~ '\m(CURRENT_USER|CURRENT_ROLE|SESSION_USER|USER|current_setting|pg_has_role)\M'
LIMIT 1`

// missingRowFault is errRowNotFound if this credential sees all of the table's rows, and otherwise hidden.
func (l *link) missingRowFault(ctx context.Context, t *table, hidden error) error {
	if t.rowSecurity {
		return hidden
	}
	if !t.isView || l.engine != enginePostgres {
		return errRowNotFound
	}
	found, err := l.query(ctx, postgresHidesRows, l.tableName(t))
	if err != nil {
		return err
	}
	if len(found.rows) > 0 {
		return hidden
	}
	return errRowNotFound
}
