package main

import (
	"context"
	"fmt"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// typeCase lists, for one column type, values as "given" or "given => shown", and values that must be refused.
type typeCase struct {
	columnType       string
	accepts, refuses []string
}

func list(values ...string) []string { return values }

var commonTypes = []typeCase{
	{"integer", list(`-2147483648`, `"250" => 250`, `1e3 => 1000`, `2.0 => 2`), list(`1.5`, `"12x"`, `"007"`, `1e30`)},
	{"double precision", list(`0.1`, `0.30000000000000004`, `-1.5e-300`, `1e21 => 1e+21`), list(`0.1000000000000000000001`, `1e400`, `"abc"`)},
	{"boolean", list(`"true" => true`, `0 => false`), list(`"yes"`)},
	{"date", list(`"2027-01-15"`, `"0001-01-01"`), list(`"tomorrow"`, `"2027-02-30"`, `"2027-01-15T10:00:00Z"`)},
	{"text", list(`"é😀 \\ \" '\n "`, `""`, `42 => "42"`, `"\\x00ff"`), nil},
}

var serverTypes = []typeCase{
	{"smallint", list(`32767`), list(`32768`)},
	{"bigint", list(`"9223372036854775807"`, `1 => "1"`), list(`"9223372036854775808"`)},
	{"decimal(30,2)", list(`1.5 => "1.50"`, `"1234567890123456789012345678.99"`, `"-0.10"`, `"-0" => "0.00"`), list(`1.005`, `1e28`)},
	{"varchar(3)", list(`"😀😀😀"`, `"a  "`), list(`"abcd"`, `"abc "`)},
	{"char(3)", list(`"a"`), list(`"a "`)},
	{"time(3)", list(`"09:30:00.120" => "09:30:00.12"`, `"24:00:00"`), list(`"09:30:00.1234"`, `"noon"`)},
}

var engineTypes = map[string][]typeCase{
	"postgres": {
		{"real", list(`0.1`, `1.2345678`, `"NaN"`, `"-Infinity"`), list(`0.123456789`)},
		{"numeric", list(`"1.500"`, `"NaN"`, `1e3 => "1000"`), nil},
		{"numeric(4,-2)", list(`1200 => "1200"`), list(`1234`)},
		{"timestamptz", list(`"2027-01-15T10:00:00.000001+02:00" => "2027-01-15T08:00:00.000001Z"`, `"infinity"`), list(`"2027-01-15T10:00:00"`, `"2027-01-15T10:00:00.0000001Z"`, `"now"`)},
		{"timestamp(0)", list(`"2027-03-14 02:30:00" => "2027-03-14T02:30:00"`), list(`"2027-01-15T10:00:00+02:00"`, `"2027-01-15T10:00:00.5"`)},
		{"timetz", list(`"09:30:00+02"`), list(`"x"`, `"09:30:00.1234567+02"`, `"now"`)},
		{"uuid", list(`"A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11" => "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"`), list(`"a0ee"`)},
		{"bytea", list(`"\\x00FF" => "\\x00ff"`, `"\\x"`), list(`"abc"`)},
		{"jsonb", list(`"{\"b\":1,\"a\":9007199254740993}" => "{\"a\": 9007199254740993, \"b\": 1}"`), list(`"{"`)},
		{"json", list(`"{\"b\":1,  \"a\":2}"`), list(`"nope"`)},
		{"varchar(2)[]", list(`"{a,NULL,bc}"`), list(`"{abc}"`)},
		{"interval", list(`"1 month 2 days" => "1 mon 2 days"`, `"1.5 hours" => "01:30:00"`), list(`"soon"`, `"0.1234567 seconds"`, `"1.01 years"`)},
		{"money", list(`1234.5 => "1234.50"`), list(`1.005`)},
		{"money[]", list(`"{1234.5,NULL}" => "{1234.50,NULL}"`), list(`"{1.005}"`)},
		{"real[]", list(`"{0.50, 1e3}" => "{0.5,1000}"`), list(`"{0.123456789}"`)},
		{"timestamp[]", list(`"{2027-01-15T10:00:00}" => "{\"2027-01-15 10:00:00\"}"`), list(`"{tomorrow}"`, `"{2027-01-15T10:00:00+02:00}"`)},
		{"tstzrange", list(`"[2027-01-15T10:00:00+02:00,)" => "[\"2027-01-15 08:00:00+00\",)"`), list(`"[2027-01-15T10:00:00.1234567Z,)"`)},
		{"daterange", list(`"[2027-01-15,2027-01-16]" => "[2027-01-15,2027-01-17)"`), list(`"[today,)"`)},
		{"point", list(`"1.5,2" => "(1.5,2)"`), list(`"(0.12345678901234567891,2)"`)},
		{"sized", list(`"(a,1.5)" => "(a,1.50)"`), list(`"(a,1.005)"`)},
		{`"char"`, list(`"a"`), list(`"abc"`)},
		{"tsvector", list(`"a" => "'a'"`), list(`"a:"`)},
		{"inet", list(`"127.0.0.1"`), list(`"x"`)},
		{"mood", list(`"it's ok"`), list(`"OK"`)},
		{"price", list(`3 => "3.00"`), list(`-1`, `1.005`)},
		{"varchar", list(`"x"`), list(`"a\u0000b"`)},
	},
	"mysql": {
		{"bigint unsigned", list(`"18446744073709551615"`), list(`-1`)},
		{"int unsigned", list(`4294967295`), list(`4294967296`)},
		{"tinyint(1)", list(`2`, `1 => true`), list(`128`)},
		{"bit(1)", list(`"true" => true`), list(`2`)},
		{"bit(12)", list(`4095`), list(`4096`)},
		{"float", list(`1.2345678`, `0.1`), list(`0.123456789`, `"NaN"`)},
		{"year", list(`2027`), list(`27`)},
		{"timestamp(3) NULL", list(`"2027-01-15T10:00:00.5+02:00" => "2027-01-15T08:00:00.5Z"`), list(`"2027-01-15T10:00:00"`, `"2099-01-01T00:00:00Z"`)},
		{"datetime", list(`"2027-01-15T23:59:59"`), list(`"2027-01-15T23:59:59.6"`, `"2027-01-15T10:00:00Z"`)},
		{`enum('2','it''s','a\\b')`, list(`2 => "2"`, `"it's"`, `"a\\b"`), list(`1`, `"IT'S"`)},
		{"set('a','b')", list(`"b,a" => "a,b"`, `""`), list(`"c"`)},
		{"binary(16)", list(`"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11" => "\\xa0eebc999c0b4ef8bb6d6bb9bd380a11"`), list(`"\\x00"`)},
		{"blob", list(`"\\x00ff"`, `"\\x"`), list(`"abc"`)},
		{"varchar(9) CHARACTER SET latin1", list(`"é"`), list(`"😀"`)},
		{"varchar(9) CHARACTER SET utf8mb3", list(`"é"`), list(`"😀"`)},
		{"tinytext", list(`"x"`), list(`"` + strings.Repeat("é", 128) + `"`)},
		{"json", list(`"{\"a\": 1}"`), list(`"{"`)},
		{"decimal(6,2) zerofill", list(`1.5 => "1.50"`), list(`-1`)},
		{"enum('ok','👍')", list(`"👍"`), list(`"no"`)},
		{"time(1)", list(`"-838:59:59"`), list(`"-00:00:00"`, `"838:59:59.5"`)},
	},
	"sqlite": {
		{"BIGINT", list(`5`, `"9007199254740993"`), list(`"9223372036854775808"`)},
		{"DECIMAL(12,2)", list(`"1.50" => 1.5`, `3`), list(`"12345678901234567890.12"`, `"007"`)},
		{"DATETIME", list(`"2027-01-15 10:00:00" => "2027-01-15T10:00:00"`, `"2027-01-15T10:00:00.5+02:00" => "2027-01-15T08:00:00.5"`), list(`"junk"`)},
		{"BLOB", list(`"\\x00ff"`, `"\\x"`), list(`"abc"`)},
		{"UUID", list(`"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"`), nil},
		{"", list(`"007"`, `"1"`), nil},
	},
}

// Every accepted value is shown to the reviewer, stored and read back as one and
// the same, and then works as a guard and as a key.
func TestValuesAreExact(t *testing.T) {
	onEngines(t, func(w *workspace) {
		cases := slices.Concat(commonTypes, engineTypes[w.family()])
		if w.server != nil {
			cases = append(cases, serverTypes...)
		}
		if w.family() == "postgres" {
			w.sql("CREATE TYPE mood AS ENUM ('ok', 'it''s ok'); CREATE DOMAIN price AS numeric(6,2) CHECK (VALUE > 0)")
			w.sql("CREATE TYPE sized AS (name text, size numeric(6,2))")
		}
		var columns []string
		for i, c := range cases {
			name := fmt.Sprint("c", i)
			columns = append(columns, name+" "+c.columnType)
			w.add("set."+name, "typed", name, name)
			w.add("get."+name, "typed", name, "")
			w.add("key."+name, "typed", "id", "")["target"].(object)["primary_key"] = name
		}
		w.sql("CREATE TABLE typed (id integer PRIMARY KEY, tenant_id varchar(9), version integer, " + joinNames(columns) + "); INSERT INTO typed (id, tenant_id, version) VALUES (1, 'acme', 0)")
		w.env["TZ"] = "America/New_York"
		s := w.serve("TZ=Asia/Tokyo")
		for i, c := range cases {
			name := fmt.Sprint("c", i)
			for _, value := range c.refuses {
				s.refuses(errValueMisfit, "set."+name, object{"id": 1, "value": mustParse(w, value)})
			}
			for _, pair := range c.accepts {
				given, shown, respelt := strings.Cut(pair, " => ")
				if !respelt {
					shown = given
				}
				made := s.call("set."+name, object{"id": 1, "value": mustParse(w, given)})
				equal(w, c.columnType+" proposed", text(made.get("diff").get(name).get("proposed")), shown)
				w.applies(w.approve(made.get("proposal_id").text), statusApplied)
				equal(w, c.columnType+" read", text(s.call("get."+name, object{"id": 1}).get("data").get(name)), shown)
				if c.columnType != "json" && c.columnType != "point" && c.columnType != "sized" {
					s.call("key."+name, object{"id": mustParse(w, shown).text})
				}
			}
		}
	})
}

func TestOddStoredValuesAreShownAndGuarded(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(w.pick(`CREATE TABLE odd (id integer, tenant_id text, n integer, a date, b timestamptz, c float8, d numeric);
			INSERT INTO odd VALUES (1, 'acme', 0, '0044-03-15 BC', '12000-01-01 00:00:00+00', 'Infinity', 'NaN')`,
			`CREATE TABLE odd (id integer, tenant_id text, n integer, a date, b datetime, c int(5) zerofill, d bigint(25) zerofill);
			INSERT INTO odd VALUES (1, 'acme', 0, '2024-00-00', '0000-00-00', 7, 18446744073709551615)`,
			`CREATE TABLE odd (id integer, tenant_id text, n integer, a DATE, b BOOLEAN, c INT, d TEXT);
			INSERT INTO odd VALUES (1, 'acme', 0, 'junk', -1, 'abc', CAST(x'ff41' AS TEXT))`))
		w.add("app.odd", "odd", "a b c d", "")
		w.add("app.weak", "odd", "a b c d", "n")["conflict_guard"] = object{"weak_guard_ack": true}
		equal(w, "row", text(w.serve().call("app.odd", object{"id": 1}).get("data")), w.pick(
			`{"a":"0044-03-15 BC","b":"12000-01-01T00:00:00Z","c":"Infinity","d":"NaN"}`,
			`{"a":"2024-00-00","b":"0000-00-00 00:00:00","c":7,"d":"18446744073709551615"}`,
			`{"a":"junk","b":-1,"c":"abc","d":"\\xff41"}`))
		w.applies(w.approved("app.weak", 1, 5), statusApplied)
	})
}

func TestNullMeansAbsent(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql("UPDATE invoices SET note = 'keep'")
		optional := object{"type": "string", "required": false}
		w.fee["args"] = object{"id": optional, "value": optional, "why": optional}
		w.fee["patch"], w.fee["allowed_columns"] = object{"fee": object{"from_arg": "value"}, "note": object{"from_arg": "why"}}, list("fee", "note")
		w.add("app.clear", "invoices", "id", "note")["patch"] = object{"note": object{"fixed": nil}}
		w.add("app.break", "invoices", "id", "status")["patch"] = object{"status": object{"fixed": nil}}
		s := w.serve()
		s.refuses(errArgRequired, "app.fee", object{"id": nil, "value": 1})
		s.refuses(errPatchEmpty, "app.fee", object{"id": "A", "why": nil})
		s.refuses(errValueMisfit, "app.break", object{"id": "A", "value": ""})
		w.applies(w.approve(s.call("app.fee", object{"id": "A", "value": 1, "why": nil}).get("proposal_id").text), statusApplied)
		w.applies(w.approved("app.clear", "B", ""), statusApplied)
		w.wantRows("SELECT fee, note FROM invoices ORDER BY id", "1 keep; 42 NULL; 99 keep")
	})
}

// Random values go through fit, bind, the real column and decode, and must come back as fit said.
func TestFitPredictsWhatIsStored(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql("CREATE TABLE sample (id integer, a bigint, b decimal(20,5), c double precision, d " + w.pick("real", "float", "REAL") + ", e varchar(6), f " +
			w.pick("timestamptz(4)", "datetime(4)", "DATETIME") + "); INSERT INTO sample (id) VALUES (1)")
		ctx, random, names := context.Background(), rand.New(rand.NewPCG(1, 2)), list("a", "b", "c", "d", "e", "f")
		at, _ := parseAddress(w.env["WRITE_URL"], "")
		l, err := openWriteLink(ctx, at, defaultTimeout)
		equal(w, "open", err, nil)
		defer l.close()
		plan, err := l.planRow(ctx, w.schema, "sample", list("id"), names)
		equal(w, "plan", err, nil)
		scope, stored := []scalar{numberScalar("1")}, map[string]int{}
		for range 1500 {
			name := names[random.IntN(len(names))]
			given := fmt.Sprintf("%de%d", random.Int64()>>random.IntN(63)*int64(1-2*random.IntN(2)), random.IntN(12)-8)
			if name == "e" {
				for given = ""; random.IntN(6) > 0; {
					given += string([]rune("aÉ😀 '\\%\n")[random.IntN(8)])
				}
			} else if name == "f" {
				given = fmt.Sprintf("%04d-%02d-%02dT23:59:59.%d%s", 1000+random.IntN(8999), 1+random.IntN(12), 1+random.IntN(31), random.IntN(20000), list("", "Z", "-09:30")[random.IntN(3)])
			}
			c := plan.column(name)
			fitted, flaw := c.fit(stringScalar(given))
			if flaw != "" {
				continue
			}
			if exact, ok := new(big.Rat).SetString(given); ok && name < "e" {
				kept, _ := new(big.Rat).SetString(fitted.text)
				equal(w, given+" keeps its value", kept.Cmp(exact), 0)
			}
			update := eachTaking("UPDATE sample SET "+name+" = ?", c.bind(fitted))
			_, err := l.exec(ctx, l.number(update.text), update.args...)
			equal(w, given, err, nil)
			read := plan.selectRow(scope)
			result, err := l.query(ctx, l.number(read.text), read.args...)
			equal(w, given, err, nil)
			equal(w, c.typeName+" given "+given, plan.decode(result.rows[0])[plan.place[name]], fitted)
			stored[name]++
		}
		for _, name := range names {
			equal(w, name+" got enough values", stored[name] > 10, true)
		}
	})
}

func TestServerSurvivesSchemaChanges(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addCounters(2)
		w.add("app.get", "counters", "id n", "")
		s := w.serve()
		read := func(id any) string { return text(s.call("app.get", object{"id": id}).get("data")) }
		equal(w, "at first", read(1), `{"id":1,"n":1}`)
		s.call("app.count", object{"id": 1, "value": 2})
		if w.server != nil {
			w.sql(w.pick("ALTER TABLE counters ALTER n TYPE bigint", "ALTER TABLE counters MODIFY n bigint", ""))
			equal(w, "with a wider value", read(1), `{"id":1,"n":"1"}`)
			s.call("app.count", object{"id": 1, "value": 5000000000})
			w.sql(w.pick("ALTER TABLE counters ALTER id TYPE bigint", "ALTER TABLE counters MODIFY id bigint", "") + "; UPDATE counters SET id = 5000000000 WHERE id = 0")
			equal(w, "with a wider key", read(5000000000), `{"id":"5000000000","n":"0"}`)
		}
		w.sql("ALTER TABLE counters RENAME COLUMN n TO m")
		lacks(w, text(s.refuses(errSchema, "app.get", object{"id": 1})), "counters")
		w.sql("ALTER TABLE counters RENAME COLUMN m TO n")
		read(1)
		s.close()
		contains(w, s.stderr.String(), "no column n in")
	})
}

func TestSQLiteTimesKeepTheirStorageClass(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql("CREATE TABLE prisma (id integer, tenant_id text, due DATETIME, version DATETIME); INSERT INTO prisma VALUES (1, 'acme', NULL, 1790000000000)")
		w.add("app.due", "prisma", "due", "due")
		w.serve().refuses(errValueMisfit, "app.due", object{"id": 1, "value": "1700000000"})
		w.applies(w.approved("app.due", 1, "2023-11-14T22:13:20Z"), statusApplied)
		w.wantRows("SELECT typeof(due), +due, typeof(version), version > 1790000000000 FROM prisma", "integer 1700000000000 integer 1")
	}, "sqlite")
}

func TestNumbersInJSONAndFlagsAreNotMisread(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql("CREATE TABLE odd (id integer, tenant_id text, version integer, stars tinyint(1), body json); INSERT INTO odd VALUES (1, 'acme', 0, 3, NULL)")
		w.add("app.stars", "odd", "stars", "stars")["numeric_bounds"] = object{"stars": object{"minimum": 1, "maximum": 5}}
		w.add("app.body", "odd", "body", "body")
		s := w.serve()
		s.refuses(errValueMisfit, "app.body", object{"id": 1, "value": "[12345678901234567890.123456789]"})
		s.refuses(errPatchBelow, "app.stars", object{"id": 1, "value": 0})
		w.applies(w.approved("app.stars", 1, 1), statusApplied)
	}, "mysql")
}

func TestErrorInAViewIsNotAMissingRow(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql("CREATE VIEW ratios AS SELECT id, tenant_id, 1 / (fee - 55) AS ratio FROM invoices")
		w.add("app.ratio", "ratios", "ratio", "")
		w.serve().refuses(errDatabase, "app.ratio", object{"id": "A"})
	}, "postgres")
}
