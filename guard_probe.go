package main

import (
	"context"
	"database/sql/driver"
	"errors"
	"strings"
)

// fitPatch returns the patch as the table would store it, or refuses it.
func (r *rowReader) fitPatch(ctx context.Context, plan *readPlan, patch cells) (cells, error) {
	fitted := make(cells, len(patch))
	for _, name := range sortedKeys(patch) {
		c := plan.column(name)
		value, flaw := c.fit(patch[name])
		if c.generated {
			return nil, errSchema.because("%s is a generated column, which cannot be written", name)
		}
		if flaw == "" && c.probe != "" && !value.isNull() {
			if err := r.pool.with(ctx, func(l *link) (err error) {
				value, flaw, err = l.probeValue(ctx, c, value)
				return err
			}); err != nil {
				return nil, err
			}
		}
		if flaw != "" {
			return nil, errValueMisfit.saying("%s must be %s", name, flaw)
		}
		fitted[name] = value
	}
	return fitted, nil
}

// probeValue asks the database how it would store a value of a type that only it knows.
func (l *link) probeValue(ctx context.Context, c *column, value scalar) (stored scalar, flaw string, err error) {
	args := []driver.Value{value.text}
	if !l.numbered {
		args = append(args, value.text)
	}
	flaw = "a value that its type, " + c.typeName + ", holds exactly and allows"
	if c.kind == kindText && l.engine == engineMySQL {
		flaw = "text within the column's character set"
	}
	result, err := l.query(ctx, c.probe, args...)
	if errors.Is(err, errRefusedValue) {
		return value, flaw, nil
	} else if err != nil {
		return value, "", err
	}
	stored, unlimited := c.decode(result.rows[0][0]), c.decode(result.rows[0][1])
	if stored.isNull() || !c.same(stored, unlimited) || c.typeName == "money" && !sameAmount(stored.text, value.text) {
		return value, flaw, nil
	}
	return stored, "", nil
}

// sameAmount catches money's rounding, which no cast reveals.
func sameAmount(stored, given string) bool {
	digits := func(text string) string {
		return strings.Trim(strings.Map(func(r rune) rune {
			if r < '0' || r > '9' {
				return -1
			}
			return r
		}, text), "0")
	}
	return digits(stored) == digits(given)
}
