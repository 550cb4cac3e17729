package main

import (
	"cmp"
	"slices"
	"strings"
)

const formatJSON, formatMarkdown, formatTable, formatCSV = "json", "markdown", "table", "csv"

// format takes the first choice as the default. --json and --for-agent mean JSON.
func (inv *invocation) format(choices ...string) (string, error) {
	if inv.value("format") == "text" && !slices.Contains(choices, "text") { // the form that is for people
		inv.values["format"][0] = choices[slices.IndexFunc(choices, func(choice string) bool { return choice != formatJSON })]
	}
	format, err := inv.choice("format", choices...)
	if inv.has("json") || inv.has("for-agent") {
		format = formatJSON
	}
	return format, err
}

func (inv *invocation) isBrief() bool { return inv.has("brief") || inv.has("for-agent") }

func (inv *invocation) printDocument(document any, usual string) error {
	format, err := inv.format(uniqueNames([]string{usual, formatJSON, formatMarkdown})...)
	if err == nil && format == formatJSON {
		inv.printJSON(document)
	} else if err == nil {
		inv.printMarkdown(toJSON(document).named(productName+" "+inv.command.name), 1)
	}
	return err
}

var markupEscaper = strings.NewReplacer(`\`, `\\`, "|", `\|`, "<", `\<`, "[", `\[`, "*", `\*`, "`", "\\`", "&", `\&`)

// inline gives a value that fits on a line, and false for one that needs a section.
func inline(v jsonValue) (text string, fits bool) {
	switch {
	case v.kind == jsonObject && len(v.items) > 0, slices.ContainsFunc(v.items, func(item jsonValue) bool { return item.kind >= jsonArray || len(item.text) > 24 }):
		return "", false
	case v.kind >= jsonArray || v.isNull():
		return cmp.Or(markupEscaper.Replace(joinNames(v.texts())), "none"), true
	case strings.HasPrefix(v.text, productName+" ") && !strings.ContainsAny(v.text, "`|"):
		return "`" + v.text + "`", true
	}
	return markupEscaper.Replace(v.text), true
}

// printMarkdown lays out any document: plain values as a list, lists of flat objects as tables, and the rest as sections.
func (c *console) printMarkdown(v jsonValue, level int) {
	c.say("%s %s\n", strings.Repeat("#", min(level, 6)), markupEscaper.Replace(v.name))
	var columns []string
	isTable := v.kind == jsonArray
	for _, item := range v.items {
		columns = uniqueNames(columns, item.names())
		isTable = isTable && item.kind == jsonObject && !slices.ContainsFunc(item.items, func(cell jsonValue) bool { _, fits := inline(cell); return !fits })
	}
	if isTable {
		c.say("| %s |\n|%s", strings.ReplaceAll(markupEscaper.Replace(strings.Join(columns, "\x00")), "\x00", " | "), strings.Repeat("---|", len(columns)))
		for _, row := range v.items {
			cells := make([]string, len(columns))
			for i, name := range columns {
				if cell := row.get(name); !cell.isNull() {
					cells[i], _ = inline(cell)
				}
			}
			c.say("| %s |", strings.Join(cells, " | "))
		}
		c.say("")
		return
	}
	var sections []jsonValue
	for _, item := range v.items {
		if text, fits := inline(item); fits {
			c.say("- %s", strings.TrimPrefix(markupEscaper.Replace(item.name)+": "+text, ": "))
		} else {
			sections = append(sections, item.named(cmp.Or(item.name, item.get("name").text, item.get("command").text, item.items[0].text, v.name)))
		}
	}
	if len(sections) < len(v.items) {
		c.say("")
	}
	for _, section := range sections {
		c.printMarkdown(section, level+1)
	}
}
