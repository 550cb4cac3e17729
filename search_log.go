package main

import (
	"cmp"
	"strconv"
)

func logPurpose() string { return "log" }

// history gives one page of a checkpoint's ancestry, newest first.
func (at checkpointScope) history(id string, limit int) (jsonValue, error) {
	rows, err := at.lineage(id, limit-1)
	if len(rows) == 0 {
		return jsonValue{}, cmp.Or(err, error(errCheckpoint.saying("the rest of that history has been collected")))
	}
	var entries []jsonValue
	for _, c := range rows {
		entry, delta := checkpointHeading(&c, "id"), valueOf(parseStored(c.delta))
		if c.kind == kindObject {
			delta = jsonRecord(delta.named("delta"))
		}
		entries = append(entries, jsonRecord(append(entry.items, delta.items...)...))
	}
	entries, _ = fillPage(entries)
	var next []string
	if parent := rows[len(entries)-1].parent; parent != "" {
		next = []string{parent, strconv.Itoa(limit)}
	}
	return at.withToken(jsonRecord(jsonList(entries...).named("entries")), logPurpose, next)
}

func (b *searchService) continueHistory(by *caller, token string) (jsonValue, error) {
	for _, context := range b.cfg.statefulContexts() {
		if at, unbound := b.scopeIn(by, context); unbound == nil {
			if fields, err := at.openToken(logPurpose(), token); err == nil {
				return at.history(fields[0], valueOf(strconv.Atoi(fields[1])))
			} else if !isAny(err, errPageToken) {
				return jsonValue{}, err
			}
		}
	}
	return jsonValue{}, errPageToken
}

func checkpointHeading(c *checkpoint, idKey string) jsonValue {
	parent := jsonValue{scalar: textOrNull(c.parent), name: "parent_id"}
	return jsonRecord(textMember(idKey, c.id), parent, textMember("created_at", c.createdAt))
}
