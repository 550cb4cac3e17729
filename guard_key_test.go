package main

import (
	"fmt"
	"strings"
	"testing"
)

func TestAReadFindsEveryKeyAsASearchShowsIt(t *testing.T) {
	const servers, all = "postgres mysql mariadb", "postgres mysql mariadb sqlite"
	const uuid = "123E4567-E89B-12D3-A456-426614174000"
	cases := []struct{ engines, columnType, values string }{
		{all, "bigint", "-9223372036854775808|9007199254740993|0"},
		{all, "decimal(20,4)", "1.5|-0.0001|100"},
		{all, "boolean", "true|false"},
		{all, "real", "0.1|1e-7|1e22|16777216|1.2345678"},
		{all, "char(5)", "'a'|' b'|''|'007'|'1e3'"},
		{all, "varchar(9)", "'a '|'null'|'[1]'|'true'"},
		{all, "date", "'2026-02-28'"},
		{all, "time", "'09:30:00'|'24:00:00'"},
		{all, "timestamp", "'2026-01-01 10:00:00'"},
		{"postgres mariadb sqlite", "uuid", "'" + uuid + "'"},
		{"postgres", "timestamptz", "'2026-01-01 10:00:00.5+02'|'infinity'|'0044-03-15 12:00:00+00 BC'|'12026-01-01 00:00:00+00'"},
		{"postgres", "date", "'-infinity'|'0044-03-15 BC'|'12026-01-01'"},
		{"postgres", "numeric", "'NaN'|1.50|1e40"},
		{"postgres", "numeric(5,-2)", "1200"},
		{"postgres", "bytea", `'\x00ff'|''`},
		{"postgres", "oid", "4000000000"},
		{"postgres", "money", "12.5"},
		{"postgres", "inet", "'10.0.0.9'|'10.0.0.0/8'"},
		{"postgres", "interval", "'1 mon 2 days'"},
		{"postgres", "timetz", "'10:00:00+02'"},
		{"postgres", "bit(3)", "'101'"},
		{"postgres", "int[]", "'{1,2}'"},
		{"postgres", "jsonb", `'{"a": 1}'`},
		{"postgres", `"char"`, "'a'"},
		{"mysql mariadb", "year", "2026|0"},
		{"mysql mariadb", "bit(9)", "300"},
		{"mysql mariadb", "bit(1)", "1|0"},
		{"mysql mariadb", "tinyint(1)", "1|2"},
		{"mysql mariadb", "int(5) zerofill", "42"},
		{"mysql mariadb", "float", "0.1|1.2345678"},
		{"mysql mariadb", "float(7,2)", "19.99"},
		{"mysql mariadb", "bigint unsigned", "18446744073709551615"},
		{"mysql mariadb", "binary(4)", "x'00ff'"},
		{"mysql mariadb", "datetime(3)", "'2026-01-01 10:00:00.120'|'0000-00-00 00:00:00'"},
		{"mysql mariadb", "date", "'0000-00-00'|'2026-00-00'"},
		{"mysql mariadb", "time(2)", "'-100:00:00.50'"},
		{"mysql mariadb", "enum('2', '1', '😀')", "'1'|'😀'"},
		{"mysql mariadb", "set('b', 'a')", "'a,b'|''"},
		{"mysql mariadb", "varchar(9) CHARACTER SET latin1", "'é€'"},
		{"mysql mariadb", "varchar(3) CHARACTER SET utf8mb4", "x'61eda080'"},
		{"mariadb", "inet6", "'0::1'"},
		{"sqlite", "varchar(3)", `CAST(x'6181' AS text)|x'62'|x''|'\x6182'|'b'`},
		{"sqlite", "", "7|'8'|1.5|2.0|x'00ff'|'007'|1e22|1e-7|9007199254740993"},
		{"sqlite", "DATETIME", "'2026-01-01T10:00:00.120+02:00'|'2026-01-02 10:00:00.000 +00:00'|'2026-01-03 10:00'|" +
			"'2026-01-04'|1767225600|2461045.25|'soon'|'2026-01-05 10:00:00.123456789'"},
		{"sqlite", "DATE", "'2026-03-01 00:00:00'|'01/02/2026'|1767225600"},
		{"sqlite", "BOOLEAN", "'t'|'f'|2"},
		{"sqlite", "int", "'abc'|1.5|x'00ff'"},
		{"sqlite", "real", "'abc'"},
		{"sqlite", "uuid", "x'123e4567e89b12d3a456426614174000'"},
		{"sqlite", "blob", "'text'|5|x''"},
	}
	onEngines(t, func(w *workspace) {
		tables := map[string]string{}
		for i, c := range cases {
			if !strings.Contains(c.engines, strings.Replace(w.engine, "pgbouncer", "postgres", 1)) {
				continue
			}
			name := fmt.Sprint("keyed", i)
			tables[name] = c.columnType
			w.sql(w.pick("", "SET sql_mode = '';", "") +
				fmt.Sprintf("CREATE TABLE %s (id %s PRIMARY KEY, tenant_id varchar(9)); INSERT INTO %[1]s VALUES (%[3]s, 'acme')",
					name, c.columnType, strings.ReplaceAll(c.values, "|", ", 'acme'), (")))
			w.addSearch("app.find_"+name, name, "id")
			w.add("app."+name, name, "id", "")
		}
		s := w.serve()
		for name, columnType := range tables {
			for _, row := range s.call("app.find_"+name, nil).get("rows").items {
				key := row.get("id")
				if strings.Contains(key.text, "e+") { // a number of 2^53 or more is taken only as text
					key.kind = jsonString
				}
				read := s.try("app."+name, object{"id": key})
				if read.member("data") == nil || read.get("data").get("id").text != key.text {
					w.Errorf("a search shows the %s %s, and its read gives %s", columnType, text(row), text(read))
				}
			}
		}
	}, "sqlite", "postgres", "mysql", "mariadb")
}

// Text in a column of numbers is a value of its own, and SQLite must not be left to make a number of it.
func TestATenantThatIsNoNumberFindsNoNumberedTenant(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(`CREATE TABLE numbered (id integer PRIMARY KEY, tenant_id integer);
			INSERT INTO numbered VALUES (1, 0), (2, 1), (3, 'acme')`)
		w.addSearch("app.numbered", "numbered", "id")
		for tenant, want := range map[string]string{"acme": "1 3", "1": "1 2", "other": "0 null", "01": "0 null",
			"1abc": "0 null", "+1": "0 null", "1.": "0 null", "true": "0 null", "0x1": "0 null", "1e-400": "0 null"} {
			w.serve("SYNAPSOR_TENANT_ID="+tenant).measures("numbered", "count max(id)", want)
		}
	}, fileLedger)
}
