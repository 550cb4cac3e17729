package main

import (
	"context"
	"database/sql/driver"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// This file bounds the memory of reads. The database withholds a long cell from an ordinary read, which may
// share its query with 63 others. A row that had one is measured, and then refused, or read again in its turn.

const (
	maxRowBytes = 8 << 20
	// An ordinary read shares ordinaryRowBytes among the columns that may be long.
	ordinaryRowBytes, ordinaryCellBytes = 128 << 10, 16 << 10
)

// largeRowTurns bounds the large rows that this process has in hand.
var largeRowTurns = make(chan struct{}, 2)

// rowTurn is one call's turn, which it keeps until its evidence is recorded and its result is made.
type rowTurn struct{ held bool }

type rowTurnKey struct{}

// withRowTurn is for whoever runs calls side by side. It must end the turn when the call has ended.
func withRowTurn(ctx context.Context) (context.Context, *rowTurn) {
	turn := new(rowTurn)
	return context.WithValue(ctx, rowTurnKey{}, turn), turn
}

func (t *rowTurn) end() {
	if t.held {
		t.held = false
		<-largeRowTurns
	}
}

// inRowTurn has no timeout, so that others' large rows can delay a call and never fail it.
func inRowTurn(ctx context.Context, read func() error) error {
	turn, lasting := ctx.Value(rowTurnKey{}).(*rowTurn)
	if !lasting {
		turn = new(rowTurn)
		defer turn.end()
	}
	if turn.held {
		return read()
	}
	select {
	case largeRowTurns <- struct{}{}:
		turn.held = true
		return read()
	case <-ctx.Done():
		return errInterrupted
	}
}

func (c *column) mayBeLarge() bool {
	const short = 4 << 10
	bounded := c.maxChars > 0 && c.maxChars <= short || c.maxBytes > 0 && c.maxBytes <= short
	if bounded || c.engine == engineMySQL && strings.HasPrefix(c.typeName, "vector") { // at most 64 KiB
		return false
	}
	return c.kind == kindText || c.kind == kindBinary || c.kind == kindOther || c.kind == kindAny
}

// sizeOf is the length of a cell in bytes.
func (p *rowPlan) sizeOf(place int) string {
	quoted := p.name(p.names[place])
	switch {
	case p.engine != enginePostgres:
		return "octet_length(" + quoted + ")"
	case p.columns[place].kind == kindBinary:
		return "pg_catalog.octet_length(" + quoted + ")"
	}
	return "pg_catalog.octet_length(" + quoted + "::text)"
}

// longPlaces leaves out the key and the tenant, which equal the values that they are asked for by.
func (p *rowPlan) longPlaces() (places []int) {
	for place, c := range p.columns {
		if c.mayBeLarge() && !slices.Contains(p.scope, place) {
			places = append(places, place)
		}
	}
	return places
}

// selecting returns the plan with other selections.
func (p rowPlan) selecting(selections []string) *rowPlan {
	p.prefix = "SELECT " + p.typeMark + " " + strings.Join(selections, ", ") + " FROM " + p.tableName(p.table)
	return &p
}

// withholding selects null in place of a cell of over so many bytes. After the row come a flag
// for each column that may be long, which is true if the cell really is null, and then the witnesses.
func (p *rowPlan) withholding(cellBytes int) *rowPlan {
	var selections, flags []string
	for place, name := range p.names {
		selections = append(selections, p.selection(p.columns[place], p.name(name)))
	}
	witnesses := p.witnesses(selections)
	for _, place := range p.longPlaces() {
		selections[place] = fmt.Sprintf("CASE WHEN %s <= %d THEN %s END", p.sizeOf(place), cellBytes, selections[place])
		flags = append(flags, p.nullTest(place))
	}
	return p.selecting(slices.Concat(selections, flags, witnesses))
}

// nullTest avoids PostgreSQL's IS NULL, which is also true of a composite value whose fields are all null.
func (p *rowPlan) nullTest(place int) string {
	quoted := p.name(p.names[place])
	if p.columns[place].compound {
		return "pg_catalog.num_nulls(" + quoted + ")"
	}
	return quoted + " IS NULL"
}

// decodeOrdinary ends the row in one more cell, which says whether any of the others was withheld.
func (p *readPlan) decodeOrdinary(raw []driver.Value) []scalar {
	width := len(p.columns)
	withheld := false
	for i, place := range p.long {
		withheld = withheld || raw[place] == nil && !isTrue(textOf(raw[width+i]))
	}
	row := make([]scalar, width+1)
	for place, c := range p.columns {
		row[place] = c.decode(raw[place])
	}
	row[width] = boolScalar(withheld)
	return row
}

// pickWhole is pick for rows from decodeOrdinary. It gives errRowTooLarge for one that had a cell withheld.
func (p *readPlan) pickWhole(rows [][]scalar, scope []scalar) ([]scalar, error) {
	row, err := p.pick(rows, scope)
	if err != nil {
		return nil, err
	}
	width := len(p.columns)
	if row[width] == boolScalar(true) {
		return nil, errRowTooLarge
	}
	return row[:width], nil
}

// readLarge measures a row before it waits for a turn, so that one over the limit is refused at once.
func (r *rowReader) readLarge(ctx context.Context, plan *readPlan, scope []scalar) (row []scalar, err error) {
	if err := r.pool.with(ctx, func(l *link) error { return plan.checkSize(ctx, l, scope) }); err != nil {
		return nil, err
	}
	err = inRowTurn(ctx, func() error {
		// It may have grown since.
		rows, err := r.fetch(ctx, plan, plan.numbering(plan.withholding(maxRowBytes).selectRow(scope)), false)
		if err != nil {
			return err
		}
		row, err = plan.pickWhole(rows, scope)
		return err
	})
	return row, err
}

func (p *readPlan) checkSize(ctx context.Context, l *link, scope []scalar) error {
	var sizes []string
	for _, place := range p.long {
		sizes = append(sizes, p.sizeOf(place))
	}
	s := p.selecting(sizes).selectRow(scope)
	rows, err := l.queryTexts(ctx, l.number(s.text), s.args...)
	if len(rows) == 0 {
		return err
	}
	total, most, largest := 0, 0, ""
	for i, place := range p.long {
		bytes, _ := strconv.Atoi(rows[0][i]) // null has none
		total += bytes
		if bytes > most {
			most, largest = bytes, p.names[place]
		}
	}
	if total > maxRowBytes {
		return errRowTooLarge.because("its largest column is %s.%s", p.table.name, largest)
	}
	return err
}

// runWithinMemory gives up a search at its first large row, and runs it again in its turn.
func (r *rowReader) runWithinMemory(ctx context.Context, search *compiledSearch) (found []foundRow, err error) {
	run := func(inTurn bool) error {
		return r.pool.with(ctx, func(l *link) (err error) {
			found, err = search.run(ctx, l, inTurn)
			return err
		})
	}
	err = run(false)
	if err != nil || !slices.ContainsFunc(found, foundRow.isLarge) {
		return found, err
	}
	found = nil
	err = inRowTurn(ctx, func() error { return run(true) })
	// Only the first can be on this page: a large row that follows another starts the next.
	if len(found) > 0 && found[0].bytes > maxRowBytes {
		return nil, errRowTooLarge
	}
	return found, err
}

func (row foundRow) isLarge() bool { return row.bytes > maxResultBytes }
