package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// unseen reports whether a character could move the cursor, reorder a line or
// hide in it, so that a reviewer would approve something other than what they read.
func unseen(r rune) bool {
	if r < 0x7f {
		return r < ' '
	}
	return !unicode.IsPrint(r) || unicode.In(r, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)
}

// escapeUnseen makes text safe for one line of a terminal. It uses JSON's
// escapes, so it can also be applied to a line of JSON without changing its meaning.
func escapeUnseen(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, unseen) {
		return text
	}
	var out strings.Builder
	for _, r := range text {
		if !unseen(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

// String shows a value to a person: in full, and with text in quotes, so that "null" is not null.
func (s scalar) String() string { return escapeUnseen(string(s.appendTo(nil))) }

// quoteName quotes a name that came from outside, for an error message.
func quoteName(name string) string {
	if len(name) > 80 {
		name = strings.ToValidUTF8(name[:80], "") + "…"
	}
	return strconv.Quote(name)
}

// suggestion returns "; did you mean X?" when a known name is close to a misspelt one.
func suggestion(name string, known []string) string {
	simple := strings.NewReplacer("_", "", "-", "")
	name = simple.Replace(strings.ToLower(name))
	best, least := "", min(len(name)/3+1, 4)+1
	for _, candidate := range known {
		other := simple.Replace(strings.ToLower(candidate))
		if len(name) > len(other)+least {
			continue
		}
		if distance := editDistance(name, other); distance < least {
			best, least = candidate, distance
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", best)
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}

// shellWord quotes a word, where it needs that, for a command that a person will paste.
func shellWord(word string) string {
	plain := func(r rune) bool {
		return r < 0x7f && (unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("_-./:=@", r))
	}
	if word != "" && !strings.ContainsFunc(word, func(r rune) bool { return !plain(r) }) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

func joinNames(names []string) string { return strings.Join(names, ", ") }

func plural(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}

// cutName is strings.Cut for text that starts with a database's name. A name that holds the separator is written in
// double quotes, with any of its own doubled, as in SQL.
func cutName(text, separator string) (name, rest string, found bool) {
	quoted := quotedName().FindString(text)
	rest, found = strings.CutPrefix(text[len(quoted):], separator)
	if quoted == "" || !found && rest != "" {
		return strings.Cut(text, separator)
	}
	return strings.ReplaceAll(quoted[1:len(quoted)-1], `""`, `"`), rest, found
}

var quotedName = lazyPattern(`^"(?:[^"]|"")+"`)

// splitPath reads SCHEMA.TABLE or COLUMN.KEY, by cutName's rule.
func splitPath(path string) (names []string) {
	for more := true; more; {
		var name string
		name, path, more = cutName(path, ".")
		names = append(names, name)
	}
	return names
}

// joinPath is the reverse of splitPath.
func joinPath(names ...string) string {
	written := slices.Clone(names)
	for i, name := range names {
		if strings.ContainsAny(name, `."`) {
			written[i] = `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
		}
	}
	return strings.Join(written, ".")
}

// isIdentifier is the schemas' rule for the names that a config gives, such as a source's or a variable's.
func isIdentifier(name string) bool {
	const word = "_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	return name != "" && !allDigits(name[:1]) && strings.Trim(name, word) == ""
}

// indentJSON ends in a newline. It escapes what a terminal would act on, which changes no value.
func indentJSON(value any) []byte {
	var out bytes.Buffer
	json.Indent(&out, []byte(escapeUnseen(string(marshal(value)))), "", "  ")
	return append(out.Bytes(), '\n')
}

// fitResult builds a result whole, and then with ever shorter cells until it is within the limit.
func fitResult(build func(cellLimit int) []byte) ([]byte, error) {
	for limit := maxResultBytes; limit > 0; limit /= 4 {
		if result := build(limit); len(result) <= maxResultBytes {
			return result, nil
		}
	}
	return nil, errResultTooLarge
}

// cut shortens long text for the model, and says so. A reviewer always sees it whole.
func (s scalar) cut(limit int) scalar {
	if s.kind != jsonString || len(s.text) <= limit {
		return s
	}
	for !utf8.RuneStart(s.text[limit]) {
		limit--
	}
	return stringScalar(fmt.Sprintf("%s…[truncated: %d of %d bytes shown]", s.text[:limit], limit, len(s.text)))
}

// nameWords reads tenant_id, tenantId and TenantID alike.
func nameWords(name string) []string {
	isUpper := func(at int) bool { return at < len(name) && 'A' <= name[at] && name[at] <= 'Z' }
	isLower := func(at int) bool { return at < len(name) && 'a' <= name[at] && name[at] <= 'z' }
	var words []string
	start := 0
	for i := 0; i <= len(name); i++ {
		isBreak := i == len(name) || !isUpper(i) && !isLower(i) && !allDigits(name[i:i+1])
		isHump := i > start && isUpper(i) && (!isUpper(i-1) || isLower(i+1))
		if isHump || isBreak && i > start {
			words = append(words, strings.ToLower(name[start:i]))
			start = i
		}
		if isBreak {
			start = i + 1
		}
	}
	return words
}

func plainName(name string) string { return strings.Join(nameWords(name), "_") }

// shortTime drops the fraction of a second from a record's time.
func shortTime(instant string) string {
	if whole, _, found := strings.Cut(instant, "."); found {
		return strings.Replace(whole, "T", " ", 1) + "Z"
	}
	return instant
}

// lazyPattern compiles on first use, so that a command does not pay at start-up for another's patterns.
func lazyPattern(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

// The rest are small generic helpers.

// valueOf drops the second result, where the zero value serves after a failure, or none can happen.
func valueOf[T, U any](value T, _ U) T { return value }

// put sets a key in a copy of the map, which may be nil or shared.
func put[M ~map[string]V, V any](m *M, key string, value V) {
	*m = maps.Collect(maps.All(*m))
	(*m)[key] = value
}

func sortedKeys[V any](m map[string]V) []string {
	keys := slices.Grow([]string(nil), len(m)) // one allocation, where slices.Sorted makes five
	for key := range m {
		keys = append(keys, key)
	}
	slices.Sort(keys)
	return keys
}

// containsFold ignores case, as MySQL and SQLite do in column names.
func containsFold(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
}

// uniqueNames joins lists, keeping each name's first place.
func uniqueNames(lists ...[]string) (names []string) {
	seen := map[string]bool{}
	for _, name := range slices.Concat(lists...) {
		if !seen[name] {
			seen[name] = true
			names = append(names, name)
		}
	}
	return names
}

// ignoring returns nil for an error of one of those kinds.
func ignoring(err error, kinds ...error) error {
	for _, kind := range kinds {
		if errors.Is(err, kind) {
			return nil
		}
	}
	return err
}

func nameSet(names []string) map[string]bool {
	set := map[string]bool{}
	for _, name := range names {
		set[name] = true
	}
	return set
}

func describeRows(kind string, count int, table string) string {
	preposition := " of "
	if kind == opInsert {
		preposition = " into "
	}
	return kind + " " + plural(count, "row") + preposition + table
}

// describeChange gives the kinds of a change and how many rows each has, table by table.
func describeChange(c *change) string {
	type group struct{ kind, table string }
	var groups []group
	counts := map[group]int{}
	for _, operations := range c.steps() {
		g := group{operations[0].Kind, operations[0].Table}
		if counts[g] == 0 {
			groups = append(groups, g)
		}
		counts[g] += len(operations)
	}
	var parts []string
	for _, g := range groups {
		parts = append(parts, describeRows(g.kind, counts[g], g.table))
	}
	return joinNames(parts)
}
