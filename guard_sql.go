package main

import (
	"context"
	"database/sql/driver"
	"slices"
	"strconv"
	"strings"
)

// sqlText builds a statement and its arguments together, so that the two cannot drift apart.
type sqlText struct {
	*dialect
	text strings.Builder
	args []driver.Value
}

func (s *sqlText) write(parts ...string) {
	for _, part := range parts {
		s.text.WriteString(part)
	}
}

// bind writes a fragment in which every ? stands for the value.
func (s *sqlText) bind(fragment string, value driver.Value) {
	for {
		before, after, found := strings.Cut(fragment, "?")
		if s.write(before); !found {
			return
		}
		if s.args, fragment = append(s.args, value), after; s.numbered {
			s.write("$", strconv.Itoa(len(s.args)))
		} else {
			s.write("?")
		}
	}
}

// bindAll writes a list of placeholders.
func (s *sqlText) bindAll(placeholder string, values []driver.Value) {
	for i, value := range values {
		if i > 0 {
			s.write(", ")
		}
		s.bind(placeholder, value)
	}
}

// number gives a statement the dialect's placeholders.
func (d *dialect) number(sql string) string {
	s := &sqlText{dialect: d}
	s.bind(sql, nil)
	return s.text.String()
}

// sqlPart is part of a statement, with a ? for each of its arguments.
type sqlPart struct {
	text string
	args []driver.Value
}

func parameter(value driver.Value) sqlPart { return sqlPart{"?", []driver.Value{value}} }

// fillSQL puts the parts in place of {0}, {1} and {2}, which may come in any order and more than once.
func fillSQL(template string, parts ...sqlPart) (whole sqlPart) {
	var text strings.Builder
	for {
		before, after, found := strings.Cut(template, "{")
		if text.WriteString(before); !found {
			whole.text = text.String()
			return whole
		}
		part := parts[after[0]-'0']
		text.WriteString(part.text)
		whole.args, template = append(whole.args, part.args...), after[2:]
	}
}

func joinSQL(parts []sqlPart, separator string) (whole sqlPart) {
	texts := make([]string, len(parts))
	for i, part := range parts {
		texts[i], whole.args = part.text, append(whole.args, part.args...)
	}
	whole.text = strings.Join(texts, separator)
	return whole
}

// sqlOf is fixed text, such as a quoted name.
func sqlOf(text string) sqlPart { return sqlPart{text: text} }

// eachTaking is text in which every ? takes the one value.
func eachTaking(text string, value driver.Value) sqlPart {
	return sqlPart{text, slices.Repeat([]driver.Value{value}, strings.Count(text, "?"))}
}

// concatSQL joins parts with nothing between them.
func concatSQL(parts ...sqlPart) sqlPart { return joinSQL(parts, "") }

func (l *link) queryPart(ctx context.Context, statement sqlPart) (resultSet, error) {
	return l.query(ctx, l.number(statement.text), statement.args...)
}
