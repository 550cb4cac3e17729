package main

import (
	"fmt"
	"slices"
	"strings"
)

// This file checks a capability's lists of related rows, and says what they show.

const (
	includeArgument = "include"
	// cutMark follows a list's name, in the key that says that it is not whole.
	cutMark = "_has_more"
)

// linkColumns are those by which the related rows of these lists are found.
func (c *capability) linkColumns(lists []string) (columns []string) {
	for _, name := range lists {
		on := c.Include[name].On
		for _, property := range sortedKeys(on) {
			columns = append(columns, on[property])
		}
	}
	return uniqueNames(columns)
}

// showsAsStored reports whether the model sees a column's own value, and not only something made from it.
func (c *capability) showsAsStored(column string) bool {
	return c.shows(column) || slices.ContainsFunc(c.Translation.order, func(name string) bool {
		from, path := c.Translation.column(name)
		return from == column && len(path) == 0 && c.Translation.Properties[name].Transform.Pipeline == nil
	})
}

// withheldFrom names the properties of a related row that would give away a column which this tool does not show.
func (c *capability) withheldFrom(list inclusion, related *translation) (names []string) {
	for property, column := range list.On {
		if c.showsAsStored(column) {
			continue
		}
		equal, _ := related.column(property)
		for _, name := range related.order {
			if from, _ := related.column(name); strings.EqualFold(from, equal) {
				names = append(names, name)
			}
		}
	}
	return names
}

// includeRules are those of the argument by which the model asks for lists.
func (c *capability) includeRules() argument {
	rules := argument{Type: typeTexts, Required: new(false), isBuiltIn: true}
	rules.Description = "Lists of related rows to add to each row."
	rules.enumHint = "; lists do not nest, so for a related row's own lists, call its search"
	for _, name := range sortedKeys(c.Include) {
		rules.Enum = append(rules.Enum, stringScalar(name))
		if description := c.Include[name].Description; description != "" {
			rules.Description += " " + name + ": " + description
		}
	}
	return rules
}

// includes runs once every capability has been checked, since a list may name a later search.
func (c *configCheck) includes() {
	searches := map[string]*capability{}
	for i := range c.cfg.Capabilities {
		if tool := &c.cfg.Capabilities[i]; tool.searches() {
			searches[tool.Name] = tool
		}
	}
	for i := range c.cfg.Capabilities {
		tool := &c.cfg.Capabilities[i]
		if len(tool.Include) == 0 {
			continue
		}
		path := fmt.Sprintf("$.capabilities[%d]", i)
		if tool.proposes() {
			c.fail(path+".include", invalidInclude, "is for a read or a search")
			continue
		}
		if _, clashes := tool.Args[includeArgument]; clashes {
			c.fail(path+".args.include", "INVALID_ARG_NAME", "is how the model asks for related rows; choose another")
		}
		for _, name := range sortedKeys(tool.Include) {
			c.inclusion(path+".include."+name, tool, name, searches)
		}
	}
}

const invalidInclude = "INVALID_INCLUDE"

func (c *configCheck) inclusion(path string, tool *capability, name string, searches map[string]*capability) {
	for _, key := range []string{name, name + cutMark} {
		_, isList := tool.Include[key]
		if slices.Contains(tool.shown(), key) || isList && key != name {
			c.fail(path, invalidInclude, "needs the key %s, which the rows already have; choose another name", key)
		}
	}
	list := tool.Include[name]
	checkDeclared(c, path+".search", invalidInclude, list.Search, `the capabilities of kind "search"`, searches)
	search := searches[list.Search]
	if search == nil {
		return
	}
	properties, listed := search.Translation.Properties, "the properties of "+search.Name
	for _, property := range sortedKeys(list.On) {
		at := path + ".on." + property
		checkDeclared(c, at, invalidInclude, property, listed, properties)
		if !properties[property].allows("eq") && !properties[property].allows("in") {
			c.fail(at, invalidInclude, "needs eq or in among that property's allowed_operators")
		}
		c.linkColumn(at, tool, list.On[property])
	}
	if len(list.Sort) > maxSortTerms {
		c.fail(path+".sort", invalidInclude, "takes at most %d properties", maxSortTerms)
	}
	for i, term := range list.Sort {
		at := fmt.Sprintf("%s.sort[%d].property", path, i)
		checkDeclared(c, at, invalidInclude, term.Property, listed, properties)
	}
}

// linkColumn can only warn, since the table may have a hidden column with the name of a property.
func (c *configCheck) linkColumn(path string, tool *capability, column string) {
	_, isProperty := tool.Translation.Properties[column]
	if isProperty && !slices.Contains(tool.Translation.columns(), column) {
		meant, _ := tool.Translation.column(column)
		c.warn(path, "INCLUDE_ON_PROPERTY", "takes a column, and names a property whose column is "+meant)
	}
}
