package main

import (
	"cmp"
	"slices"
	"time"
)

// prepare checks the SQL and the values. A value that is given beats the default.
func (s *snippet) prepare(d *dialect, given cells) (tokens []sqlToken, bound map[string]savedParameter, err error) {
	if s.compute == nil {
		if tokens, err = d.checkSaved(s.sql); err != nil {
			return nil, nil, asFault(err).because("%s: %s", s.path, asFault(err).detail)
		}
	}
	for _, token := range tokens {
		if _, declared := s.Params[token.text[1:]]; token.kind == tokenParameter && !declared {
			return nil, nil, errSnippetInvalid.because("%s uses %s, which its params do not declare", s.path, token.text)
		}
	}
	bound = map[string]savedParameter{}
	for _, name := range uniqueNames(sortedKeys(given), sortedKeys(s.Params)) {
		p, declared := s.Params[name]
		value, flaw := cmp.Or(given[name], p.Default), ""
		if !declared {
			return nil, nil, errUsage.saying("%s has no parameter %s; it takes %s", s.key, quoteName(name), cmp.Or(joinNames(sortedKeys(s.Params)), "none"))
		} else if value.isNull() && p.isRequired() {
			return nil, nil, errSnippetParam.saying("%s needs --param %s=VALUE", s.key, name).concerning(faultSubject{Snippet: s.key, Param: name})
		} else if bound[name], flaw = p.bind(value, d.engine); flaw != "" {
			return nil, nil, errUsage.saying("the parameter %s must be %s", name, flaw)
		}
	}
	return tokens, bound, nil
}

func (p snippetParam) bind(value scalar, engine string) (savedParameter, string) {
	c := &column{engine: engine, nullable: true, wide: true, precision: -1, scale: 6,
		kind: map[string]columnKind{"float": kindFloat, "bool": kindBool, "date": kindDate, "datetime": kindTimestamp}[p.Type]}
	if p.Type == "int" {
		c.setIntegerRange(64)
	} else if moment, ok := parseMoment(value.text); ok && p.Type == "datetime" {
		value = stringScalar(formatTimestamp(moment.Time, false))
	}
	fitted, flaw := c.fit(value)
	if p.Enum != nil && !value.isNull() && !slices.ContainsFunc(p.Enum, func(option scalar) bool { return option.text == value.text }) {
		flaw = "one of " + string(marshal(p.Enum))
	}
	if flaw != "" {
		return savedParameter{}, flaw
	}
	return savedParameter{c.bind(fitted), map[string]string{"int": "::bigint", "float": "::float8", "bool": "::boolean", "date": "::date", "datetime": "::timestamp"}[p.Type]}, ""
}

// sessionViews hold other sessions' statements.
var sessionViews = lazyPattern(`(?i)^(x\$)?(pg_stat_(get_)?(backend_)?activity|pg_stat_statements|processlist|innodb_trx|\w+_lock_waits|threads|session|slow_log|general_log|events_statements\w+|statement\w+|prepared_statements\w+)$`)

// run gives at most so many rows, with nothing hidden in them. errDenied means that it cannot run here.
func (d *diagnosis) run(s *snippet, given cells, timeout time.Duration, most int, each func(row jsonValue) (keep bool)) (result savedResult, err error) {
	tokens, bound, err := s.prepare(d.dialect(), given)
	if err != nil {
		return result, err
	} else if s.compute != nil {
		rows, err := s.compute(d)
		rows = slices.DeleteFunc(rows, func(row jsonValue) bool { return each != nil && !each(row) })
		return savedResult{append(rows, jsonValue{})[0].names(), rows[:min(len(rows), most)], len(rows)}, err
	}
	if s.Requires != "" {
		if met, err := d.run(&snippet{path: s.path, layer: s.layer, sql: s.Requires}, nil, timeout, 1, nil); err != nil || met.count == 0 {
			return result, s.explain(cmp.Or(err, error(errDenied)))
		}
	}
	l, err := d.connect(d.ctx, timeout)
	if err != nil {
		return result, err
	}
	showsSessions, isOwn := slices.ContainsFunc(namesIn(tokens), sessionViews().MatchString), s.layer == snippetLayers[0]
	hidden, err := l.widen(d.cfg.Blacklist)
	if err == nil && !isOwn {
		if err = checkHiddenNames(hidden, tokens); err == nil {
			tokens, err = l.shadowHidden(d.ctx, tokens, hidden)
		}
	}
	if err != nil {
		l.close()
		return result, err
	}
	names := hidden.names()
	result, err = l.runSaved(d.ctx, l.bindSaved(tokens, bound), most, func(row *jsonValue) bool {
		for i, cell := range row.items {
			if cell.kind == jsonString && showsSessions && (holdsStatement().MatchString(cell.name) || !isOwn && startsAsSQL().MatchString(cell.text)) {
				row.items[i].text = l.redact(cell.text, names)
			} else if cell.name == "index_name" && isOwn && (inspectedIndex{Name: cell.text}).mentions(names) {
				row.items[i].text = "(hidden)"
			}
		}
		isHidden := isOwn && hidden.hidesTable(row.get("schema_name").text, row.get("table_name").text)
		if isHidden && s.Intent == "safety.locks" { // the wait still counts
			row.set("table_name", textMember("", "(hidden)"))
		} else if isHidden {
			return false
		}
		return each == nil || each(*row)
	})
	return result, s.explain(err)
}

var (
	holdsStatement = lazyPattern(`(?i)query|statement|sql|info`)
	startsAsSQL    = lazyPattern(`(?is)^\s*(/\*|--|\(|(select|insert|update|delete|with|merge|replace|call|do|copy|set|create|alter|begin|prepare|execute|explain|declare|notify)\b)`)
)

// explain adds what a query needs to the server's refusal.
func (s *snippet) explain(err error) error {
	if isAny(err, errDenied) || s.Needs != "" && isAny(err, errSchema, errDatabase) {
		return errDenied.saying("%s cannot run here; it needs %s", cmp.Or(s.key, "it"), cmp.Or(s.Needs, "SELECT on what it reads, and it cannot write")).advising("Ask an administrator for that.").concerning(faultSubject{Snippet: s.key, Permission: s.Needs})
	} else if isAny(err, errSchema, errDatabase, errRefusedValue) {
		return errSnippetInvalid.saying("the database refused %s", s.key).because("%s", asFault(err).detail).advising("Look for a slip in its SQL or its values, or for a name that the credential cannot see.")
	}
	return err
}
