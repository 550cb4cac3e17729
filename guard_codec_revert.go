package main

import (
	"context"
	"database/sql/driver"
	"fmt"
	"slices"
	"strings"
)

// A proposal keeps old values as they read, and some read alike that are stored differently: a time in two zones,
// 1 and 1.0, a blob and the text of its hex. For those it also keeps a hash of what was stored, and a revert
// goes ahead only if it would bind just that.

// hidesItsStoredForm reports whether more than one stored value of this column reads as this one.
func (c *column) hidesItsStoredForm(value scalar) bool {
	_, isBytes := sqliteTwin(value.text).([]byte)
	_, isNumber := value.decimal()
	switch {
	case value.isNull():
		return false
	case c.engine != engineSQLite:
		return isBytes && c.kind == kindText || c.padded && c.kind == kindText && c.maxChars == 0
	case c.kind == kindTimestamp:
		return value.kind == jsonString
	}
	return isBytes || value.kind == jsonBool || isNumber && c.isUntyped()
}

func (c *column) hashStored(value driver.Value) string {
	storageClass := choose(c.engine == engineSQLite, fmt.Sprintf("%T", value), "")
	return hashFields(storageClass, textOf(value))
}

// storedForms hashes each old value, of those that a patch replaces, that hides its stored form.
func (r *rowReader) storedForms(ctx context.Context, lookup *rowLookup, patch cells) (map[string]string, error) {
	forms := map[string]string{}
	for name := range patch {
		c := lookup.plan.column(name)
		if !c.hidesItsStoredForm(lookup.row[lookup.plan.place[name]]) {
			continue
		}
		stored, err := r.storedValue(ctx, lookup, name)
		if err != nil {
			return nil, err
		}
		forms[name] = c.hashStored(stored)
	}
	return forms, nil
}

// fitRevert is fitPatch for the values that a change replaced. It refuses one that would not be stored as it was.
func (r *rowReader) fitRevert(ctx context.Context, lookup *rowLookup, original *changeSet) (cells, error) {
	patch := original.replaced()
	for _, name := range sortedKeys(patch) {
		old := patch[name]
		c := lookup.plan.column(name)
		var err error
		if c.followsHabits() {
			c, err = r.columnFor(ctx, lookup, name, old)
		}
		if err != nil {
			return nil, err
		}
		fitted, flaw, err := r.fitValue(ctx, c, old)
		if err != nil {
			return nil, err
		}
		if flaw != "" || !c.restores(fitted, old, original.Evidence.StoredForms[name]) {
			return nil, cannotRestore(name)
		}
		patch[name] = fitted
	}
	return patch, nil
}

func cannotRestore(column string) error {
	return errValueMisfit.saying("%s held a value that a revert cannot write back as it was stored", column).
		advising("Restore it by hand.")
}

// restores is given no stored form by a proposal from before they were kept.
func (c *column) restores(fitted, old scalar, storedForm string) bool {
	switch {
	case c.engine == engineMySQL && c.kind == kindEnum && old.text == "" && slices.Contains(c.labels, ""):
		return old.isNull() // MySQL's mark for an invalid value reads as that label does
	case !c.hidesItsStoredForm(old):
		return fitted.text == old.text && !c.mayHaveLost(old)
	case storedForm == "" && c.flag: // then only 0 and 1 read as booleans
		storedForm = c.hashStored(flagSpellings[0].spell(old.text == "true"))
	}
	return c.hashStored(c.bind(fitted)) == storedForm
}

// mayHaveLost is true of text in which MySQL may have put a ? for a byte that its character set does not define.
func (c *column) mayHaveLost(value scalar) bool {
	definesEveryByte := strings.Contains(c.probe, "USING latin1)") || strings.Contains(c.probe, "USING utf8mb3)")
	isConverted := c.engine == engineMySQL && c.kind == kindText && c.probe != ""
	return isConverted && !definesEveryByte && strings.Contains(value.text, "?")
}
