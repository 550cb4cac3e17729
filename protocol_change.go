package main

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
)

// This file holds the change, and the change set that records one as it was proposed.

const (
	opUpdate = "update"
	opInsert = "insert"
	opDelete = "delete"
)

// noRow stands where the place of a row would.
const noRow = -1

// change is an ordered list of row operations on one source. They commit together, or not at all.
type change struct {
	Source     changeSource
	Operations []operation
}

type changeSource struct {
	Kind     string `json:"kind"`
	SourceID string `json:"source_id"`
}

const sourceKindPrefix = "external_"

func (s changeSource) engine() string { return strings.TrimPrefix(s.Kind, sourceKindPrefix) }

// operation is what a change does to one row.
type operation struct {
	Kind string `json:"kind"`
	Step string `json:"step,omitempty"`
	// An insert's key is null where only the apply can know it.
	rowTarget
	Tenant columnValue `json:"tenant"`
	reach
	AllowedColumns []string `json:"allowed_columns,omitempty"`

	// What the row must still hold. Version is one of Before, or a hash of them all.
	Before  cells       `json:"before,omitempty"`
	Version columnValue `json:"expected_version,omitzero"`
	// AnyVersion is set when all that the model chose is relative, so that it holds for a newer row too.
	AnyVersion bool `json:"any_version,omitempty"`

	// What it assigns.
	Patch    cells             `json:"patch,omitempty"`
	Add      cells             `json:"add,omitempty"` // differences, to the values in the locked row
	SetToNow []string          `json:"set_to_now,omitempty"`
	FromStep map[string]string `json:"from_step,omitempty"` // columns that get the key of an earlier step's new row

	valueNotes
}

// valueNotes say how an operation's values came about.
type valueNotes struct {
	// Requested holds a patch value as the tool gave it, where the column's type spells it otherwise.
	Requested cells    `json:"requested,omitempty"`
	Generated []string `json:"generated,omitempty"` // the columns that were given a new UUID
	// References are the foreign keys' columns that must stay within the scope.
	References []string `json:"references,omitempty"`
	// StoredForms hashes an old value as it was stored, where Before does not tell. A revert must match it.
	StoredForms map[string]string `json:"stored_forms,omitempty"`
	// RestoredForms is, in a revert, the StoredForms of its original.
	RestoredForms map[string]string `json:"restored_forms,omitempty"`
}

// isOn ignores case, as SQLite does in the names of tables.
func (op *operation) isOn(schema, table string) bool {
	return strings.EqualFold(op.Schema, schema) && strings.EqualFold(op.Table, table)
}

// keyWithTenant is the row's key, and its tenant or its parent.
func (op *operation) keyWithTenant() rowKey {
	if op.Kind == opInsert {
		return op.placedBy(op.PrimaryKey, op.Patch)
	}
	return op.placedBy(op.PrimaryKey, op.Before)
}

// assigned lists every column that the operation gives a value.
func (op *operation) assigned() []string {
	columns := slices.Concat(sortedKeys(op.Patch), sortedKeys(op.Add), op.SetToNow, sortedKeys(op.FromStep))
	slices.Sort(columns)
	return columns
}

// replaced lists the columns whose old values a revert puts back. It sets the clock's columns anew where the
// old time would be wrong: in the version, and beside a difference, which later changes may have followed.
func (op *operation) replaced() []string {
	return slices.DeleteFunc(op.assigned(), func(column string) bool {
		_, isRelative := op.Add[column]
		isSetAnew := op.AnyVersion || column == op.Version.Column
		return isRelative || isSetAnew && slices.Contains(op.SetToNow, column)
	})
}

// takeTrueOldValues puts in what an apply found in the row, which beside a difference may not be what was reviewed.
func (op *operation) takeTrueOldValues(found cells) {
	if !op.AnyVersion {
		return
	}
	op.Before = maps.Clone(op.Before)
	op.StoredForms = maps.Clone(op.StoredForms)
	for column, value := range found {
		if value != op.Before[column] {
			op.Before[column] = value
			delete(op.StoredForms, column)
		}
	}
}

// keyFromPatch is as much of a new row's key as is known before it is inserted.
func (op *operation) keyFromPatch() rowKey {
	key := slices.Clone(op.PrimaryKey)
	for i, part := range key {
		key[i].Value = op.Patch[part.Column]
		if part.Column == op.Tenant.Column {
			key[i].Value = op.Tenant.Value
		}
	}
	return key
}

// requested is the patch as it was asked for.
func (op *operation) requested() cells {
	patch := maps.Clone(op.Patch)
	for column := range patch {
		if asked, respelt := op.Requested[column]; respelt {
			patch[column] = asked
		}
	}
	return patch
}

// appliedTo gives the patch together with what the differences make of a row. It leaves out a difference
// to what is no number.
func (op *operation) appliedTo(row cells) cells {
	values := make(cells, len(op.Patch)+len(op.Add))
	maps.Copy(values, op.Patch)
	for column, difference := range op.Add {
		if sum, ok := addScalars(row[column], difference); ok {
			values[column] = sum
		}
	}
	return values
}

// addScalars keeps the first number's form: text stays text, and keeps its decimal places.
func addScalars(number, difference scalar) (scalar, bool) {
	x, xOK := number.decimal()
	y, yOK := difference.decimal()
	if !xOK || !yOK {
		return scalar{}, false
	}
	sum := x.plus(y)
	if number.kind == jsonNumber && sum.exactInFloat() {
		return numberScalar(sum.String()), true
	}
	_, places, _ := strings.Cut(number.text, ".")
	return stringScalar(sum.format(len(places))), true
}

func (d decimal) negated() decimal {
	d.negative = !d.negative && (d.whole != "" || d.fraction != "")
	return d
}

func (d decimal) magnitude() decimal {
	d.negative = false
	return d
}

// after is what a person should expect the guarded and assigned columns to hold.
func (op *operation) after() cells {
	row := maps.Collect(maps.All(op.Before))
	maps.Copy(row, op.appliedTo(op.Before))
	return row
}

// rowValuesPair is a row before and after an operation. An insert has no before, and a delete no after.
type rowValuesPair struct{ before, after cells }

// valuesOn is what the operation makes of a row.
func (op *operation) valuesOn(row cells) rowValuesPair {
	if op.Kind == opDelete {
		return rowValuesPair{before: row}
	}
	on := *op
	on.Before = row
	return rowValuesPair{row, on.after()}
}

// isPlainUpdate reports whether the v1 documents can say all of the operation.
func (op *operation) isPlainUpdate() bool {
	computes := op.Add != nil || op.SetToNow != nil || op.FromStep != nil
	return op.Kind == opUpdate && op.Step == "" && !computes && !op.AnyVersion && op.reach.isEmpty()
}

// plainUpdate returns the change's only operation if the v1 documents can carry it, and otherwise nil.
func (c *change) plainUpdate() *operation {
	if len(c.Operations) == 1 && c.Operations[0].isPlainUpdate() {
		return &c.Operations[0]
	}
	return nil
}

// steps gives each step's operations, which share a kind and a table, with the place of the first.
func (c *change) steps() iter.Seq2[int, []operation] {
	return func(yield func(int, []operation) bool) {
		for start := 0; start < len(c.Operations); {
			first := &c.Operations[start]
			end := start + 1
			for end < len(c.Operations) && first.sharesStepWith(&c.Operations[end]) {
				end++
			}
			if !yield(start, c.Operations[start:end]) {
				return
			}
			start = end
		}
	}
}

func (op *operation) sharesStepWith(other *operation) bool {
	return op.Step == other.Step && op.Kind == other.Kind && op.sharesTableWith(other)
}

// sharesTableWith reports whether two operations find their rows by the same columns of the same table.
func (op *operation) sharesTableWith(other *operation) bool {
	sameColumn := func(a, b columnValue) bool { return a.Column == b.Column }
	return op.Schema == other.Schema && op.Table == other.Table && op.Tenant.Column == other.Tenant.Column &&
		slices.EqualFunc(op.PrimaryKey, other.PrimaryKey, sameColumn) && op.reach.equals(other.reach)
}

func (c *change) count(kind string) (operations int) {
	for i := range c.Operations {
		if c.Operations[i].Kind == kind {
			operations++
		}
	}
	return operations
}

// alters reports whether an update may give any of the columns another value.
func (op *operation) alters(columns []string) bool {
	return op.Kind == opUpdate && slices.ContainsFunc(op.assigned(), func(name string) bool {
		value, isPatched := op.Patch[name]
		old, isKnown := op.Before[name]
		return containsFold(columns, name) && !(isPatched && isKnown && value == old && op.Add[name].isNull())
	})
}

// addsUp reports whether the operation, made again, would write more: a new row, or a further difference.
func (op operation) addsUp() bool { return op.Kind == opInsert || op.AnyVersion }

// stopsARepeat reports whether the operation, once it is made, no longer finds the row that it expects.
func (op operation) stopsARepeat() bool {
	if op.addsUp() {
		return false
	}
	for column, value := range op.appliedTo(op.Before) {
		if !sameMeaning(value, op.Before[column]) {
			return true
		}
	}
	return op.Kind == opDelete
}

// couldBeMadeTwice is true of a change that nothing but its receipt keeps from that.
func (c *change) couldBeMadeTwice() bool {
	return slices.ContainsFunc(c.Operations, operation.addsUp) &&
		!slices.ContainsFunc(c.Operations, operation.stopsARepeat)
}

// isWellFormed is what any reader of a stored change may rely on.
func (c *change) isWellFormed() bool {
	for i := range c.Operations {
		op := &c.Operations[i]
		assigned := op.assigned()
		assigns := len(assigned) > 0
		assignsTwice := len(slices.Compact(assigned)) < len(assigned)
		fitsKind := op.Kind == opUpdate && assigns || op.Kind == opInsert || op.Kind == opDelete && !assigns
		if len(op.PrimaryKey) == 0 || !fitsKind || assignsTwice || !op.hasSoundPath() {
			return false
		}
	}
	return len(c.Operations) > 0
}

// effectHash identifies what a change writes and where. The source keeps it in the receipt.
func (c *change) effectHash(proposalID string) string {
	parts := []any{proposalID}
	for i := range c.Operations {
		op := &c.Operations[i]
		parts = append(parts, op.rowTarget, op.Tenant, op.Patch)
		if !op.isPlainUpdate() {
			parts = append(parts, op.Kind, op.Add, op.SetToNow, op.FromStep)
		}
		if !op.reach.isEmpty() {
			parts = append(parts, op.reach)
		}
	}
	return toJSON(parts).canonicalHash()
}

// intent is what two calls must share to be the same call. It leaves out a generated UUID, and
// the state of a row that the operation does not depend on.
func (op operation) intent() operation {
	generated := op.Generated
	op.valueNotes = valueNotes{}
	if generated != nil {
		op.Patch = maps.Clone(op.Patch)
		maps.DeleteFunc(op.Patch, func(column string, _ scalar) bool { return slices.Contains(generated, column) })
		isGenerated := func(part columnValue) bool { return slices.Contains(generated, part.Column) }
		op.PrimaryKey = slices.DeleteFunc(slices.Clone(op.PrimaryKey), isGenerated)
	}
	if op.AnyVersion {
		op.Version = columnValue{}
		op.Before = maps.Clone(op.Before)
		maps.DeleteFunc(op.Before, func(column string, _ scalar) bool {
			_, isPatched := op.Patch[column]
			return !isPatched
		})
	}
	return op
}

// objectID names the change's rows in one short string. A new row has no key yet, so its values tell it from others.
func (c *change) objectID() string {
	first := &c.Operations[0]
	if len(c.Operations) == 1 && first.Kind != opInsert {
		return first.PrimaryKey.objectID()
	}
	var rows [][]string
	name := "new"
	for place, operations := range c.steps() {
		rows = append(rows, sortedRowNames(operations))
		if place == 0 && first.Kind != opInsert {
			name = rows[0][0]
		}
	}
	if more := len(c.Operations) - 1; more > 0 {
		name = fmt.Sprint(name, " +", more)
	}
	return name + " #" + shortHash(toJSON(rows).canonicalHash(), 12)
}

// sortedRowNames is the same for a set in whatever order the model lists it.
func sortedRowNames(operations []operation) []string {
	names := make([]string, len(operations))
	for i, op := range operations {
		names[i] = op.PrimaryKey.objectID()
		if op.Kind == opInsert {
			patch := maps.Collect(maps.All(op.intent().Patch)) // an empty patch is stored as none
			names[i] = toJSON(patch).canonicalHash()
		}
	}
	slices.Sort(names)
	return names
}

// changeSet is a proposal as it was made. It never changes: its hash is what a
// person approves, and all that happens later is recorded in the ledger's events.
type changeSet struct {
	changeHeader
	change
	Evidence changeEvidence
	changeTrailer
}

type changeHeader struct {
	ProposalID      string `json:"proposal_id"`
	ProposalVersion int    `json:"proposal_version"`
	Action          string `json:"action"`
	Mode            string `json:"mode"`
	Principal       struct {
		ID     string `json:"id"`
		Source string `json:"source"`
	} `json:"principal"`
	Scope struct {
		TenantID       string `json:"tenant_id"`
		BusinessObject string `json:"business_object"`
		ObjectID       string `json:"object_id"`
	} `json:"scope"`
}

type changeTrailer struct {
	Approval  changeApproval `json:"approval"`
	Writeback struct {
		Status   string `json:"status"`
		Mode     string `json:"mode"`
		Executor string `json:"executor,omitempty"`
	} `json:"writeback"`
	SourceDatabaseMutated bool `json:"source_database_mutated"`
	Integrity             struct {
		ProposalHash string `json:"proposal_hash"`
	} `json:"integrity"`
	CreatedAt string `json:"created_at"`
}

type changeEvidence struct {
	BundleID         string         `json:"bundle_id"`
	QueryFingerprint string         `json:"query_fingerprint"`
	Items            []evidenceItem `json:"items"`
	// The agent's own words, which a reviewer sees as such.
	Rationale string    `json:"rationale,omitempty"`
	Arguments jsonValue `json:"arguments,omitzero"`

	Bindings cells `json:"bindings,omitempty"` // the trusted values that the capability used
	// ReferenceBindings are those that only the scopes of referenced tables use.
	ReferenceBindings cells  `json:"reference_bindings,omitempty"`
	Task              string `json:"task,omitempty"`    // of the queue, if one made it
	Reverts           string `json:"reverts,omitempty"` // the applied proposal that this one undoes

	// Row security is told these at apply: the proposer's claims as JSON, and in a revert its original's principal.
	Claims  string `json:"claims,omitempty"`
	ActsFor string `json:"acts_for,omitempty"`
}

// evidenceItem binds the proposal to the content of the evidence that it cites.
type evidenceItem struct {
	Kind  string `json:"kind"`
	ID    string `json:"id,omitempty"` // an object's, with the scope that it lies in
	Scope string `json:"scope,omitempty"`
	Hash  string `json:"hash"`
}

type changeApproval struct {
	Status       string `json:"status"`
	RequiredRole string `json:"required_role,omitempty"`
	Signatures   int    `json:"required_signatures,omitempty"`
	ExpiresAt    string `json:"expires_at,omitempty"`
}

func (c *changeSet) overdue() bool {
	return c.Approval.ExpiresAt != "" && c.Approval.ExpiresAt <= nowInstant()
}

// proposalHash covers every field of a change set's document but the one that holds it.
func proposalHash(document jsonValue) string { return document.without("integrity").canonicalHash() }

// changeDocument is a change set's wire form. Version 1 spreads its one operation over several members,
// and version 2 lists its operations.
type changeDocument struct {
	SchemaVersion string `json:"schema_version"`
	changeHeader
	Source     documentSource   `json:"source"`
	Operations []operation      `json:"operations,omitzero"`
	Before     cells            `json:"before,omitzero"`
	Patch      cells            `json:"patch,omitzero"`
	After      cells            `json:"after,omitzero"`
	Guards     changeGuards     `json:"guards,omitzero"`
	Evidence   documentEvidence `json:"evidence"`
	changeTrailer
}

type documentSource struct {
	changeSource
	rowTarget
}

type documentEvidence struct {
	changeEvidence
	valueNotes
}

type changeGuards struct {
	Tenant          columnValue `json:"tenant"`
	AllowedColumns  []string    `json:"allowed_columns"`
	ExpectedVersion columnValue `json:"expected_version"`
}

func (c *changeSet) document() *changeDocument {
	d := &changeDocument{changeHeader: c.changeHeader, changeTrailer: c.changeTrailer}
	d.Source.changeSource = c.Source
	d.Evidence.changeEvidence = c.Evidence
	op := c.plainUpdate()
	if op == nil {
		d.SchemaVersion, d.Operations = changeSetVersion2, c.Operations
		return d
	}
	d.SchemaVersion = changeSetVersion
	d.Source.rowTarget = op.rowTarget
	d.Before, d.Patch, d.After = op.Before, op.Patch, op.after()
	d.Guards = changeGuards{op.Tenant, op.AllowedColumns, op.Version}
	d.Evidence.valueNotes = op.valueNotes
	return d
}

func (c *changeSet) MarshalJSON() ([]byte, error) { return marshal(c.document()), nil }

// readDocument refuses a document that says two things, such as an `after` that does not follow from its patch.
func (c *changeSet) readDocument(written jsonValue) error {
	var d changeDocument
	if err := written.decodeInto(&d); err != nil {
		return err
	}
	*c = changeSet{
		changeHeader:  d.changeHeader,
		change:        change{d.Source.changeSource, d.Operations},
		Evidence:      d.Evidence.changeEvidence,
		changeTrailer: d.changeTrailer,
	}
	if d.SchemaVersion == changeSetVersion2 && d.Patch == nil && c.plainUpdate() == nil {
		return nil
	}
	op := operation{
		Kind:           opUpdate,
		rowTarget:      d.Source.rowTarget,
		Tenant:         d.Guards.Tenant,
		AllowedColumns: d.Guards.AllowedColumns,
		Before:         d.Before,
		Version:        d.Guards.ExpectedVersion,
		Patch:          d.Patch,
		valueNotes:     d.Evidence.valueNotes,
	}
	if d.SchemaVersion != changeSetVersion || d.Operations != nil || !maps.Equal(d.After, op.after()) {
		return errors.New("its members do not agree with each other or with its version")
	}
	c.Operations = []operation{op}
	return nil
}
