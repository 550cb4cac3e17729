//go:build !minimal

package main

import (
	"fmt"
	"slices"
	"strings"
)

// This file leaves a table for a person to decide: where no path leads to the tenant, and where the one that does
// may lead to the wrong one. Names count here, and only ever to ask.

var (
	// One of these may act in a tenant that is not their own, as a supplier's user or the operator's staff do.
	personNouns = strings.Fields("user person people member membership staff employee admin agent author profile")
	// A reference with one of these words says where a row is for now, and not whose it is.
	passingWords = strings.Fields("current default last active selected previous")
)

type tableSet map[*inspectedTable]bool

// ownedAmong adds, to the tables that have their tenant, those whose every row leads to one however far away.
func (p *scopePlan) ownedAmong(open []*inspectedTable) tableSet {
	owned := tableSet{}
	for t := range p.distance {
		owned[t] = true
	}
	leadsOn := func(r relation) bool { return owned[r.parent] && (r.isRequired() || r.repeats(p.chosen[r.child])) }
	for before := 0; len(owned) > before; {
		before = len(owned)
		for _, t := range open {
			if slices.ContainsFunc(p.relations[t], leadsOn) {
				owned[t] = true
			}
		}
	}
	return owned
}

func (r relation) namesPerson() bool {
	isByWhom := slices.Contains(nameWords(r.columns[len(r.columns)-1]), "by")
	return isByWhom || slices.Contains(personNouns, lastWord(nounOf(r.parent.Name)))
}

// doubtOwnColumn looks again at a column that was taken without having the tenant's name.
func (p *scopePlan) doubtOwnColumn(t *inspectedTable, owned tableSet) {
	column := p.scopes[t].TenantKey
	if p.isCalledLikeTenant(t) {
		p.doubtTenantTable(t)
		return
	}
	if column == "" || p.isNamedForTenant(t, column) {
		return
	}
	r, err := p.found.soleRelation(t, []string{column}, p.relations[t])
	if err == nil && column != p.tenantKeyIn(t) {
		p.doubtReference(r, owned)
	}
}

// doubtTenantTable keeps tenant 7 from the seventh row of a table that merely shares a name with the tenants'.
func (p *scopePlan) doubtTenantTable(t *inspectedTable) {
	isTenantColumn := func(column string) bool { return p.isNamedForTenant(t, column) && !t.hasSoleKey(column) }
	isNamesake := func(other *inspectedTable) bool { return other != t && p.isCalledLikeTenant(other) }
	if slices.ContainsFunc(t.columnNames(), isTenantColumn) || slices.ContainsFunc(p.found.tables(), isNamesake) {
		const reason = "only its name says that it holds the tenants; if it does not, use `init --table`"
		flag := "--tenant-table " + shellWord(p.found.label(t))
		p.scopes[t] = tableScope{Reason: reason, Flags: []string{flag}}
	}
}

// doubtReference withdraws the scope that r has given its table, if r may name someone other than a row's owner.
func (p *scopePlan) doubtReference(r relation, owned tableSet) {
	t := r.child
	if _, isChosen := p.chosen[t]; isChosen {
		return
	}
	isToTenants := r.parent == p.found.tableAt(p.tenant.identifies)
	isPassing := slices.ContainsFunc(nameWords(r.columns[0]), func(word string) bool {
		return slices.Contains(passingWords, word)
	})
	rivals := slices.DeleteFunc(slices.Clone(p.relations[t]), func(other relation) bool {
		isNoRival := other.repeats(r) || other.parent == t || other.namesPerson() || !owned[other.parent]
		return isNoRival || isToTenants && !other.isRequired()
	})
	isSideways := isToTenants && !p.isUsualReference(r) || !isToTenants && r.namesPerson()
	if isPassing || isSideways && len(rivals) > 0 {
		reason := joinNames(r.columns) + " may lead to another tenant than the row's own"
		p.scopes[t] = tableScope{Reason: reason, Flags: p.viaFlags(append(rivals, r))}
	}
}

// isUsualReference reports whether another table refers to the same parent by the same name.
func (p *scopePlan) isUsualReference(r relation) bool {
	isAlike := func(other relation) bool { return other.parent == r.parent && slices.Equal(other.columns, r.columns) }
	for t, relations := range p.relations {
		if t != r.child && slices.ContainsFunc(relations, isAlike) {
			return true
		}
	}
	return false
}

// explain says why no path leads from t to the tenant.
func (p *scopePlan) explain(t *inspectedTable) {
	leadsNowhere := func(r relation) bool { return !p.leadsToTenant(r.parent) }
	isTooFar := func(r relation) bool { return p.distance[r.parent] == mostParents }
	optional := slices.DeleteFunc(slices.Clone(p.relations[t]), leadsNowhere)
	all := slices.Concat(optional, slices.DeleteFunc(p.undeclaredRelations(t), leadsNowhere))
	scope := tableScope{Flags: p.viaFlags(slices.DeleteFunc(slices.Clone(all), isTooFar))}
	chosen, isChosen := p.chosen[t]
	misnamed := p.scopes[t].Reason
	switch {
	case misnamed != "":
		scope.Reason = misnamed + "; `init --table` can give it a --tenant-env of its own"
	case isChosen:
		scope.Reason = fmt.Sprintf("%s does not lead to a tenant within %d tables", chosen.parent.Name, mostParents)
	case len(slices.DeleteFunc(optional, isTooFar)) > 0:
		scope.Reason = "its foreign key may be null, and such a row would be nobody's"
	case scope.Flags != nil:
		scope.Reason = "it declares no foreign key that leads to a tenant"
	case len(all) > 0:
		scope.Reason = fmt.Sprintf("the tenant is more than %d tables away, which takes a view", mostParents)
	default:
		scope = p.offerToShare(t)
	}
	p.scopes[t] = scope
}

func (p *scopePlan) offerToShare(t *inspectedTable) tableScope {
	scope := tableScope{Flags: []string{"--share " + shellWord(p.found.label(t))}, mayHaveTenant: true}
	switch column := t.referenceToAnyTable(); {
	case t.Type != "table":
		scope.Reason = "it has no tenant column, and may be a view of every tenant's rows"
	case column != "":
		scope.Reason = column + " may name a row of any table, and so of any tenant"
	case t.hiddenKeys > 0 || slices.ContainsFunc(t.ForeignKeys, p.found.cannotFollow):
		scope.Reason = "it has a foreign key that cannot be followed from here, and may lead to a tenant"
	default:
		scope.Reason = "no column or foreign key leads to a tenant"
		scope.mayHaveTenant = false
	}
	return scope
}

// referenceToAnyTable finds a column such as record_id beside record_type, or Django's object_id.
func (t *inspectedTable) referenceToAnyTable() string {
	var names []string
	for _, c := range t.Columns {
		names = append(names, plainName(c.Name))
	}
	for n, name := range names {
		stem, isID := strings.CutSuffix(name, "_id")
		isTyped := slices.Contains(names, stem+"_type") || stem == "object" && slices.Contains(names, "content_type_id")
		if parent, _ := t.parentOf(t.Columns[n].Name); isID && isTyped && parent == "" {
			return t.Columns[n].Name
		}
	}
	return ""
}

func (s tableScope) seemsNobodys() bool { return s.mayOnlyBeShared() && !s.mayHaveTenant }

// awaitParent withdraws the offer to share a table whose parent may yet turn out to have a tenant.
func (p *scopePlan) awaitParent(t *inspectedTable) (changed bool) {
	if !p.scopes[t].seemsNobodys() {
		return false
	}
	for _, r := range slices.Concat(p.relations[t], p.undeclaredRelations(t)) {
		if above := p.scopes[r.parent]; above.Reason != "" && !above.seemsNobodys() {
			p.scopes[t] = undecidedBelow(r.parent, above)
			return true
		}
	}
	return false
}

func undecidedBelow(parent *inspectedTable, above tableScope) tableScope {
	return tableScope{Reason: "its parent " + parent.Name + " is undecided", Flags: above.Flags, mayHaveTenant: true}
}

// undeclaredRelations are those that only the names suggest. They are offered, and never taken unasked.
func (p *scopePlan) undeclaredRelations(t *inspectedTable) (relations []relation) {
	for _, c := range t.Columns {
		isDeclared := func(r relation) bool { return slices.Contains(r.columns, c.Name) }
		if lastWord(c.Name) != "id" || slices.ContainsFunc(p.relations[t], isDeclared) {
			continue
		}
		for _, parent := range p.namedParents(t, c.Name) {
			relations = append(relations, relation{child: t, parent: parent, columns: []string{c.Name}})
		}
	}
	return relations
}

// namedParents are the tables that a column is best named for: orders for order_id or for first_order_id, or else
// shop_orders.
func (p *scopePlan) namedParents(t *inspectedTable, column string) []*inspectedTable {
	if p.called == nil {
		p.called = tablesByNoun(p.found)
	}
	isItself := func(other *inspectedTable) bool { return other == t }
	for _, noun := range endingsOf(nounOf(column)) {
		parents := slices.DeleteFunc(slices.Clone(p.called[noun]), isItself)
		for _, best := range []string{noun, withPrefixOf(t.Name, noun)} {
			isWorse := func(other *inspectedTable) bool { return nounOf(other.Name) != best }
			if better := slices.DeleteFunc(slices.Clone(parents), isWorse); len(better) > 0 {
				return better
			}
		}
		if len(parents) > 0 && noun == nounOf(column) {
			return parents
		}
	}
	return nil
}

// tablesByNoun has each table with a key of one column under every ending of its name.
func tablesByNoun(found *inspection) map[string][]*inspectedTable {
	called := map[string][]*inspectedTable{}
	for _, t := range found.tables() {
		for _, noun := range endingsOf(nounOf(t.Name)) {
			if len(t.PrimaryKey) == 1 {
				called[noun] = append(called[noun], t)
			}
		}
	}
	return called
}

// endingsOf gives shop_line_item, line_item and item.
func endingsOf(noun string) (endings []string) {
	for noun != "" {
		endings = append(endings, noun)
		_, noun, _ = strings.Cut(noun, "_")
	}
	return endings
}
