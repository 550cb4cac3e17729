package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A label is a word that the model sees and sends in place of a stored value. Labels stop at the edge: operations,
// limits, jobs and a read's evidence hold what is stored, so a change of labels cannot change what is written.

// valueLabels has each label under the text of its stored value.
type valueLabels map[string]string

// storedMark leads a value that has no label, where it could be taken for a label or for a misspelt one.
const storedMark = "stored:"

// labelOf finds text as it is spelt, and a number or a boolean by its value.
func (l valueLabels) labelOf(value scalar) (label string, isLabelled bool) {
	if len(l) == 0 || value.isNull() {
		return "", false
	}
	label, isLabelled = l[value.text]
	if isLabelled || value.kind == jsonString {
		return label, isLabelled
	}
	for _, stored := range sortedKeys(l) {
		if sameMeaning(typedValue(stored), value) {
			return l[stored], true
		}
	}
	return "", false
}

// typedValue is the number or the boolean that a text spells, or else that text.
func typedValue(text string) scalar {
	if _, isNumber := parseDecimal(text); isNumber {
		return numberScalar(text)
	}
	if text == "true" || text == "false" {
		return boolScalar(text == "true")
	}
	return stringScalar(text)
}

func (l valueLabels) storedAs(label string) (stored string, isLabel bool) {
	for stored, other := range l {
		if other == label {
			return stored, true
		}
	}
	return "", false
}

// shown is a value as the model sees it.
func (l valueLabels) shown(value scalar) scalar {
	if len(l) == 0 || value.isNull() {
		return value
	}
	if label, isLabelled := l.labelOf(value); isLabelled {
		return stringScalar(label)
	}
	if _, spellsLabel := l.storedAs(value.text); spellsLabel || strings.HasPrefix(value.text, storedMark) {
		return stringScalar(storedMark + value.text)
	}
	return value
}

// meant is the stored value that the model means in a rule: a label's, or a number or a marked value that has none.
func (l valueLabels) meant(sent scalar) (stored scalar, flaw string) {
	if text, isLabel := l.storedAs(sent.text); isLabel {
		return stringScalar(text), ""
	}
	text, isMarked := strings.CutPrefix(sent.text, storedMark)
	value := typedValue(text)
	if isMarked { // in a column of text, 1.10 is not the labelled 1.1
		value = stringScalar(text)
	}
	_, isLabelled := l.labelOf(value)
	if isLabelled || !isMarked && value.kind != jsonNumber {
		const unlabelled = `, or "` + storedMark + `VALUE" for a value with no label`
		return sent, "one of " + string(marshal(l.inOrder())) + unlabelled
	}
	return stringScalar(text), ""
}

// storedInOrder puts 9 before 10.
func (l valueLabels) storedInOrder() []string {
	stored := sortedKeys(l)
	slices.SortStableFunc(stored, func(a, b string) int {
		return valueOf(parseDecimal(a)).compare(valueOf(parseDecimal(b)))
	})
	return stored
}

func (l valueLabels) inOrder() (labels []string) {
	for _, stored := range l.storedInOrder() {
		labels = append(labels, l[stored])
	}
	return labels
}

// allShown is shown for the states that a config lists.
func (l valueLabels) allShown(states []string) []string {
	shown := make([]string, len(states))
	for i, state := range states {
		shown[i] = cmp.Or(valueOf(l.labelOf(typedValue(state))), state)
	}
	return shown
}

// beside is for a reviewer, who sees what is stored, and then its label.
func (l valueLabels) beside(value scalar) string {
	if label, isLabelled := l.labelOf(value); isLabelled {
		return value.String() + " (" + escapeUnseen(label) + ")"
	}
	return value.String()
}

// ambiguity says why the labels cannot be read both ways, if they cannot.
func (l valueLabels) ambiguity() string {
	labelled, spelt := map[string]string{}, map[string]string{}
	for _, stored := range sortedKeys(l) {
		label, value := l[stored], stored
		if number, isNumber := typedValue(stored).quantity(); isNumber {
			value = number.String()
		}
		if other, isTaken := labelled[label]; isTaken {
			return quoteName(label) + " stands for both " + quoteName(other) + " and " + quoteName(stored)
		}
		if other, isTaken := spelt[value]; isTaken {
			return quoteName(other) + " and " + quoteName(stored) + " may be one value"
		}
		if strings.HasPrefix(label, storedMark) {
			return "no label may start with " + storedMark
		}
		labelled[label], spelt[value] = stored, stored
	}
	return ""
}

const codeInvalidLabels = "INVALID_LABELS"

func (c *configCheck) labels(path string, labels valueLabels) {
	if why := labels.ambiguity(); why != "" {
		c.fail(path+".labels", codeInvalidLabels, "is ambiguous: %s", why)
	}
}

// labelledArguments gives each argument with labels an enum of their stored values, unless it has a narrower one.
// Whatever reasons about the values that may be written then need know nothing of labels.
func (c *configCheck) labelledArguments(path string, declared map[string]argument) {
	for _, name := range sortedKeys(declared) {
		at, rules := path+"."+name, declared[name]
		c.labelledArguments(at+".fields", rules.Fields)
		if rules.Labels == nil || rules.Type == "" {
			continue
		}
		c.labels(at, rules.Labels)
		for _, option := range rules.Enum {
			if _, isLabelled := rules.Labels.labelOf(option); !isLabelled {
				c.fail(at+".enum", codeInvalidLabels, "must list stored values with labels; %s has none", option)
			}
		}
		rules.Enum = c.labelledValues(at, rules)
		declared[name] = rules
	}
}

// labelledValues leaves out those that the argument's own limits refuse. Their labels still name old values.
func (c *configCheck) labelledValues(path string, rules argument) (values []scalar) {
	for _, stored := range rules.Labels.storedInOrder() {
		value, hasType := rules.item().convert(stringScalar(stored))
		if !hasType || rules.Type == typeObjects {
			c.fail(path+".labels", codeInvalidLabels, "has the key %s, which is no %s", quoteName(stored), rules.Type)
			return rules.Enum
		}
		if _, err := rules.item().check("", value); err == nil {
			values = append(values, value)
		}
	}
	if values == nil {
		c.fail(path+".labels", codeInvalidLabels, "has no stored value that the argument allows")
	}
	return values
}

// asSent is an argument as the model must send it.
func (a argument) asSent() argument {
	a.Fields = maps.Clone(a.Fields)
	for name, field := range a.Fields {
		a.Fields[name] = field.asSent()
	}
	if a.Labels == nil {
		return a
	}
	sent := argument{Type: "string", Description: a.Description, Required: a.Required, MaxItems: a.MaxItems}
	if a.isList() {
		sent.Type = a.Type
	}
	for _, value := range a.Enum {
		sent.Enum = append(sent.Enum, a.Labels.shown(value))
	}
	return sent
}

// asStored puts the stored values in place of the labels in checked arguments, or in an item's fields.
func asStored(declared map[string]argument, checked jsonValue) jsonValue {
	mayBeLabelled := func(given jsonValue) bool {
		return declared[given.name].Labels != nil || declared[given.name].Fields != nil
	}
	if !slices.ContainsFunc(checked.items, mayBeLabelled) { // as in most reads, which are spared the copy
		return checked
	}
	return checked.mapItems(func(given jsonValue) jsonValue { return declared[given.name].stored(given) })
}

func (a argument) stored(sent jsonValue) jsonValue {
	switch {
	case a.isList():
		return sent.mapItems(a.item().stored)
	case a.Fields != nil:
		return asStored(a.Fields, sent)
	case a.Labels != nil:
		sent.scalar, _ = a.convert(stringScalar(valueOf(a.Labels.storedAs(sent.text))))
	}
	return sent
}

// argumentsByColumn gives the arguments and fields whose values a step finds its row by, or assigns.
func (c *capability) argumentsByColumn() map[string]argument {
	byColumn := map[string]argument{}
	var keys []argument
	for _, name := range c.Lookup.IDFromItem {
		keys = append(keys, c.Args[c.listArgument()].Fields[name])
	}
	for _, name := range c.Lookup.IDFromArg {
		keys = append(keys, c.Args[name])
	}
	columns := []string(c.Target.PrimaryKey)
	if len(keys) != len(columns) {
		columns = c.openKey()
	}
	for i := range min(len(keys), len(columns)) {
		byColumn[columns[i]] = keys[i]
	}
	for column, binding := range c.Patch {
		if binding.isChosen() {
			byColumn[column] = c.argumentOf(column)
		}
	}
	return byColumn
}

// declaredLabels lists those that a tool's arguments and properties give to a column as it stands.
func (c *capability) declaredLabels(engine, column string) (all []valueLabels) {
	isIt := func(other string) bool { return sameColumnName(engine, other) == sameColumnName(engine, column) }
	for other, rules := range c.argumentsByColumn() {
		if isIt(other) && rules.Labels != nil {
			all = append(all, rules.Labels)
		}
	}
	for name, p := range c.Translation.Properties {
		other, path := c.Translation.column(name)
		if isIt(other) && len(path) == 0 && p.Transform.Pipeline == nil && p.Labels != nil {
			all = append(all, p.Labels)
		}
	}
	return all
}

// sharedLabels joins the labels that the tools on a table give a column. It gives nil if they disagree.
func sharedLabels(tools []*capability, engine, column string) (shared valueLabels, agree bool) {
	for _, tool := range tools {
		for _, labels := range tool.declaredLabels(engine, column) {
			if shared == nil {
				shared = valueLabels{}
			}
			for stored, label := range labels {
				if other, isKnown := shared[stored]; isKnown && other != label {
					return nil, false
				}
				shared[stored] = label
			}
		}
	}
	if shared.ambiguity() != "" {
		return nil, false
	}
	return shared, true
}

// linkLabels lets each read and proposal show a column by the labels that any tool on its table gives it.
func (c *configCheck) linkLabels() {
	unlabelled := map[*capability]bool{}
	for i := range c.cfg.Capabilities {
		for _, step := range c.cfg.Capabilities[i].steps() {
			unlabelled[step] = !step.declaresLabels()
		}
	}
	isUnlabelled := func(tool *capability) bool { return unlabelled[tool] }
	for i := range c.cfg.Capabilities {
		for _, step := range c.cfg.Capabilities[i].steps() {
			labelling := slices.DeleteFunc(slices.Clone(step.neighbours), isUnlabelled)
			c.linkStepLabels(fmt.Sprintf("$.capabilities[%d]", i), step, labelling)
		}
	}
}

func (c *capability) declaresLabels() (declares bool) {
	for _, rules := range c.argumentsByColumn() {
		declares = declares || rules.Labels != nil
	}
	for _, p := range c.Translation.Properties {
		declares = declares || p.Labels != nil
	}
	return declares
}

// linkStepLabels takes those of the tools on the step's table that have any labels.
func (c *configCheck) linkStepLabels(path string, step *capability, labelling []*capability) {
	arguments := step.argumentsByColumn()
	for _, column := range uniqueNames(step.VisibleColumns, sortedKeys(step.Patch), sortedKeys(arguments)) {
		labels, agree := sharedLabels(labelling, c.cfg.Sources[step.Source].Engine, column)
		rules, isSent := arguments[column]
		switch {
		case !agree:
			labels = rules.Labels
			c.warn(path, "LABELS_DISAGREE", "the tools on this table label "+column+" in different ways")
		case isSent && rules.Labels == nil && labels != nil: // so it must see what it can send
			labels = nil
			c.warn(path, "LABELS_DISAGREE", "another tool labels "+column+", so its argument here needs labels too")
		}
		if labels != nil {
			put(&step.labels, column, labels)
		}
		if difference := step.Patch[column].differenceArg(); step.Args[difference].Labels != nil {
			c.fail(path+".args."+difference+".labels", codeInvalidLabels, "has no place on a difference")
		}
	}
	for column, guard := range step.TransitionGuards {
		guard.fromLabels, guard.toLabels = step.labels[cmp.Or(guard.FromColumn, column)], step.labels[column]
		step.TransitionGuards[column] = guard
	}
}

// labelledRow is a row that starts with the visible columns, as the model sees it.
func (c *capability) labelledRow(row []scalar) []scalar {
	if c.labels == nil {
		return row
	}
	shown := slices.Clone(row)
	for i, column := range c.VisibleColumns {
		shown[i] = c.labels[column].shown(row[i])
	}
	return shown
}
