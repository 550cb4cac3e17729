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
	return checkpointScope{b, b.store.checkpoints(shortHash(rowHash(who.values), 32)), by, who.values}
}

// recordedQuery is a search as its evidence holds it, from where a page token takes it up again.
type recordedQuery struct {
	FilterID string     `json:"filter_id,omitzero"`
	Rules    []*rule    `json:"rules,omitempty"`
	Sort     []sortTerm `json:"sort,omitempty"`
	Limit    int        `json:"limit"`
	AsOf     string     `json:"as_of"`
	// Origins says where the properties came from, so that old evidence can be held to today's config.
	Origins map[string]string `json:"origins"`
}

// A search's evidence is these two, so that its query can be read without its rows.
const queryOfSearch, rowsOfSearch = `{"query":`, `,"rows":[`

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
	found, err := t.reader.runSearch(ctx, q, search)
	if err != nil {
		return jsonValue{}, err
	}
	if slices.ContainsFunc(found, func(row foundRow) bool { return q.after != nil && slices.Equal(row.cursor, q.after) }) {
		return jsonValue{}, errTooComplex.saying("the database cannot page past a value in that order; sort by another property")
	}
	var rows []jsonValue
	for _, row := range found[:min(len(found), q.limit)] {
		rows = append(rows, row.shown)
	}
	rows, text := fillPage(rows)
	read := t.newEvidence(search.fingerprint())
	t.noteSighting(read, search.sightedIn(found[:len(rows)])...)
	asked.Origins = t.Translation.origins()
	read.RowCount, read.Data = len(rows), jsonText(queryOfSearch+string(marshal(asked))+rowsOfSearch+string(text)+"]}")
	if asked.FilterID != "" {
		err = at.cite(asked.FilterID)
	}
	if err == nil {
		err = b.store.record(read, nil)
	}
	var next []string
	if last := len(rows) - 1; len(found) > len(rows) {
		if next = append([]string{read.ID}, found[last].cursor...); slices.Equal(found[last].cursor, found[last+1].cursor) {
			err = cmp.Or(err, error(errKeyAmbiguous.saying("two rows have the same key, so the result cannot be split into pages")))
		}
	}
	if err != nil {
		return jsonValue{}, err
	}
	page, err := at.withToken(jsonRecord(textMember("status", "ok"), jsonList(rows...).named("rows")), func() string { return tokenPurpose(t) }, next)
	page.items = append(page.items, textMember("evidence_resource", evidenceURI+read.ID), jsonValue{scalar: boolScalar(false), name: "source_database_changed"})
	return page, err
}

// tokenPurpose ties a token to the tool as it is defined now.
func tokenPurpose(t *toolCall) string {
	return string(marshal([]any{t.Name, t.Source, t.Target, t.Translation}))
}

// queryFor reads a call's arguments. A page token stands for all that it leaves out.
func (at checkpointScope) queryFor(t *toolCall, args jsonValue) (asked recordedQuery, q searchQuery, err error) {
	q.within = t.scopeFor(t.who)
	if q.rules, err = t.Translation.parseRules(args.get("rules")); err != nil {
		return asked, q, err
	} else if asked.Sort, err = t.Translation.parseSort(args.get("sort")); err != nil {
		return asked, q, err
	}
	asked.Rules, asked.FilterID, asked.AsOf = q.rules.Rules, args.get("filter_id").text, nowInstant()
	if token := args.member("page_token"); token != nil {
		if asked, q.after, err = at.resume(t, token.text, asked); err != nil {
			return asked, q, err
		}
	}
	asked.Limit = min(cmp.Or(args.get("limit").count(), asked.Limit, t.MaxRows), t.MaxRows)
	q.rules.Rules, q.sort, q.limit, q.now = asked.Rules, asked.Sort, asked.Limit, valueOf(parseTimestamp(asked.AsOf)).Time
	if asked.FilterID != "" || args.member("filter_id") != nil {
		filter, err := at.find(kindFilter, asked.FilterID)
		if err != nil {
			return asked, q, err
		} else if filter.subject != t.Name {
			return asked, q, errOtherSchema.saying("that filter is for %s", filter.subject)
		}
		asked.FilterID, q.rules.Rules = filter.id, append([]*rule{filter.filter}, asked.Rules...)
	}
	return asked, q, nil
}

func (at checkpointScope) resume(t *toolCall, token string, again recordedQuery) (first recordedQuery, cursor []string, err error) {
	fields, err := at.openToken(tokenPurpose(t), token)
	if err != nil {
		return first, nil, err
	}
	read, err := at.store.evidence(fields[0])
	if isAny(err, errRecordNotFound) {
		return first, nil, errPageToken
	} else if err != nil {
		return first, nil, err
	} else if query, _, _ := strings.Cut(string(read.Data), rowsOfSearch); decodeJSON(strings.TrimPrefix(query, queryOfSearch), &first) != nil {
		return first, nil, errPageToken
	}
	if again.FilterID != "" && again.FilterID != first.FilterID {
		if filter, err := at.find(kindFilter, again.FilterID); err == nil {
			again.FilterID = filter.id
		}
	}
	before := toJSON(first)
	for _, part := range toJSON(again).without("limit", "as_of", "origins").items {
		if !sameJSON(part, before.get(part.name)) {
			return first, nil, errPageToken.saying("the page token is for a search with another %s; send it alone, or with the same arguments", part.name)
		}
	}
	return first, fields[1:], nil
}

// checkedSearch compiles a query, and has the validator judge its conditions.
func (at checkpointScope) checkedSearch(ctx context.Context, t *toolCall, q searchQuery) (*compiledSearch, error) {
	search, err := t.reader.prepareSearch(ctx, q)
	if err == nil && !t.Validator.isNull() {
		err = at.consult(ctx, t.capability, toJSON(search.conditions).named("rules"))
	}
	return search, err
}

// fillPage takes as many items as fit in a result, and at least one. It also returns them as text, between commas.
func fillPage(items []jsonValue) (page []jsonValue, text []byte) {
	const room = maxResultBytes - 12<<10 // leaves some for the token
	for i, item := range items {
		before := len(text)
		if text = append(item.appendTo(text, false), ','); i > 0 && len(text) > room {
			return items[:i], text[:before-1]
		}
	}
	return items, text[:max(len(text)-1, 0)]
}

// A page token is an HMAC of its fields, its scope and its purpose, followed by those fields. They may hold
// a key that the model must not see, so they are encrypted, with the HMAC as the counter's first value.

func (at checkpointScope) tokenKeys(purpose string) (sign func([]byte) []byte, hide func(tag, data []byte), err error) {
	at.mu.Lock()
	defer at.mu.Unlock()
	if at.tokenKey == "" {
		if at.tokenKey = os.Getenv(tokenSecretEnv); !usableBinding(at.tokenKey) {
			if at.tokenKey, err = at.store.tokenKey(); err != nil {
				return nil, nil, err
			}
		}
	}
	mac := func(key, data []byte) []byte {
		sum := hmac.New(sha256.New, key)
		sum.Write(data)
		return sum.Sum(nil)
	}
	keyFor := func(use string) []byte { return mac([]byte(at.tokenKey), []byte(hashFields(use, at.scope, purpose))) }
	signing, hiding := keyFor("sign"), valueOf(aes.NewCipher(keyFor("hide")))
	return func(data []byte) []byte { return mac(signing, data)[:aes.BlockSize] },
		func(tag, data []byte) { cipher.NewCTR(hiding, tag).XORKeyStream(data, data) }, nil
}

// withToken ends a page. With no fields it is the last.
func (at checkpointScope) withToken(page jsonValue, purpose func() string, fields []string) (jsonValue, error) {
	token := jsonValue{name: "next_page_token"}
	if fields != nil {
		sign, hide, err := at.tokenKeys(purpose())
		if err != nil {
			return page, err
		}
		var data []byte
		for _, field := range fields {
			data = append(binary.BigEndian.AppendUint16(data, uint16(len(field))), field...)
		}
		tag := sign(data)
		hide(tag, data)
		token.scalar = stringScalar(base64.RawURLEncoding.EncodeToString(append(tag, data...)))
	}
	page.items = append(page.items, token, jsonValue{scalar: boolScalar(fields != nil), name: "has_more"})
	return page, nil
}

func (at checkpointScope) openToken(purpose, token string) (fields []string, err error) {
	sign, hide, err := at.tokenKeys(purpose)
	if err != nil {
		return nil, err
	}
	sealed, err := base64.RawURLEncoding.Strict().DecodeString(token)
	if err != nil || len(sealed) <= aes.BlockSize {
		return nil, errPageToken
	}
	tag, data := sealed[:aes.BlockSize], sealed[aes.BlockSize:]
	if hide(tag, data); !hmac.Equal(sign(data), tag) {
		return nil, errPageToken
	}
	for len(data) > 0 {
		end := 2 + int(binary.BigEndian.Uint16(data))
		fields, data = append(fields, string(data[2:end])), data[end:]
	}
	return fields, nil
}
