package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

const (
	defaultMaxRows, mostRows = 100, 1000
)

// translation gives the only names that a search's model can see, filter on or sort by.
type translation struct {
	Properties map[string]property `json:"properties,omitzero"`
	order      []string            // as the config lists them
}

type property struct {
	Internal    string   `json:"internal,omitzero"` // a column, and after each dot a step into its JSON
	Description string   `json:"description,omitzero"`
	Operators   []string `json:"allowed_operators,omitzero"`
	Transform   struct {
		Pipeline []pipelineStep `json:"pipeline,omitzero"`
	} `json:"transform,omitzero"`
}

type pipelineStep struct {
	Op        string      `json:"op"`
	Args      []jsonValue `json:"args"`
	ReturnVar string      `json:"return_var,omitzero"`
}

func (c *capability) searches() bool { return c.Kind == "search" }

func (t *translation) column(name string) (column string, path []string) {
	steps := strings.Split(cmp.Or(t.Properties[name].Internal, name), ".")
	return steps[0], steps[1:]
}

func (t *translation) columns() (columns []string) {
	for _, name := range t.order {
		columns = append(columns, valueOf(t.column(name)))
	}
	return uniqueNames(columns)
}

func (p property) allows(operator string) bool {
	return p.Operators == nil || slices.Contains(p.Operators, operator) || operator == "eq" && slices.Contains(p.Operators, "is")
}

// shown names what the model sees of a row.
func (c *capability) shown() []string {
	if c.searches() {
		return c.Translation.order
	}
	return c.VisibleColumns
}

func (c *configCheck) search(path string, capability *capability, written jsonValue) {
	for _, key := range []string{"args", "lookup", "visible_columns"} {
		if written.member(key) != nil {
			c.fail(path+"."+key, "READ_FIELD_ON_SEARCH", "has no place in a search, which takes rules and shows translation.properties")
		}
	}
	if capability.MaxRows = cmp.Or(capability.MaxRows, defaultMaxRows); capability.MaxRows > mostRows {
		c.fail(path+".max_rows", "INVALID_MAX_ROWS", "must be at most %d; a longer result is read in pages", mostRows)
	}
	t := &capability.Translation
	if t.order = written.get("translation").get("properties").names(); t.order == nil {
		c.fail(path+".translation", "TRANSLATION_REQUIRED", "is required for a search")
	}
	for _, name := range t.order {
		at, variables := path+".translation.properties."+name, map[string]bool{}
		if !isIdentifier(valueOf(t.column(name))) {
			c.fail(at+".internal", "INVALID_TRANSLATION", "must name a column")
		}
		for i, step := range t.Properties[name].Transform.Pipeline {
			c.pipelineStep(fmt.Sprintf("%s.transform.pipeline[%d]", at, i), step, variables)
			variables[step.ReturnVar] = true
		}
	}
}

func (c *configCheck) pipelineStep(path string, step pipelineStep, variables map[string]bool) {
	takes := 2
	if slices.Contains([]string{"year", "month", "day", "quarter", "json_parse"}, step.Op) {
		takes = 1
	}
	if step.Op != "" && len(step.Args) != takes && (step.Op != "get" || len(step.Args) < takes) {
		c.fail(path+".args", "INVALID_PIPELINE", "must be %s for %s", plural(takes, "argument"), step.Op)
	}
	for i, arg := range step.Args {
		at := fmt.Sprintf("%s.args[%d]", path, i)
		isStep := arg.kind == jsonNumber && allDigits(arg.text) && len(arg.text) < 10 || arg.kind == jsonString && !strings.ContainsFunc(arg.text, func(r rune) bool { return r < ' ' || r == '"' || r == '\\' })
		if name := arg.member("$var"); name != nil {
			checkDeclared(c, at, "INVALID_PIPELINE", name.text, "an earlier step's return_var", variables)
		}
		if step.Op == "get" && i > 0 && !isStep {
			c.fail(at, "INVALID_PIPELINE", "must be an index, or a key with no quote or backslash")
		} else if number, ok := arg.decimal(); arg.kind == jsonNumber && !(ok && fitsSearch(number)) {
			c.fail(at, "INVALID_PIPELINE", "must be %s", searchNumber)
		}
	}
}

// MySQL's widest decimal bounds the numbers of a search on every engine.
const searchNumber = "a number with at most 35 digits before the point and 30 after it"

func fitsSearch(d decimal) bool { return len(d.whole) <= 35 && len(d.fraction) <= 30 }
