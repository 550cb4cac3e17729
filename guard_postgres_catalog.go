package main

import (
	"context"
	"strconv"
	"strings"
)

// postgresSelection avoids the two conversions that lose something: the server
// prints floats as extra_float_digits says, and the driver has no 24:00.
func postgresSelection(c *column, quoted string) string {
	switch {
	case c.money && c.kind == kindOther:
		return quoted + "::numeric[]"
	case c.money:
		return quoted + "::numeric"
	case c.kind == kindFloat && c.wide:
		return "pg_catalog.float8send(" + quoted + ")"
	case c.kind == kindFloat:
		return "pg_catalog.float4send(" + quoted + ")"
	case c.kind == kindTime || strings.HasPrefix(c.typeName, "time") && c.kind == kindOther:
		return quoted + "::text"
	}
	return quoted
}

// postgresColumns follows a domain down to its base type.
const postgresColumns = `
WITH RECURSIVE typed AS (
	SELECT a.attrelid, a.attnum, a.atttypid AS oid, a.atttypmod AS modifier, a.attnotnull AS required
	FROM pg_catalog.pg_attribute a JOIN pg_catalog.pg_class r ON r.oid = a.attrelid JOIN pg_catalog.pg_namespace n ON n.oid = r.relnamespace
	WHERE {tables} AND r.relkind IN ('r', 'p', 'v', 'm', 'f') AND a.attnum > 0 AND NOT a.attisdropped
	UNION ALL
	SELECT typed.attrelid, typed.attnum, t.typbasetype, t.typtypmod, typed.required OR t.typnotnull
	FROM typed JOIN pg_catalog.pg_type t ON t.oid = typed.oid AND t.typtype = 'd'
)
SELECT n.nspname, r.relname, r.relkind, pg_catalog.row_security_active(r.oid), a.attname, t.typname, typed.modifier, typed.required,
	a.attgenerated <> '' OR a.attidentity = 'a', a.atttypid <> t.oid,
	pg_catalog.format_type(t.oid, typed.modifier), pg_catalog.format_type(a.atttypid, a.atttypmod), pg_catalog.format_type(t.oid, -1),
	(SELECT NOT c.collisdeterministic FROM pg_catalog.pg_collation c WHERE c.oid = a.attcollation),
	(SELECT pg_catalog.json_agg(e.enumlabel ORDER BY e.enumsortorder) FROM pg_catalog.pg_enum e WHERE e.enumtypid = t.oid),
	` + moneyPlaces + `, t.typcategory, t.typnamespace = 'pg_catalog'::pg_catalog.regnamespace, t.oid
FROM typed
JOIN pg_catalog.pg_type t ON t.oid = typed.oid AND t.typtype <> 'd'
JOIN pg_catalog.pg_attribute a ON a.attrelid = typed.attrelid AND a.attnum = typed.attnum
JOIN pg_catalog.pg_class r ON r.oid = a.attrelid
JOIN pg_catalog.pg_namespace n ON n.oid = r.relnamespace
ORDER BY n.nspname, r.relname, a.attnum`

const postgresIndexes = `
SELECT n.nspname, r.relname, i.indexrelid::pg_catalog.regclass::text,
	(SELECT a.attname FROM pg_catalog.pg_attribute a WHERE a.attrelid = r.oid AND a.attnum = i.indkey[place]),
	i.indisunique AND i.indisvalid AND i.indpred IS NULL, i.indisprimary, NOT i.indisvalid OR i.indpred IS NOT NULL
FROM pg_catalog.pg_index i JOIN pg_catalog.pg_class r ON r.oid = i.indrelid JOIN pg_catalog.pg_namespace n ON n.oid = r.relnamespace,
	pg_catalog.generate_series(0, i.indnkeyatts - 1) place
WHERE {tables} ORDER BY i.indexrelid, place`

// queryPostgresTables fills in {tables}, a condition on pg_class r and pg_namespace n.
func queryPostgresTables(ctx context.Context, l *link, query, schema, name string) ([][]string, error) {
	condition, argument := "r.oid = pg_catalog.to_regclass($1)", strings.TrimPrefix(l.name(schema)+"."+l.name(name), `"".`)
	if name == "" {
		condition, argument = "(n.nspname = $1::text OR $1 = '' AND n.nspname !~ '^(pg_|information_schema$)') AND NOT r.relispartition "+
			"AND pg_catalog.has_schema_privilege(n.oid, 'USAGE') AND pg_catalog.has_any_column_privilege(r.oid, 'SELECT')", schema
	}
	return l.queryTexts(ctx, strings.ReplaceAll(query, "{tables}", condition), argument)
}

func readPostgresCatalog(ctx context.Context, l *link, schema, name string) (*catalog, error) {
	found := new(catalog)
	rows, err := queryPostgresTables(ctx, l, postgresColumns, schema, name)
	if len(rows) == 0 {
		return found, err
	}
	for _, row := range rows {
		t, kind := found.table(row[0], row[1]), row[2]
		// A foreign table commits apart from the receipt.
		t.isView, t.canRollBack, t.rowSecurity = kind == "v" || kind == "m", kind != "f" && kind != "m", isTrue(row[3])
		c := &column{name: row[4], engine: enginePostgres, typeName: row[10], nullable: !isTrue(row[7]),
			generated: isTrue(row[8]), loose: isTrue(row[13]), precision: -1, scale: -1}
		modifier, _ := strconv.Atoi(row[6])
		if c.setPostgresType(row[5], modifier); row[14] != "" && decodeJSON(row[14], &c.labels) == nil {
			c.kind = kindEnum
		}
		switch c.typeName {
		case "money":
			c.setMoney(valueOf(strconv.Atoi(row[15])))
		case "money[]":
			c.money = true
		}
		if isDomain := isTrue(row[9]); isDomain || c.kind == kindOther {
			c.probe = postgresProbe(c, row[11], row[12])
		}
		c.compound = strings.Contains("ACRG", row[16]) // arrays, composites, ranges and geometry
		if c.compound && !c.money && name != "" && !isTrue(row[17]) {
			c.opaque, err = holdsMoney(ctx, l, row[18])
			if err != nil {
				return nil, err
			}
		}
		t.columns = append(t.columns, c)
	}
	rows, err = queryPostgresTables(ctx, l, postgresIndexes, schema, name)
	found.addIndexes(rows)
	return found, err
}

func postgresProbe(c *column, declaredType, unlimitedType string) string {
	given := strings.Replace(c.placeholder(), "?", "$1::text", 1)
	as := func(typeName string) string { return postgresSelection(c, "CAST("+given+" AS "+typeName+")") }
	return "SELECT " + as(declaredType) + ", " + as(unlimitedType)
}

// holdsMoney looks inside a type of the user's own, where no cast can keep the locale from reading an amount.
func holdsMoney(ctx context.Context, l *link, typeID string) (bool, error) {
	found, err := l.query(ctx, `WITH RECURSIVE parts(oid) AS (
		SELECT $1::pg_catalog.oid
		UNION
		SELECT part.oid FROM parts JOIN pg_catalog.pg_type t ON t.oid = parts.oid, LATERAL (
			SELECT t.typelem UNION ALL SELECT t.typbasetype
			UNION ALL SELECT atttypid FROM pg_catalog.pg_attribute WHERE attrelid = t.typrelid
			UNION ALL SELECT rngsubtype FROM pg_catalog.pg_range WHERE rngtypid = t.oid) part(oid)
	) SELECT 1 FROM parts WHERE oid = 'pg_catalog.money'::pg_catalog.regtype`, typeID)
	return len(found.rows) > 0, err
}

func (c *column) setPostgresType(name string, modifier int) {
	const header = 4 // the catalog adds it to lengths
	switch name {
	case "int2", "int4", "int8":
		c.setIntegerRange(8 * uint(name[3]-'0'))
	case "numeric":
		if c.kind = kindDecimal; modifier >= header {
			c.precision, c.scale = (modifier-header)>>16, (modifier-header)&0xffff
		}
		if c.scale > c.precision { // rounds to tens, or holds only tiny values; the server knows how
			c.kind = kindOther
		}
	case "float4", "float8":
		c.kind, c.wide = kindFloat, name == "float8"
	case "bool":
		c.kind = kindBool
	case "text", "varchar", "bpchar", "citext":
		c.kind, c.maxChars, c.padded, c.loose = kindText, max(modifier-header, 0), name == "bpchar", c.loose || name == "citext"
	case "char", "name":
		c.kind, c.maxBytes = kindText, map[string]int{"char": 1, "name": 63}[name]
	case "timestamp", "timestamptz", "time":
		if c.kind, c.zoned, c.scale = kindTimestamp, name == "timestamptz", modifier; modifier < 0 {
			c.scale = 6
		}
		if name == "time" {
			c.kind = kindTime
		}
	case "date":
		c.kind = kindDate
	case "uuid":
		c.kind = kindUUID
	case "bytea":
		c.kind = kindBinary
	}
}
