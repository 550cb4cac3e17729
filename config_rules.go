package main

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf16"
)

// reservedArgument reports whether a name would let the model seem to choose scope, identifiers or authority.
func reservedArgument(name string) bool {
	return slices.Contains(reservedArguments, plainName(name))
}

var (
	authorityArguments  = strings.Fields("tenant_id principal principal_id project_id source_id allowed_columns row_version current_version expected_version approval_identity")
	identifierArguments = strings.Fields("table table_name schema schema_name column columns column_name database database_name")
	reservedArguments   = slices.Concat(authorityArguments, identifierArguments)
)

func (c *capability) requires(name string) bool {
	required := c.Args[name].Required
	return required == nil || *required || slices.Contains(c.Lookup.IDFromArg, name)
}

// checkArguments returns the model's arguments in their declared types. Null means absent.
func (c *capability) checkArguments(given jsonValue) (cells, error) {
	if given.kind != jsonObject && !given.isNull() {
		return nil, errArgType.saying("the arguments must be an object")
	}
	values := make(cells, len(c.Args))
	for _, member := range given.items {
		if value, err := c.checkArgument(member); err != nil {
			return nil, err
		} else if !value.isNull() {
			values[member.name] = value
		}
	}
	if len(values) < len(c.Args) {
		for _, name := range sortedKeys(c.Args) {
			if _, ok := values[name]; !ok && c.requires(name) {
				return nil, errArgRequired.saying("%s is required", name)
			}
		}
	}
	return values, nil
}

func (c *capability) checkArgument(member jsonValue) (scalar, error) {
	rules, declared := c.Args[member.name]
	switch {
	case !declared:
		return scalar{}, unknownArgument(member.name, sortedKeys(c.Args), c.boundNames()...)
	case member.isNull():
		return scalar{}, nil
	case member.kind == jsonNumber && slices.Contains(c.Lookup.IDFromArg, member.name):
		if number, ok := member.decimal(); ok && !number.exactInFloat() {
			return scalar{}, errArgType.saying("%s is 2^53 or more and may have been rounded; send it as a string", member.name)
		}
	}
	return rules.check(member.name, member.scalar)
}

func unknownArgument(name string, known []string, trusted ...string) error {
	if reservedArgument(name) || slices.Contains(trusted, name) {
		return errBindingForged.saying("%s is set by the server; leave it out", name)
	}
	return errArgUnknown.saying("there is no argument %s; this tool takes %s", quoteName(name), cmp.Or(joinNames(known), "none"))
}

// convert gives a value the argument's type, where nothing is lost by that.
func (a argument) convert(value scalar) (scalar, bool) {
	switch a.Type {
	case "string":
		return stringScalar(value.text), value.kind == jsonString || value.kind == jsonNumber
	case "number":
		_, ok := value.decimal()
		return numberScalar(value.text), ok
	}
	return boolScalar(value.text == "true"), value.text == "true" || value.text == "false"
}

func (a argument) check(name string, given scalar) (scalar, error) {
	value, ok := a.convert(given)
	if !ok {
		return value, errArgType.saying("%s must be a %s", name, a.Type)
	}
	if a.MaxLength > 0 && len(value.text) > a.MaxLength && utf16Length(value.text) > a.MaxLength {
		return value, errArgTooLong.saying("%s must be at most %d characters", name, a.MaxLength)
	}
	isValue := func(option scalar) bool { return sameJSON(jsonValue{scalar: option}, jsonValue{scalar: value}) }
	if a.Enum != nil && !slices.ContainsFunc(a.Enum, isValue) {
		return value, errArgNotAllowed.saying("%s must be one of %s", name, marshal(a.Enum))
	}
	return value, a.bounds.check(name, value, errArgBelow, errArgAbove)
}

func utf16Length(text string) (units int) {
	for _, r := range text {
		units += utf16.RuneLen(r)
	}
	return units
}

func (b bounds) check(name string, value scalar, below, above *fault) error {
	if b == (bounds{}) {
		return nil
	}
	number, ok := value.quantity()
	if !ok {
		return errPatchNotNumber.saying("%s must be a number", name)
	}
	if minimum, ok := b.Minimum.decimal(); ok && number.compare(minimum) < 0 {
		return below.saying("%s must be at least %s", name, minimum)
	}
	if maximum, ok := b.Maximum.decimal(); ok && number.compare(maximum) > 0 {
		return above.saying("%s must be at most %s", name, maximum)
	}
	return nil
}

// keyFrom returns a value for each key column. Those that no argument gives come from the trusted context.
func (c *capability) keyFrom(arguments cells, who identity) []scalar {
	key, given := make([]scalar, len(c.Target.PrimaryKey)), c.Lookup.IDFromArg
	for i, column := range c.Target.PrimaryKey {
		if len(c.Lookup.IDFromArg) < len(key) && c.isScope(column) {
			key[i] = who.value(cmp.Or(c.Target.Scope[column], tenantValue))
		} else {
			key[i], given = arguments[given[0]], given[1:]
		}
	}
	return key
}

// patchFrom leaves out a column whose argument is absent.
func (c *capability) patchFrom(arguments cells, who identity) (cells, error) {
	patch := make(cells, len(c.Patch))
	for column, binding := range c.Patch {
		if binding.FromContext != "" {
			patch[column] = who.value(binding.FromContext)
		} else if binding.FromArg == "" {
			patch[column] = binding.Fixed
		} else if value, ok := arguments[binding.FromArg]; ok {
			patch[column] = value
		}
	}
	if len(patch) == 0 {
		return nil, errPatchEmpty
	}
	return patch, nil
}

// checkPatch holds a patch to the numeric bounds and, given the old values, to the transition guards.
func (c *capability) checkPatch(patch, before cells) error {
	for _, column := range sortedKeys(patch) {
		value := patch[column]
		if !value.isNull() {
			if err := c.NumericBounds[column].check(column, value, errPatchBelow, errPatchAbove); err != nil {
				return err
			}
		}
		guard, guarded := c.TransitionGuards[column]
		if !guarded || before == nil {
			continue
		}
		// The messages name states from the config only, so no value from the row reaches a log.
		from := before[cmp.Or(guard.FromColumn, column)]
		allowed := guard.Allowed[from.text]
		if from.isNull() || allowed == nil {
			return errTransition.saying("%s cannot change from the row's present state, only from %s", column, marshal(sortedKeys(guard.Allowed)))
		}
		if value.isNull() || !slices.Contains(allowed, value.text) {
			return errTransition.saying("from the row's present state, %s can only become one of %s", column, marshal(allowed))
		}
	}
	return nil
}

// sampleArguments makes up arguments that pass the declared limits.
func (c *capability) sampleArguments() cells {
	sample := cells{}
	for name, rules := range c.Args {
		limits := rules.bounds
		for column, binding := range c.Patch {
			if binding.FromArg == name {
				limits = cmp.Or(limits, c.NumericBounds[column])
			}
		}
		switch {
		case rules.Enum != nil:
			sample[name] = rules.Enum[0]
		case rules.Type == "boolean":
			sample[name] = boolScalar(true)
		case rules.Type == "number" || limits != bounds{}:
			sample[name] = cmp.Or(limits.Minimum, limits.Maximum, numberScalar("1"))
		case slices.Contains(c.Lookup.IDFromArg, name):
			sample[name] = stringScalar("1")
		default:
			sample[name] = stringScalar("sample"[:min(cmp.Or(rules.MaxLength, 6), 6)])
		}
	}
	return sample
}
