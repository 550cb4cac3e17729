package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf16"
)

// This file checks what the model sends, for every tool.

// argument is the rules for one of a tool's arguments, or for a field of an item.
type argument struct {
	Type        string      `json:"type,omitzero"`
	Description string      `json:"description,omitzero"`
	Required    *bool       `json:"required,omitzero"`
	MaxLength   int         `json:"max_length,omitzero"`
	Enum        []scalar    `json:"enum,omitzero"`
	Labels      valueLabels `json:"labels,omitzero"`
	bounds
	MaxItems int                 `json:"max_items,omitzero"`
	Fields   map[string]argument `json:"fields,omitzero"` // of an object_array's items; nil takes any

	isKey bool
	// isBuiltIn marks an argument that holds no column's value. There "" means absent, and an item a list of one.
	isBuiltIn bool
	enumHint  string // follows the refusal of a value that Enum lacks
}

const (
	typeTexts   = "string_array"
	typeObjects = "object_array"

	// Every proposal takes the first of these, and one with a clearable column the second.
	rationaleArgument, clearArgument = "rationale", "clear"
	maxRationale                     = 2000
)

// reservedArgument reports whether a name would let the model seem to choose scope, identifiers or authority.
func reservedArgument(name string) bool {
	return slices.Contains(reservedArguments, plainName(name))
}

var (
	authorityArguments = strings.Fields(`tenant_id principal principal_id project_id source_id allowed_columns
		row_version current_version expected_version approval_identity`)
	identifierArguments = strings.Fields(`table table_name schema schema_name column columns column_name
		database database_name`)
	reservedArguments = slices.Concat(authorityArguments, identifierArguments)
)

func (a argument) isRequired() bool { return a.Required == nil || *a.Required || a.isKey }

func (a argument) isList() bool { return a.Type == typeTexts || a.Type == typeObjects }

// item is the rules for each of a list's values.
func (a argument) item() argument {
	a.Type = strings.TrimSuffix(a.Type, "_array")
	return a
}

// argumentOf gives the rules for the argument or the field that is a column's value, if there is one.
func (c *capability) argumentOf(column string) argument {
	binding := c.Patch[column]
	if binding.FromItem != "" {
		return c.Args[c.Operation.Batch.ItemsFromArg].Fields[binding.FromItem]
	}
	return c.Args[binding.FromArg]
}

// mayLeaveOut reports whether a call can do without a column of the patch.
func (c *capability) mayLeaveOut(column string) bool {
	binding := c.Patch[column]
	if binding.FromItem != "" {
		return !c.argumentOf(column).isRequired()
	}
	name := cmp.Or(binding.FromArg, binding.differenceArg())
	rules := c.Args[name]
	rules.isKey = c.accepted[name].isKey
	return name != "" && !rules.isRequired()
}

// acceptedArguments marks the keys among the config's arguments, and adds those that a proposal takes anyway.
func (c *capability) acceptedArguments() map[string]argument {
	accepted := map[string]argument{}
	var clearable []scalar
	for _, name := range sortedKeys(c.Args) {
		rules := c.Args[name].asSent()
		for _, step := range c.steps() {
			rules.isKey = rules.isKey || slices.Contains(step.Lookup.IDFromArg, name)
			if step.Operation.Batch.ItemsFromArg == name {
				rules.Fields = withKeyFields(rules.Fields, step.Lookup.IDFromItem)
			}
		}
		if c.mayClear(name) {
			clearable = append(clearable, stringScalar(name))
			rules.Required = new(false)
		}
		accepted[name] = rules
	}
	if _, declared := accepted[rationaleArgument]; c.proposes() && !declared {
		accepted[rationaleArgument] = argument{Type: "string", Required: new(false), MaxLength: maxRationale}
	}
	if clearable != nil {
		accepted[clearArgument] = argument{
			Type:        typeTexts,
			Required:    new(false),
			Enum:        clearable,
			Description: "Arguments whose columns become null.",
			isBuiltIn:   true,
		}
	}
	if len(c.Include) > 0 {
		accepted[includeArgument] = c.includeRules()
	}
	return accepted
}

func withKeyFields(fields map[string]argument, keys []string) map[string]argument {
	for _, name := range keys {
		if rules, declared := fields[name]; declared {
			rules.isKey = true
			put(&fields, name, rules)
		}
	}
	return fields
}

func (c *capability) mayClear(name string) bool {
	for _, step := range c.steps() {
		for _, binding := range step.Patch {
			if binding.Clearable && binding.FromArg == name {
				return true
			}
		}
	}
	return false
}

// withoutRationale parts a proposal's rationale from its other arguments, unless the config declares that name.
func (c *capability) withoutRationale(arguments jsonValue) (rationale string, others jsonValue) {
	if _, declared := c.Args[rationaleArgument]; declared || arguments.isNull() {
		return "", arguments
	}
	return arguments.get(rationaleArgument).text, arguments.without(rationaleArgument)
}

func (c *capability) checkArguments(given jsonValue) (jsonValue, error) {
	return checkArguments(c.accepted, given, "", c.boundNames)
}

// checkArguments returns the given arguments in their declared types. Null means absent.
// within names the item that they are the fields of, and trusted lists what only the server may set.
func checkArguments(
	declared map[string]argument, given jsonValue, within string, trusted func() []string,
) (jsonValue, error) {
	given = unquoted(given)
	if given.kind != jsonObject && !given.isNull() {
		return given, errArgType.saying("the arguments must be an object")
	}
	checked := jsonRecord(make([]jsonValue, 0, len(given.items))...)
	for _, member := range given.items {
		rules, isDeclared := declared[member.name]
		if !isDeclared && within != "" && !reservedArgument(member.name) {
			return given, errArgUnknown.saying("%s has no field %s; it takes %s",
				strings.TrimSuffix(within, "."), quoteName(member.name), joinNames(sortedKeys(declared)))
		}
		if !isDeclared {
			return given, unknownArgument(member.name, sortedKeys(declared), trusted()...)
		}
		if member.isNull() || rules.isBuiltIn && !rules.isRequired() && isBlank(member) {
			continue
		}
		value, err := rules.checkValue(within+member.name, member)
		if err != nil {
			return given, err
		}
		checked.items = append(checked.items, value)
	}
	if len(checked.items) == len(declared) {
		return checked, nil
	}
	for _, name := range sortedKeys(declared) {
		if declared[name].isRequired() && checked.member(name) == nil {
			return given, errArgRequired.saying("%s is required", within+name)
		}
	}
	return checked, nil
}

// unquoted reads a list or an object that was sent as its JSON text, as some clients and models do.
// It is only for where text would have no meaning, and returns any other value as it is.
func unquoted(given jsonValue) jsonValue {
	if given.kind != jsonString {
		return given
	}
	meant, err := parseJSON([]byte(given.text))
	if err != nil || meant.kind < jsonArray {
		return given
	}
	return meant.named(given.name)
}

// isBlank is true of what a client sends for a field that it must fill, and has no value for.
func isBlank(v jsonValue) bool {
	return v.isNull() || v.scalar == stringScalar("") || v.kind == jsonArray && len(v.items) == 0
}

func noTrustedNames() []string { return nil }

func unknownArgument(name string, known []string, trusted ...string) error {
	if reservedArgument(name) || slices.Contains(trusted, name) {
		return errBindingForged.saying("%s is set by the server; leave it out", name)
	}
	takes := cmp.Or(joinNames(known), "none")
	return errArgUnknown.saying("there is no argument %s; this tool takes %s", quoteName(name), takes)
}

// checkValue keeps the value's name.
func (a argument) checkValue(name string, given jsonValue) (value jsonValue, err error) {
	if a.isList() || a.Type == "object" {
		given = unquoted(given)
	}
	switch {
	case a.isList():
		return a.checkList(name, given)
	case a.Type == "object" && given.kind != jsonObject:
		return given, errArgType.saying("%s must be an object", name)
	case a.Type == "object" && a.Fields != nil:
		value, err = checkArguments(a.Fields, given, name+".", noTrustedNames)
		return value.named(given.name), err
	case a.Type == "object":
		return given, nil
	}
	if number, isNumber := given.decimal(); a.isKey && given.kind == jsonNumber && isNumber && !number.exactInFloat() {
		return given, errArgType.saying("%s is 2^53 or more and may have been rounded; send it as a string", name)
	}
	if a.isKey && a.Type == "string" && given.kind == jsonBool { // as a search shows a key of that type
		given.kind = jsonString
	}
	given.scalar, err = a.check(name, given.scalar)
	return given, err
}

func (a argument) checkList(name string, given jsonValue) (jsonValue, error) {
	each := a.item()
	if a.isBuiltIn && given.kind != jsonArray {
		given = jsonList(given.named("")).named(given.name)
	}
	if each.Type == "object" {
		given = given.mapItems(unquoted)
	}
	isMisfit := func(item jsonValue) bool { return (item.kind == jsonObject) != (each.Type == "object") }
	if given.kind != jsonArray || slices.ContainsFunc(given.items, isMisfit) {
		return given, errArgType.saying("%s must be a list of %ss", name, each.Type)
	}
	if a.MaxItems > 0 && len(given.items) > a.MaxItems {
		return given, errTooComplex.saying("%s takes at most %d items", name, a.MaxItems)
	}
	given.items = slices.Clone(given.items)
	for i, item := range given.items {
		checked, err := each.checkValue(fmt.Sprintf("%s[%d]", name, i), item)
		if err != nil {
			return given, err
		}
		given.items[i] = checked
	}
	return given, nil
}

// convert gives a value the argument's type, where nothing is lost by that.
func (a argument) convert(value scalar) (scalar, bool) {
	switch a.Type {
	case "string":
		return stringScalar(value.text), value.kind == jsonString || value.kind == jsonNumber
	case "number", "integer":
		_, ok := value.decimal()
		return numberScalar(value.text), ok
	}
	return boolScalar(value.text == "true"), value.text == "true" || value.text == "false"
}

func (a argument) check(name string, given scalar) (scalar, error) {
	value, ok := a.convert(given)
	if !ok {
		return value, errArgType.saying("%s must be a %s", name, strings.Replace(a.Type, "integer", "number", 1))
	}
	if a.MaxLength > 0 && len(value.text) > a.MaxLength && utf16Length(value.text) > a.MaxLength {
		return value, errArgTooLong.saying("%s must be at most %d characters", name, a.MaxLength)
	}
	isValue := func(option scalar) bool { return sameJSON(jsonValue{scalar: option}, jsonValue{scalar: value}) }
	if a.Enum != nil && !slices.ContainsFunc(a.Enum, isValue) {
		return value, errArgNotAllowed.saying("%s must be one of %s%s", name, marshal(a.Enum), a.enumHint)
	}
	if err := a.bounds.check(name, value, errArgBelow, errArgAbove); err != nil {
		return value, err
	}
	if number, _ := value.decimal(); a.Type == "integer" && number.fraction != "" {
		return value, errArgType.saying("%s must be a whole number", name)
	}
	return value, nil
}

func utf16Length(text string) (units int) {
	for _, r := range text {
		units += utf16.RuneLen(r)
	}
	return units
}

// sampleArguments makes up arguments that pass the declared limits.
func (c *capability) sampleArguments() jsonValue {
	sample := jsonRecord()
	for _, name := range sortedKeys(c.Args) {
		rules := c.accepted[name]
		for _, step := range c.steps() {
			for _, column := range sortedKeys(step.Patch) {
				if step.Patch[column].FromArg == name {
					rules.bounds = cmp.Or(rules.bounds, step.NumericBounds[column])
				}
			}
		}
		sample.items = append(sample.items, rules.sample().named(name))
	}
	return sample
}

func (a argument) sample() jsonValue {
	var value scalar
	switch {
	case a.Type == typeObjects:
		item := jsonRecord()
		for _, name := range sortedKeys(a.Fields) {
			item.items = append(item.items, a.Fields[name].sample().named(name))
		}
		return jsonList(item)
	case a.Type == typeTexts:
		a.Type = "string"
		return jsonList(a.sample())
	case a.Enum != nil:
		value = a.Enum[0]
	case a.Type == "boolean":
		value = boolScalar(true)
	case a.Type == "number" || a.bounds != bounds{}:
		value = cmp.Or(a.Minimum, a.Maximum, numberScalar("1"))
	case a.isKey:
		value = stringScalar("1")
	default:
		value = stringScalar("sample"[:min(cmp.Or(a.MaxLength, 6), 6)])
	}
	return jsonValue{scalar: value}
}
