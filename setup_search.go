//go:build !minimal

package main

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
)

// This file makes a table's search, gives its tools names and descriptions, and links them along foreign keys.

var withoutAccents = strings.NewReplacer(strings.Fields(`ä ae ö oe ü ue ß ss æ ae œ oe ø o å a à a á a â a ã a ç c
	è e é e ê e ë e ì i í i î i ï i ñ n ò o ó o ô o õ o ù u ú u û u ý y`)...)

// portableName makes of a database's name one that every client takes for a tool or an argument.
// Where letters are lost, as in 订单, a hash keeps it apart from others.
func portableName(name string) string {
	var latin strings.Builder
	for _, r := range name {
		if r > unicode.MaxASCII {
			r = unicode.ToLower(r)
		}
		latin.WriteString(withoutAccents.Replace(string(r)))
	}
	portable := plainName(latin.String())
	isLost := func(r rune) bool { return r > unicode.MaxASCII }
	if portable == "" || strings.ContainsFunc(latin.String(), isLost) {
		portable = strings.TrimPrefix(portable+"_"+shortHash(hashFields(name), 6), "_")
	}
	if !isIdentifier(portable) { // it starts with a digit
		return "n" + portable
	}
	return portable
}

func (s *spec) searchName() string {
	namespace, object := s.names()
	if object == portableName(singular(s.Table)) {
		return namespace + ".find_" + portableName(s.Table)
	}
	return namespace + ".find_" + pluralOf(object)
}

// pluralOf leaves alone a noun that ends in s or a digit.
func pluralOf(noun string) string {
	stem, endsInY := strings.CutSuffix(noun, "y")
	switch {
	case endsInY && stem != "" && !strings.ContainsAny(stem[len(stem)-1:], "aeiou"):
		return stem + "ies"
	case strings.TrimRight(noun, "s0123456789") != noun:
		return noun
	case strings.HasSuffix(noun, "x") || strings.HasSuffix(noun, "ch") || strings.HasSuffix(noun, "sh"):
		return noun + "es"
	}
	return noun + "s"
}

// searchTool reaches the rows that the read tool does, and has the same columns under their own names.
func (s *spec) searchTool() capability {
	read := s.readTool()
	search := capability{Name: s.searchName(), Kind: "search", Target: read.Target}
	search.Description = s.describe("Find and summarise rows of")
	search.Target.Scope = s.Scope
	search.Translation.order = read.VisibleColumns
	for _, name := range read.VisibleColumns {
		var p property
		if written := joinPath(name); written != name {
			p.Internal = written
		}
		if c := s.inspected.columnLike(name); c != nil {
			p.Type = typeForModel(c.described)
			p.Description = asDescription(c.Comment)
		}
		put(&search.Translation.Properties, name, p)
	}
	return search
}

// typeForModel says what a column's values are, in the same words on every engine.
func typeForModel(c *column) string {
	const mostLabels = 20
	switch {
	case c == nil: // the inspection was read from a file
		return ""
	case c.flag:
		return "boolean"
	case c.kind == kindEnum && len(c.labels) <= mostLabels:
		return "one of " + strings.Join(c.labels, "|")
	}
	words := map[columnKind]string{
		kindText: "text", kindInteger: "integer", kindDecimal: "decimal", kindFloat: "number", kindBool: "boolean",
		kindTimestamp: "timestamp", kindDate: "date", kindTime: "time", kindUUID: "uuid", kindEnum: "enum",
		kindSet: "set", kindBinary: "bytes",
	}
	return cmp.Or(words[c.kind], strings.ToLower(c.typeName))
}

// writtenForm keeps a search's properties in their columns' order, which is that of its rows.
func writtenForm(tool capability) jsonValue {
	written := toJSON(tool)
	if !tool.searches() {
		return written
	}
	var properties []jsonValue
	for _, name := range tool.Translation.order {
		properties = append(properties, member(name, tool.Translation.Properties[name]))
	}
	written.member("translation").set("properties", jsonRecord(properties...))
	return written
}

// describe is "", for the generated description, unless the table has a comment or a name that its tools' names hide.
func (s *spec) describe(action string) string {
	if s.inspected == nil {
		return ""
	}
	comment := asDescription(s.inspected.Comment)
	if comment == "" && portableName(s.Table) == plainName(s.Table) {
		return ""
	}
	return strings.TrimSpace(action + " " + s.Table + ". " + comment)
}

var urlWithLogin = lazyPattern(`(?i)\S*(\b(postgres(ql)?|mysql|mariadb|sqlite)://|://[^\s/]*@)\S*`)

// asDescription makes one short line of a comment, without any URL that could hold a password.
func asDescription(comment string) string {
	const mostLetters = 400
	line := strings.Join(strings.Fields(urlWithLogin().ReplaceAllString(comment, "(a URL)")), " ")
	if letters := []rune(line); len(letters) > mostLetters {
		return string(letters[:mostLetters]) + "…"
	}
	return line
}

// nameApart finds another word for a table's rows where the usual one would give it another table's tool names,
// as with order and orders, or users in two schemas.
func (d *configDraft) nameApart(s *spec) {
	if s.ObjectName != "" || s.ReadTool != "" {
		return
	}
	_, usual := s.names()
	candidates := []string{usual, portableName(s.Table)}
	if holder := d.otherHolderOfNames(s); holder.table != "" && holder.schema != s.Schema {
		prefix := portableName(s.Schema) + "_"
		candidates = []string{prefix + usual, prefix + portableName(s.Table)}
	}
	for _, object := range append(candidates, usual+"_"+shortHash(hashFields(s.Schema, s.Table), 6)) {
		s.ObjectName = object
		if d.otherHolderOfNames(s).table == "" {
			return
		}
	}
}

// otherHolderOfNames gives the table, if there is one, whose tool has the name of the spec's read or search.
func (d *configDraft) otherHolderOfNames(s *spec) tablePath {
	names := []string{underscoreName(s.readTool().Name), underscoreName(s.searchName())}
	for _, tool := range d.document.get("capabilities").items {
		if !slices.Contains(names, underscoreName(tool.get("name").text)) {
			continue
		}
		holder := tablePath{tool.get("target").get("schema").text, tableOf(tool)}
		if holder != (tablePath{s.Schema, s.Table}) {
			return holder
		}
	}
	return tablePath{}
}

// tableTools are the reads and searches of one table that a namespace has.
type tableTools struct {
	all    []*capability
	search *capability // the first
}

// linker gives reads and searches their includes.
type linker struct {
	draft   *configDraft
	tools   map[*inspectedTable]tableTools
	written map[string]*jsonValue // by the tool's name
}

// link adds includes both ways along each relation that has a new search at one end, within that search's source,
// context and namespace. So one that a person has removed stays away. The draft must have been checked.
func (d *configDraft) link(found *inspection, relations map[*inspectedTable][]relation) {
	if len(d.newSearches) == 0 {
		return
	}
	model := d.cfg.capability(d.newSearches[0])
	namespace, _, _ := strings.Cut(model.Name, ".")
	l := linker{draft: d, tools: map[*inspectedTable]tableTools{}, written: d.writtenTools()}
	for _, c := range d.cfg.stepsOn(model.Source) {
		t := found.tableAt(columnPath{schema: c.Target.Schema, table: c.Target.Table})
		if t == nil || c.proposes() || c.Context != model.Context || !strings.HasPrefix(c.Name, namespace+".") {
			continue
		}
		tools := l.tools[t]
		tools.all = append(tools.all, c)
		if c.searches() && tools.search == nil {
			tools.search = c
		}
		l.tools[t] = tools
	}
	for _, t := range found.tables() { // parents come first, so that they get the plain names
		for _, r := range relations[t] {
			l.include(r.child, r.parent, r.columns, r.key, r.parentNames())
		}
	}
	for _, t := range found.tables() {
		for _, r := range relations[t] {
			l.include(r.parent, r.child, r.key, r.columns, r.childNames(relations[t]))
		}
	}
}

func (d *configDraft) writtenTools() map[string]*jsonValue {
	written := map[string]*jsonValue{}
	list := d.document.member("capabilities").items
	for i := range list {
		written[list[i].get("name").text] = &list[i]
	}
	return written
}

// role is what a foreign key calls its parent: billing_address for billing_address_id.
func (r relation) role() string {
	name := portableName(r.columns[len(r.columns)-1])
	for _, ending := range []string{"_id", "_uuid", "_fk"} {
		name = strings.TrimSuffix(name, ending)
	}
	return name
}

// parentNames are in the order of preference. A column that has its key's name, such as code, names no role.
func (r relation) parentNames() []string {
	parent := portableName(singular(r.parent.Name))
	names := []string{r.role(), parent, r.role() + "_row"}
	if len(r.columns) > 1 || strings.EqualFold(r.columns[0], r.key[0]) {
		return append([]string{parent}, names...)
	}
	return names
}

// childNames say which foreign key they follow, where a table has several to one parent, or one to itself.
func (r relation) childNames(siblings []relation) []string {
	children := portableName(r.child.Name)
	byRole := children + "_by_" + r.role()
	names := []string{children, byRole, portableName(r.child.Schema) + "_" + byRole}
	sharesParent := func(other relation) bool { return other.parent == r.parent && !other.repeats(r) }
	if r.child == r.parent || slices.ContainsFunc(siblings, sharesParent) {
		return names[1:]
	}
	return names
}

// include lets the tools of one table bring along rows of another, if both show the columns that join them.
func (l linker) include(from, to *inspectedTable, columns, properties, names []string) {
	search := l.tools[to].search
	if search == nil || !l.isNew(search) && !l.isNew(l.tools[from].search) {
		return
	}
	related := inclusion{Search: search.Name}
	for i, name := range properties {
		if !showsAsItIs(search, name) {
			return
		}
		put(&related.On, name, columns[i])
	}
	entry := toJSON(related)
	for _, tool := range l.tools[from].all {
		isHidden := func(column string) bool { return !showsAsItIs(tool, column) }
		present := l.written[tool.Name].get("include")
		isTheSame := func(other jsonValue) bool {
			return other.get("search").text == search.Name && sameJSON(other.get("on"), entry.get("on"))
		}
		if slices.ContainsFunc(columns, isHidden) || slices.ContainsFunc(present.items, isTheSame) {
			continue
		}
		taken := slices.Concat(from.columnNames(), tool.shown(), present.names())
		lastResort := names[0] + "_" + shortHash(entry.canonicalHash(), 6)
		name := cmp.Or(append(slices.DeleteFunc(slices.Clone(names), func(name string) bool {
			return containsFold(taken, name)
		}), lastResort)...)
		l.written[tool.Name].ensure("include", jsonObject).set(name, entry)
	}
}

// showsAsItIs reports whether a tool shows a column's own value, under the column's name.
func showsAsItIs(c *capability, column string) bool {
	if !c.searches() {
		return c.shows(column)
	}
	p, isProperty := c.Translation.Properties[column]
	isPlain := cmp.Or(p.Internal, column) == joinPath(column) && p.Transform.Pipeline == nil
	return isProperty && isPlain && p.allows("eq") && p.allows("in")
}

func (l linker) isNew(search *capability) bool {
	return search != nil && slices.Contains(l.draft.newSearches, search.Name)
}

// dropBrokenIncludes takes out those that join on a column which a replaced tool no longer shows.
func (d *configDraft) dropBrokenIncludes(replacement capability) {
	for name, tool := range d.writtenTools() {
		includes := tool.member("include")
		if includes == nil {
			continue
		}
		includes.items = slices.DeleteFunc(includes.items, func(entry jsonValue) bool {
			return slices.ContainsFunc(entry.get("on").items, func(pair jsonValue) bool {
				lostColumn := name == replacement.Name && !showsAsItIs(&replacement, pair.text)
				lostProperty := entry.get("search").text == replacement.Name && !showsAsItIs(&replacement, pair.name)
				return lostColumn || lostProperty
			})
		})
		if len(includes.items) == 0 {
			*tool = tool.without("include")
		}
	}
}
