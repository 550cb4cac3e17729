package main

import (
	"fmt"
	"testing"
)

// addTitledDocs makes a search that shows only the title of a document which a proposal may replace.
func (w *workspace) addTitledDocs(rows, bytes int) {
	w.sql("CREATE TABLE docs (id integer PRIMARY KEY, tenant_id varchar(9), version integer, body " +
		w.pick("text", "longtext", "text") + ")")
	body := w.pick(`'{"title": "T", "rest": "' || repeat('00', %d) || '"}'`,
		`concat('{"title": "T", "rest": "', repeat('00', %d), '"}')`,
		`'{"title": "T", "rest": "' || hex(zeroblob(%d)) || '"}'`)
	for id := range rows {
		w.sql(fmt.Sprintf("INSERT INTO docs VALUES (%d, 'acme', 0, "+body+")", id, bytes/2))
	}
	w.add("app.rewrite", "docs", "id", "body")
	w.addSearch("app.titles", "docs", "id", "title=body.title")
}

func TestASearchKeepsNoHugeColumnForItsSighting(t *testing.T) {
	needMemoryFigures(t)
	onEngines(t, func(w *workspace) {
		const megabytes, rows = 4, memoryLimitMB/4 + 5
		w.addTitledDocs(rows, megabytes<<20)
		w.setTimeout(60_000)
		s := w.serve()
		peak := watchMemory(w, s.child.Process)
		equal(w, "rows", len(s.call("app.titles", object{"limit": rows}).get("rows").items), rows)
		wantLittleMemory(w, "the server", peak())
	}, "sqlite", "postgres")
}

func TestASearchsSightingOfALongValueIsTheValuesOwn(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addTitledDocs(2, 200)
		s := w.serve()
		s.call("app.titles", object{})
		w.sql("UPDATE docs SET body = replace(body, '00', '11') WHERE id = 1")
		s.call("app.rewrite", object{"id": "0", "value": "{}"})
		s.refuses(errRowChanged, "app.rewrite", object{"id": "1", "value": "{}"})
	})
}

func TestASearchsSightingIsFoundByALongKey(t *testing.T) {
	onEngines(t, func(w *workspace) {
		id := fmt.Sprintf("%0100d", 7)
		w.sql(`CREATE TABLE links (id varchar(100) PRIMARY KEY, tenant_id varchar(9), n integer, version integer);
			INSERT INTO links VALUES ('` + id + `', 'acme', 1, 0)`)
		w.add("app.count", "links", "id", "n")
		w.addSearch("app.links", "links", "id", "n")
		s := w.serve()
		s.call("app.links", object{})
		w.sql("UPDATE links SET n = 2")
		s.refuses(errRowChanged, "app.count", object{"id": id, "value": "3"})
	})
}
