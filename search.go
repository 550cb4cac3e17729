// The search family lets a model find rows and draft changes over several turns: searches, and the
// filters, objects and event lists of the checkpoint graph. It reads sources through guard, and adds
// evidence and checkpoints to the ledger. Only search_validate.go starts a process or makes a call.

package main

import (
	"cmp"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

// searchService is the tools, with what searches and checkpoints keep between calls.
type searchService struct {
	*toolset

	mu       sync.Mutex
	versions map[string]*loadedCheckpoint // recently used, by scope and id
	fetched  map[string]fetchedAsset
	tokenKey string
}

// checkpointScope is a scope: the tenant, the principal and every other value of a trusted context.
type checkpointScope struct {
	*searchService
	checkpointTables
	caller  *caller
	trusted cells
}

func (b *searchService) scopeIn(by *caller, context string) (checkpointScope, error) {
	who, err := by.identityIn(context)
	if err != nil {
		return checkpointScope{}, err
	}
	return b.scopeOf(by, who), nil
}

func (b *searchService) scopeOf(by *caller, who identity) checkpointScope {
	return checkpointScope{
		searchService:    b,
		checkpointTables: b.store.checkpoints(shortHash(rowHash(who.values), 32)),
		caller:           by,
		trusted:          who.values,
	}
}

// recordedQuery is a search as its evidence holds it, from where a page token takes it up again.
type recordedQuery struct {
	FilterID string     `json:"filter_id,omitzero"`
	Rules    []*rule    `json:"rules,omitempty"`
	GroupBy  []string   `json:"group_by,omitempty"`
	Measures []string   `json:"measures,omitempty"`
	Sort     []sortTerm `json:"sort,omitempty"`
	Include  []string   `json:"include,omitempty"`
	Limit    int        `json:"limit"`
	// IsBrief means that the model gave no limit, so that a page is kept to what a context can hold.
	IsBrief bool   `json:"brief,omitzero"`
	AsOf    string `json:"as_of"`
	// Origins says where the properties came from, so that old evidence can be held to today's config.
	Origins map[string]string `json:"origins"`
}

// A search's evidence is these two, so that its query can be read without its rows.
const queryOfSearch, rowsOfSearch = `{"query":`, `,"rows":[`

// isOfSearch cannot be misled by a column called query, which would hold no object.
func isOfSearch(e *evidence) bool { return strings.HasPrefix(string(e.Data), queryOfSearch+"{") }

// search returns one page, once its evidence is recorded.
func (b *searchService) search(ctx context.Context, t *toolCall, args jsonValue) (jsonValue, error) {
	at := b.scopeOf(t.caller, t.who)
	asked, q, err := at.queryFor(t, args)
	if err != nil {
		return jsonValue{}, err
	}
	search, err := at.checkedSearch(ctx, t, q)
	if err != nil {
		return jsonValue{}, err
	}
	found, err := t.reader.runSearch(t.bound(ctx), q, search)
	if err != nil {
		return jsonValue{}, err
	}
	endedLastPage := func(row foundRow) bool { return slices.Equal(row.cursor, q.after) }
	if q.after != nil && slices.ContainsFunc(found, endedLastPage) {
		return jsonValue{},
			errTooComplex.saying("the database cannot page past a value in that order; sort by another property")
	}
	return at.answerPage(ctx, t, asked, q, search, found)
}

// answerPage takes as many of the rows as have room, with their lists of related rows.
func (at checkpointScope) answerPage(
	ctx context.Context, t *toolCall, asked recordedQuery, q searchQuery, search *compiledSearch, found []foundRow,
) (jsonValue, error) {
	room := largestPage
	if asked.IsBrief {
		room = usualPage
	}
	rows := fillPage(shownOf(found[:min(len(found), q.limit)]), room)
	var lists inclusions
	var refusal error
	if asked.Include != nil {
		lists, refusal = at.readLists(ctx, t, asked.Include, search.rowPlan, linksOf(found[:len(rows)]), q.now)
		rows = lists.addTo(rows, room)
	}

	read := evidenceOfSearch(t, search, asked, found[:len(rows)])
	if refusal != nil { // which may tell something of the rows, and does not show them
		return jsonValue{}, cmp.Or(at.recordSearch(read, nil, asked.FilterID), refusal)
	}
	t.noteSighting(read, t.capability, search.sightedIn(found[:len(rows)])...)
	ofLists, included := lists.evidence(len(rows))
	if err := at.recordSearch(read, ofLists, asked.FilterID); err != nil {
		return jsonValue{}, err
	}
	token, err := at.tokenAfter(t, read, found)
	if err != nil {
		return jsonValue{}, err
	}
	return readResult(read, append(pagingKeys(token), included...), jsonList(rows...).named("rows")), nil
}

func shownOf(found []foundRow) []jsonValue {
	rows := make([]jsonValue, len(found))
	for i := range found {
		rows[i] = found[i].shown
	}
	return rows
}

// readResult puts the content last, since a client may show the model only the start of a long result.
func readResult(read *evidence, keys []jsonValue, content jsonValue) jsonValue {
	members := append([]jsonValue{textMember("status", "ok")}, keys...)
	return jsonRecord(append(members,
		textMember("evidence_resource", evidenceURI+read.ID),
		jsonValue{scalar: boolScalar(false), name: "source_database_changed"},
		content)...)
}

// evidenceOfSearch has the rows as the model gets them, without their lists, which have evidence of their own.
func evidenceOfSearch(t *toolCall, search *compiledSearch, asked recordedQuery, found []foundRow) *evidence {
	asked.Origins = t.origins()
	parts := append(make([]string, 0, 2*len(found)+4), queryOfSearch, string(marshal(asked)), rowsOfSearch)
	for i := range found {
		if i > 0 {
			parts = append(parts, ",")
		}
		parts = append(parts, found[i].shown.text)
	}
	read := t.newEvidence(search.fingerprint())
	read.RowCount = len(found)
	read.Data = jsonText(strings.Join(append(parts, "]}"), ""))
	return read
}

// recordSearch commits a search's evidence, and keeps the filter that it names, if any.
func (at checkpointScope) recordSearch(read *evidence, ofLists []*evidence, filterID string) error {
	if filterID == "" {
		return at.store.recordWithLists(read, ofLists)
	}
	if err := at.cite(filterID); err != nil {
		return err
	}
	if err := at.store.recordWithLists(read, ofLists); err != nil {
		return err
	}
	// A prune that began before the commit may not see this evidence. See releaseFilters.
	return at.cite(filterID)
}

// tokenAfter leads to the rows that were found and did not go into the evidence. It is "" if there are none.
func (at checkpointScope) tokenAfter(t *toolCall, read *evidence, found []foundRow) (string, error) {
	if len(found) == read.RowCount {
		return "", nil
	}
	last, next := found[read.RowCount-1], found[read.RowCount]
	if slices.Equal(last.cursor, next.cursor) {
		return "", errKeyAmbiguous.saying("two rows have the same key, so the result cannot be split into pages")
	}
	return at.sealToken(t.tokenPurpose(), append([]string{read.ID}, last.cursor...))
}

// queryFor reads a call's arguments. A page token stands for all that it leaves out.
func (at checkpointScope) queryFor(t *toolCall, args jsonValue) (asked recordedQuery, q searchQuery, err error) {
	q.within = t.scopeFor(t.who)
	q.rules, err = t.Translation.parseRules(args.get("rules"))
	if err != nil {
		return asked, q, err
	}
	sort, err := parseSort(args.get("sort"))
	if err != nil {
		return asked, q, err
	}
	asked = recordedQuery{FilterID: args.get("filter_id").text, Rules: q.rules.Rules, Sort: sort, AsOf: nowInstant()}
	asked.GroupBy, asked.Measures = args.get("group_by").texts(), args.get("measures").texts()
	asked.Include, err = askedLists(t.capability, args)
	if err != nil {
		return asked, q, err
	}
	if token := args.member("page_token"); token != nil {
		asked, q.after, err = at.resume(t, token.text, asked)
		if err != nil {
			return asked, q, err
		}
	}
	q.summary, err = t.Translation.parseSummary(asked.GroupBy, asked.Measures)
	if err != nil {
		return asked, q, err
	}
	if q.summary != nil && asked.Include != nil {
		return asked, q, errRule.saying("include is for rows, and cannot go with group_by or measures")
	}
	asOf, isTime := parseTimestamp(asked.AsOf)
	if !isTime { // the evidence behind the token was edited
		return asked, q, errPageToken
	}
	asked.IsBrief = args.member("limit") == nil && (asked.IsBrief || asked.Limit == 0)
	asked.Limit = min(cmp.Or(args.get("limit").count(), asked.Limit, t.MaxRows), t.MaxRows)
	q.rules.Rules = asked.Rules
	q.sort = asked.Sort
	q.links = t.linkColumns(asked.Include)
	q.limit = asked.Limit
	q.now = asOf.Time
	if asked.FilterID == "" && args.member("filter_id") == nil {
		return asked, q, nil
	}

	filter, err := at.find(kindFilter, asked.FilterID)
	if err != nil {
		return asked, q, err
	}
	if filter.subject != t.Name {
		return asked, q, errOtherSchema.saying("that filter is for %s", filter.subject)
	}
	asked.FilterID = filter.id
	q.rules.Rules = append([]*rule{filter.filter}, asked.Rules...)
	return asked, q, nil
}

// resume gives the query of the page before and its last row's cursor. What the call says again must agree with it.
func (at checkpointScope) resume(t *toolCall, token string, again recordedQuery) (recordedQuery, []string, error) {
	fields, err := at.openToken(t.tokenPurpose(), token)
	if err != nil {
		return recordedQuery{}, nil, err
	}
	evidenceID, cursor := fields[0], fields[1:]
	first, err := at.queryIn(evidenceID)
	if err != nil {
		return first, nil, err
	}
	if again.FilterID != "" && again.FilterID != first.FilterID { // it may be an alias
		if filter, err := at.find(kindFilter, again.FilterID); err == nil {
			again.FilterID = filter.id
		}
	}
	before := toJSON(first)
	for _, part := range toJSON(again).without("limit", "as_of", "origins").items {
		if !sameJSON(part, before.get(part.name)) {
			return first, nil, errPageToken.saying(
				"the page token is for a search with another %s; send it alone, or with the same arguments", part.name)
		}
	}
	return first, cursor, nil
}

func (at checkpointScope) queryIn(evidenceID string) (query recordedQuery, err error) {
	read, err := at.store.evidence(evidenceID)
	if isAny(err, errRecordNotFound) {
		return query, errPageToken
	}
	if err != nil {
		return query, err
	}
	text, _, _ := strings.Cut(string(read.Data), rowsOfSearch)
	if decodeJSON(strings.TrimPrefix(text, queryOfSearch), &query) != nil {
		return query, errPageToken
	}
	return query, nil
}

// checkedSearch compiles a query, and has the validator judge its conditions.
func (at checkpointScope) checkedSearch(ctx context.Context, t *toolCall, q searchQuery) (*compiledSearch, error) {
	search, err := t.reader.prepareSearch(t.bound(ctx), q)
	if err == nil && !t.Validator.isNull() {
		err = at.consult(ctx, t.capability, toJSON(search.conditions).named("rules"))
	}
	return search, err
}

const (
	largestPage = maxResultBytes - 12<<10 // leaves some room for the token
	usualPage   = 40_000                  // Claude Code puts a result of over 50,000 characters in a file
)

// fillPage takes as many items as fit in so many bytes, and at least one.
func fillPage(items []jsonValue, room int) []jsonValue {
	var text []byte
	for i, item := range items {
		text = item.appendTo(text[:0], false)
		room -= len(text) + len(",")
		if i > 0 && room < 0 {
			return items[:i]
		}
	}
	return items
}

// pagingKeys takes "" as the token of the last page.
func pagingKeys(token string) []jsonValue {
	return []jsonValue{
		{scalar: boolScalar(token != ""), name: "has_more"},
		{scalar: textOrNull(token), name: "next_page_token"},
	}
}

// A page token is an HMAC of its fields, its scope and its purpose, followed by those fields. They may hold
// a key that the model must not see, so they are encrypted, with the HMAC as the counter's first value.

// tokenKeys serve one scope and one purpose.
type tokenKeys struct {
	signing []byte
	hiding  cipher.Block
}

func (k tokenKeys) sign(data []byte) []byte { return hmacOf(k.signing, data)[:aes.BlockSize] }

// toggle encrypts in place, or decrypts.
func (k tokenKeys) toggle(tag, data []byte) { cipher.NewCTR(k.hiding, tag).XORKeyStream(data, data) }

func hmacOf(key, data []byte) []byte {
	sum := hmac.New(sha256.New, key)
	sum.Write(data)
	return sum.Sum(nil)
}

// tokenSecret comes from the environment, or else from the ledger.
func (b *searchService) tokenSecret() (string, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.tokenKey != "" {
		return b.tokenKey, nil
	}
	if secret := os.Getenv(tokenSecretEnv); usableBinding(secret) {
		b.tokenKey = secret
		return secret, nil
	}
	secret, err := b.store.tokenKey()
	b.tokenKey = secret
	return secret, err
}

func (at checkpointScope) tokenKeys(purpose string) (tokenKeys, error) {
	secret, err := at.tokenSecret()
	if err != nil {
		return tokenKeys{}, err
	}
	keyFor := func(use string) []byte { return hmacOf([]byte(secret), []byte(hashFields(use, at.scope, purpose))) }
	hiding, err := aes.NewCipher(keyFor("hide"))
	return tokenKeys{signing: keyFor("sign"), hiding: hiding}, err
}

func (at checkpointScope) sealToken(purpose string, fields []string) (string, error) {
	keys, err := at.tokenKeys(purpose)
	if err != nil {
		return "", err
	}
	var data []byte
	for _, field := range fields {
		data = binary.BigEndian.AppendUint16(data, uint16(len(field)))
		data = append(data, field...)
	}
	tag := keys.sign(data)
	keys.toggle(tag, data)
	return base64.RawURLEncoding.EncodeToString(append(tag, data...)), nil
}

func (at checkpointScope) openToken(purpose, token string) (fields []string, err error) {
	keys, err := at.tokenKeys(purpose)
	if err != nil {
		return nil, err
	}
	sealed, err := base64.RawURLEncoding.Strict().DecodeString(token)
	if err != nil || len(sealed) <= aes.BlockSize {
		return nil, errPageToken
	}
	tag, data := sealed[:aes.BlockSize], sealed[aes.BlockSize:]
	keys.toggle(tag, data)
	if !hmac.Equal(keys.sign(data), tag) {
		return nil, errPageToken
	}
	const lengthBytes = 2
	for len(data) > 0 {
		end := lengthBytes + int(binary.BigEndian.Uint16(data))
		fields = append(fields, string(data[lengthBytes:end]))
		data = data[end:]
	}
	return fields, nil
}

// filterDelta takes conditions out of a filter, and then joins new rules to what is left.
type filterDelta struct {
	Rules   []*rule `json:"rules"`
	Combine string  `json:"combine"`
	Removed []*rule `json:"removed,omitempty"`
}

func (v *loadedCheckpoint) advanceFilter(written jsonValue) error {
	var delta filterDelta
	if err := written.decodeInto(&delta); err != nil {
		return err
	}
	for _, unwanted := range delta.Removed {
		if unwanted.isGroup() {
			return errRule.saying("remove takes conditions, not groups")
		}
		before, _, _ := v.filter.measure()
		v.filter = filterWithout(v.filter, unwanted)
		if after, _, _ := v.filter.measure(); after == before {
			return errRule.saying("the filter has no condition %s", unwanted)
		}
	}
	added := delta.Rules
	if len(added) == 0 {
		return nil
	}
	if len(added) > 1 && delta.Combine == combineOr {
		added = []*rule{{Combine: combineAnd, Rules: added}}
	}
	if len(v.filter.Rules) > 1 && v.filter.Combine != delta.Combine {
		v.filter = &rule{Rules: []*rule{v.filter}}
	}
	v.filter.Combine = delta.Combine
	v.filter.Rules = append(v.filter.Rules, added...)
	return nil
}

// filterWithout returns a copy of a group that lacks a condition, and any group that this leaves empty.
func filterWithout(r *rule, unwanted *rule) *rule {
	left := &rule{Combine: r.Combine}
	for _, inner := range r.Rules {
		if inner.isGroup() {
			if rest := filterWithout(inner, unwanted); len(rest.Rules) > 0 {
				left.Rules = append(left.Rules, rest)
			}
			continue
		}
		sameTest := inner.Property == unwanted.Property && inner.Operator == unwanted.Operator
		if !sameTest || !sameJSON(inner.Value, unwanted.Value) {
			left.Rules = append(left.Rules, inner)
		}
	}
	if left.Rules == nil {
		left.Combine = combineAnd
	}
	return left
}

// filterAsList gives a filter as rules that a search takes.
func filterAsList(r *rule) []*rule {
	if r.Combine == combineOr && len(r.Rules) > 1 {
		return []*rule{r}
	}
	return append([]*rule{}, r.Rules...)
}

// changeFilter checks the new rules against the table. A validator judges the whole of the result.
func (at checkpointScope) changeFilter(
	ctx context.Context, parent *loadedCheckpoint, add, remove jsonValue, combine string,
) (*loadedCheckpoint, error) {
	t, err := at.tools[parent.subject].calledBy(at.caller)
	if err != nil {
		return nil, err
	}
	added, err := t.Translation.parseRules(add)
	if err != nil {
		return nil, err
	}
	removed, err := anyProperty.parseRules(remove)
	if err != nil {
		return nil, err
	}
	combine, err = parseCombine(combine)
	if err != nil {
		return nil, err
	}
	next, err := parent.child(toJSON(filterDelta{Rules: added.Rules, Combine: combine, Removed: removed.Rules}))
	if err != nil {
		return nil, err
	}
	checked := added
	if !t.Validator.isNull() {
		checked = next.filter
	}
	_, err = at.checkedSearch(ctx, t, searchQuery{within: t.scopeFor(t.who), rules: checked})
	return next, err
}

// compress makes a root that holds the whole filter, and moves the old one's aliases to it,
// so that its chain can be collected.
func (at checkpointScope) compress(old *loadedCheckpoint) (*loadedCheckpoint, error) {
	whole := filterDelta{Rules: filterAsList(old.filter), Combine: combineAnd}
	flat, err := newRoot(kindFilter, old.subject).child(toJSON(whole))
	if err != nil {
		return nil, err
	}
	return flat, at.change(func(s checkpointTables) error {
		pins, err := s.pins()
		if err != nil {
			return err
		}
		if err := s.insert(&flat.checkpoint); err != nil {
			return err
		}
		for _, p := range pins {
			if p.target != old.id || !strings.HasPrefix(p.name, kindFilter+":") {
				continue
			}
			if err := s.setPin(pin{p.name, flat.id}); err != nil {
				return err
			}
		}
		return nil
	})
}

// statementsOf gives the real SQL of a filter's first page. It is for the operator.
func (at checkpointScope) statementsOf(ctx context.Context, v *loadedCheckpoint) ([]sqlPart, error) {
	t, err := at.tools[v.subject].calledBy(at.caller)
	if err != nil {
		return nil, err
	}
	ctx = t.bound(ctx)
	search, err := t.reader.prepareSearch(ctx, searchQuery{within: t.scopeFor(t.who), rules: v.filter, now: time.Now()})
	if err != nil {
		return nil, err
	}
	for i, statement := range search.statements {
		search.statements[i].args = append(slices.Clip(statement.args), int64(t.MaxRows+1))
	}
	return search.statements, nil
}
