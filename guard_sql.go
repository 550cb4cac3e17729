package main

import (
	"database/sql/driver"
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

// piece is part of a statement, with a ? for each of its arguments.
type piece struct {
	text string
	args []driver.Value
}

func parameter(value driver.Value) piece { return piece{"?", []driver.Value{value}} }

// phrase puts the parts in place of {0}, {1} and {2}, which may come in any order and more than once.
func phrase(template string, parts ...piece) (whole piece) {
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

func joinPieces(parts []piece, separator string) (whole piece) {
	texts := make([]string, len(parts))
	for i, part := range parts {
		texts[i], whole.args = part.text, append(whole.args, part.args...)
	}
	whole.text = strings.Join(texts, separator)
	return whole
}
