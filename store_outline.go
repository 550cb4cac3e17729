package main

import (
	"iter"
	"strings"
)

// This file reads just enough of a stored change to list it. It verifies nothing, and nothing is decided from it.

// outlineOf gives a change in which each row has its own key, and otherwise the values of its step's first row.
// It has no evidence.
func outlineOf(text string) (c changeSet) {
	var header []string
	operations := ""
	for name, value := range storedParts(text) {
		switch name {
		case `"evidence":`:
		case `"operations":`:
			operations = value
		default:
			header = append(header, name+value)
		}
	}
	if operations == "" { // it is of version 1, and so has one row
		return changeOrEmpty(text)
	}
	c = changeOrEmpty("{" + strings.Join(header, ",") + "}")
	c.Operations = outlineOperations(operations)
	if c.ProposalID == "" || c.Operations == nil {
		return changeOrEmpty(text)
	}
	return c
}

// changeOrEmpty lets no damaged record hide the queue. Showing it says what is wrong.
func changeOrEmpty(text string) (c changeSet) {
	if decodeJSON(text, &c) != nil {
		return changeSet{}
	}
	return c
}

// outlineOperations gives nil for a list that it cannot read.
func outlineOperations(list string) []operation {
	var firsts []operation // of each step
	var stepOfRow []int
	var keyTexts []string
	var lastStep stepInText
	for _, text := range storedParts(list) {
		step, key := stepAndKeyIn(text)
		if firsts == nil || step != lastStep {
			lastStep = step
			firsts = append(firsts, operation{})
			if decodeJSON(text, &firsts[len(firsts)-1]) != nil {
				return nil
			}
		}
		stepOfRow = append(stepOfRow, len(firsts)-1)
		keyTexts = append(keyTexts, key)
	}
	var keys []rowKey
	if decodeJSON("["+strings.Join(keyTexts, ",")+"]", &keys) != nil || len(keys) != len(stepOfRow) {
		return nil
	}
	operations := make([]operation, len(keys))
	for i, key := range keys {
		operations[i] = firsts[stepOfRow[i]]
		operations[i].PrimaryKey = key
	}
	return operations
}

// stepInText is the members that an operation shares with the rest of its step, as they are written.
type stepInText struct{ name, kind, schema, table string }

func stepAndKeyIn(operation string) (step stepInText, key string) {
	for name, value := range storedParts(operation) {
		switch name {
		case `"step":`:
			step.name = value
		case `"kind":`:
			step.kind = value
		case `"schema":`:
			step.schema = value
		case `"table":`:
			step.table = value
		case `"primary_key":`:
			key = value
		}
	}
	return step, key
}

// storedParts splits an object or a list that has no white space, and builds no tree. A member's name comes with
// its quotes and its colon, and an item has none. Where the text is not JSON, the parts mean nothing.
func storedParts(text string) iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		start, valueStart, depth := 1, 1, 0
		for at := 1; at < len(text) && depth >= 0; at++ {
			ends := false
			switch text[at] {
			case '"':
				at = closingQuote(text, at)
			case '{', '[':
				depth++
			case '}', ']':
				depth--
				ends = depth < 0
			case ',':
				ends = depth == 0
			case ':':
				if depth == 0 {
					valueStart = at + 1
				}
			}
			if !ends {
				continue
			}
			if at > start && !yield(text[start:valueStart], text[valueStart:at]) {
				return
			}
			start, valueStart = at+1, at+1
		}
	}
}

func closingQuote(text string, opening int) int {
	at := opening + 1
	for at < len(text) && text[at] != '"' {
		if text[at] == '\\' {
			at++
		}
		at++
	}
	return at
}
