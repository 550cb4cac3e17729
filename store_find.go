package main

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// This file finds proposals by the key of any of their rows, or by their title. The object_id column has the key of
// one existing row only. For the rest, SQL picks the changes whose text could match, and they are read to make sure.

const (
	sqlHasNoOneKey = `object_id LIKE '% #%'`
	// sqlMayHoldKey takes one pattern twice. A key that the database gave is only in the events.
	sqlMayHoldKey = `(` + sqlHasNoOneKey + ` AND (lower(change_set) LIKE ? OR state = 'applied' AND EXISTS (
		SELECT 1 FROM events WHERE proposal = seq AND payload LIKE '%"keys":%' AND lower(payload) LIKE ?)))`
	// sqlMayBeOnRow takes the key twice, and then sqlMayHoldKey's patterns. Each of its halves has an index.
	sqlMayBeOnRow = `seq {in}(SELECT seq FROM proposals
		WHERE substr(object_id, 1, 200) = substr(CAST(? AS VARCHAR), 1, 200) AND object_id = ?
		UNION ALL SELECT seq FROM proposals WHERE ` + sqlMayHoldKey + `){end}`
	// This starts with what the change's rows are called, and ends some way past the `","object_id"` that follows it.
	sqlRowsName = `substr(change_set, {find}(change_set, '"scope":{"business_object":"') + 28, 80)`
)

// listQuery spells {find}, which gives the place of one text in another.
func (l *ledger) listQuery(filter proposalFilter) (query string, args []any) {
	query, args = filter.listQuery()
	query = l.sql(query)
	if l.shared() {
		return strings.ReplaceAll(query, "{find}", "strpos"), args
	}
	return strings.ReplaceAll(query, "{find}", "instr"), args
}

// rowsLabel is the key of the one row that a change updates, and otherwise says what it does.
func rowsLabel(c *changeSet) string {
	if len(c.Operations) == 1 && c.Operations[0].Kind == opUpdate {
		return c.Scope.ObjectID
	}
	return titleOf(c)
}

// titleOf names a well-formed change in a few words.
func titleOf(c *changeSet) string {
	if len(c.Operations) != 1 || c.Operations[0].Kind == opInsert {
		return describeChange(&c.change)
	}
	row := strings.ReplaceAll(c.Scope.BusinessObject, "_", " ") + " " + c.Scope.ObjectID
	if c.Operations[0].Kind == opDelete {
		return "delete " + row
	}
	return row
}

// isTitleWord reports whether a word may be one that a title has, and the change's text need not.
func isTitleWord(word string) bool {
	return strings.Contains("update insert delete rows, of into", word)
}

// searchesRows is false for the search for an id. A row's number would otherwise match random ids.
func (f proposalFilter) searchesRows() bool {
	return f.search != "" && !strings.HasPrefix(f.search, "wrp_")
}

// rowConditions are the part of the list's query for object and search.
func (f proposalFilter) rowConditions() (conditions string, args []any) {
	const mostWords = 8 // the rest are left to matchesRows
	if f.object != "" {
		conditions += ` AND ` + sqlMayBeOnRow
		args = append(args, f.object, f.object, patternInJSON(f.object), patternInJSON(f.object))
	}
	if f.search != "" && !f.searchesRows() {
		return conditions + ` AND id LIKE lower(?) ESCAPE '\'`, append(args, likePattern(f.search))
	}
	words := foldedWords(f.search)
	mayCountRows := slices.ContainsFunc(words, isTitleWord)
	for _, word := range words[:min(len(words), mostWords)] {
		condition, given := wordCondition(word, mayCountRows)
		conditions += ` AND (` + condition + `)`
		args = append(args, given...)
	}
	return conditions, args
}

func wordCondition(word string, mayCountRows bool) (condition string, args []any) {
	pattern := likePattern(word)
	inColumns, args := foldedLike(`object_id || ' ' || tenant_id || ' ' || action`, pattern)
	inName, more := foldedLike(sqlRowsName, pattern+`","object\_id"%`)
	condition = inColumns + ` OR ` + inName
	args = append(args, more...)
	if strings.Contains(opDelete, word) {
		condition += ` OR change_set LIKE '%"kind":"delete"%'`
	}
	if isTitleWord(word) || mayCountRows && allDigits(word) {
		return condition + ` OR ` + sqlHasNoOneKey, args
	}
	return condition + ` OR ` + sqlMayHoldKey, append(args, patternInJSON(word), patternInJSON(word))
}

func likePattern(text string) string {
	return "%" + strings.NewReplacer(`\`, `\\`, "%", `\%`, "_", `\_`).Replace(text) + "%"
}

// foldedLike compares text with a pattern in lower case. SQLite's lower knows only ASCII, and so does PostgreSQL's in
// some locales, so the pattern's other letters are folded one by one.
func foldedLike(text, pattern string) (condition string, args []any) {
	const mostLetters = 40
	text = `lower(` + text + `)`
	var folded []rune
	for _, letter := range pattern {
		if letter < utf8.RuneSelf || slices.Contains(folded, letter) || unicode.SimpleFold(letter) == letter {
			continue
		}
		folded = append(folded, letter)
		if len(folded) > mostLetters {
			return `true`, nil
		}
		for other := unicode.SimpleFold(letter); other != letter; other = unicode.SimpleFold(other) {
			text = `replace(` + text + `, ?, ?)`
			args = append(args, string(other), string(letter))
		}
	}
	return text + ` LIKE ? ESCAPE '\'`, append(args, pattern)
}

var neverEscaped = regexp.MustCompile(`[A-Za-z0-9-]+`)

// patternInJSON matches any document that has the text, however that is escaped or spread over a key's columns.
func patternInJSON(text string) string {
	longest := ""
	for _, run := range neverEscaped.FindAllString(text, -1) {
		if len(run) > len(longest) {
			longest = run
		}
	}
	return "%" + strings.ToLower(longest) + "%"
}

func (l *ledger) listByRow(filter proposalFilter) (proposalPage, error) {
	page := proposalPage{Proposals: []*proposal{}}
	pageSize := 0
	scan := filter
	scan.outlines = true
	scan.limit = max(filter.limit+1, pageRecords)
	for {
		candidates, err := l.listCandidates(scan)
		if err != nil {
			return page, err
		}
		for _, p := range candidates.Proposals {
			keys, err := l.rowKeysOf(p)
			if err != nil {
				return page, err
			}
			if !filter.matchesRows(p, keys) {
				continue
			}
			if len(page.Proposals) == filter.limit || pageSize > pageBytes {
				page.Next = page.Proposals[len(page.Proposals)-1].ID
				return page, nil
			}
			if !filter.outlines {
				p.Change = changeOrEmpty(p.changeText)
			}
			page.Proposals = append(page.Proposals, p)
			pageSize += max(len(p.changeText)-usualChangeBytes, 0)
		}
		scan.after = candidates.Next
		if scan.after == "" {
			return page, nil
		}
	}
}

func (f proposalFilter) matchesRows(p *proposal, keys []string) bool {
	if f.object != "" && f.object != p.indexed.objectID && !slices.Contains(keys, f.object) {
		return false
	}
	if !f.searchesRows() {
		return true
	}
	parts := []string{p.indexed.tenant, p.indexed.action}
	if p.Change.isWellFormed() {
		parts = append(parts, titleOf(&p.Change))
	}
	return holdsEveryWord(append(parts, keys...), f.search)
}

func foldedWords(search string) []string { return strings.Fields(strings.ToLower(search)) }

func holdsEveryWord(texts []string, search string) bool {
	searched := strings.ToLower(strings.Join(texts, " "))
	isMissing := func(word string) bool { return !strings.Contains(searched, word) }
	return !slices.ContainsFunc(foldedWords(search), isMissing)
}

// rowKeysOf names each row of a listed proposal. A row that has no key yet is named by empty text.
func (l *ledger) rowKeysOf(p *proposal) (keys []string, err error) {
	if !p.Change.isWellFormed() {
		return []string{p.indexed.objectID}, nil
	}
	given, err := l.insertedKeysOf(p)
	for _, key := range p.rowKeys(given) {
		name := ""
		if key.isWhole() {
			name = key.objectID()
		}
		keys = append(keys, name)
	}
	return keys, err
}

// rowKeys gives each operation's key, and takes those that the database gave to the new rows.
func (p *proposal) rowKeys(given []jsonValue) (keys []rowKey) {
	for _, op := range p.Change.Operations {
		key := op.PrimaryKey
		if op.Kind == opInsert && len(given) > 0 {
			key = key.withResult(given[0])
			given = given[1:]
		}
		keys = append(keys, key)
	}
	return keys
}

func (l *ledger) insertedKeysOf(p *proposal) ([]jsonValue, error) {
	if p.State != stateApplied || p.Change.count(opInsert) == 0 {
		return nil, nil
	}
	events, err := selectRows(l.db, (*event).fields, l.sql(sqlSelectEvents), jsonColumn([]int64{p.seq}))
	var history proposal
	for _, e := range events {
		if decodeJSON(e.payloadText, &e.Payload) == nil { // a damaged record must not hide the others
			history.Events = append(history.Events, e)
		}
	}
	return history.results().Keys, err
}
