package main

import (
	"fmt"
	"strconv"
	"testing"
	"time"
)

func TestVersionThatHoldsUnixTimeMovesToNow(t *testing.T) {
	onEngines(t, func(w *workspace) {
		const day = 86400.0
		single := w.pick("real", "float", "REAL")
		clocks := []struct {
			name, columnType, old, other string
			perSecond, at1970            float64
		}{
			{"updated_at", "integer", "1600000000", "NULL", 1, 0},
			{"updated_at", "bigint", "1600000000000", "NULL", 1e3, 0},
			{"version", "bigint", "1600000000000000", "NULL", 1e6, 0},
			{"mtime", "bigint", "1600000000000000000", "NULL", 1e9, 0},
			{"updated_at", "bigint", "0", "1600000000000", 1e3, 0},
			{"updated_at", "bigint", "NULL", "1600000000", 1, 0},
			{"updated_at", "double precision", "1600000000.25", "NULL", 1, 0},
			{"updated_at", single, "1600000000", "NULL", 1, 0},
			{"updated_at", "decimal(14,4)", "1600000000.25", "NULL", 1, 0},
			{"updated_at", "varchar(20)", "'1600000000'", "NULL", 1, 0},
			{"modified", "double precision", "2459000.25", "NULL", 1 / day, julianDayOf1970},
		}
		counters := []struct{ name, columnType, old, next string }{
			{"lock_version", "integer", "1600000000", "1600000001"},
			{"update_seq", "integer", "0", "1"},
			{"modified", "integer", "3", "4"},
			{"update_count", "integer", "7", "8"},
			{"version", "integer", "2459000", "2459001"},
			{"version", "double precision", "7", "8"},
			{"updated_at", "bigint", "4000000000", "4000000001"},
			{"updated_at", "smallint", "7", "8"},
		}
		tables := 0
		advance := func(name, columnType, old, other string) string {
			tables++
			table := fmt.Sprint("t", tables)
			w.sql(fmt.Sprintf("CREATE TABLE %s (id integer, tenant_id varchar(9), n integer, %s %s); "+
				"INSERT INTO %[1]s VALUES (1, 'acme', 0, %[4]s), (2, 'acme', 0, %[5]s)", table, name, columnType, old, other))
			w.add("set."+table, table, "n", "n")["conflict_guard"] = object{"column": name}
			w.applies(w.approved("set."+table, 1, "1"), statusApplied)
			if columnType == single { // which a server prints with six digits
				name += w.pick("::float8", " * 1e0", "")
			}
			return w.rows("SELECT " + name + " FROM " + table + " WHERE id = 1")
		}
		for _, c := range clocks {
			stored := valueOf(strconv.ParseFloat(advance(c.name, c.columnType, c.old, c.other), 64))
			age := float64(time.Now().Unix()) - (stored-c.at1970)/c.perSecond
			equal(w, fmt.Sprint(c, " is now, being ", stored), age > -130 && age < 130, true)
		}
		for _, c := range counters {
			equal(w, fmt.Sprint(c), advance(c.name, c.columnType, c.old, "NULL"), c.next)
		}
	}, fileLedger, "postgres", "mysql", "mariadb")
}

func TestVersionStaysWithinItsColumn(t *testing.T) {
	c, after2038 := &column{name: "updated_at", engine: enginePostgres}, time.Unix(1<<31+5, 0)
	c.setIntegerRange(32)
	equal[any](t, "when now is out of range", c.nextVersion(int64(1600000000), after2038), int64(1600000001))
	equal[any](t, "at the end of the range", c.nextVersion(int64(1<<31-1), after2038), nil)
}
