package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"
)

type jsonKind uint8

const (
	jsonNull jsonKind = iota
	jsonBool
	jsonNumber
	jsonString
	jsonEncoded // any value, whose text is its JSON; no parser gives one
	jsonArray
	jsonObject
)

func (k jsonKind) String() string {
	return [...]string{"null", "boolean", "number", "string", "value", "array", "object"}[k]
}

// jsonValue is JSON exactly as it was written. encoding/json alone would take
// the last of two equal keys, ignore the case of a key, and mend broken text,
// so that a person and the program could read one document in two ways.
type jsonValue struct {
	scalar
	name  string      // the key, when this is a member of an object
	items []jsonValue // an array's items or an object's members, in order
}

// parseJSON reads one document. Its errors quote no value. When the syntax is
// sound but a rule is broken, it also returns what it read before that point.
func parseJSON(data []byte) (jsonValue, error) { return parseUpTo(data, maxValues, maxNesting) }

// parseStored is for what a ledger or a source holds, which must stay readable however large it is.
func parseStored(text string) (jsonValue, error) {
	return parseUpTo([]byte(text), math.MaxInt, storedNesting)
}

// storedNesting leaves room for the records that are wrapped around a value at the limit of maxNesting.
const storedNesting = 2 * maxNesting

func parseUpTo(data []byte, values, nesting int) (jsonValue, error) {
	if !utf8.Valid(data) {
		return jsonValue{}, errors.New("the text is not UTF-8")
	}
	if !json.Valid(data) {
		var syntax *json.SyntaxError
		errors.As(json.Unmarshal(data, new(json.RawMessage)), &syntax)
		if strings.Contains(syntax.Error(), "max depth") {
			return jsonValue{}, errTooDeep
		}
		return jsonValue{}, fmt.Errorf("%s: %s", position(string(data), int(syntax.Offset)-1), syntax)
	}
	walker := jsonWalker{text: string(data), room: values, nesting: nesting}
	value := walker.value(1)
	return value, walker.err
}

var (
	errTooDeep = fmt.Errorf("JSON nesting is over the limit of %d", maxNesting)
	errTooMany = errors.New("the JSON is over the limit of 250,000 values")
)

func position(text string, offset int) string {
	before := text[:max(offset, 0)]
	column := utf8.RuneCountInString(before[strings.LastIndexByte(before, '\n')+1:])
	return fmt.Sprintf("line %d, column %d", strings.Count(before, "\n")+1, column+1)
}

// jsonWalker builds the tree of a text whose syntax json.Valid has accepted.
type jsonWalker struct {
	text    string
	at      int
	room    int // for further values
	nesting int
	err     error
}

// peek skips what only separates tokens, and returns the next byte.
func (w *jsonWalker) peek() byte {
	for {
		if c := w.text[w.at]; c > ' ' && c != ',' && c != ':' {
			return c
		}
		w.at++
	}
}

func (w *jsonWalker) value(depth int) jsonValue {
	first := w.peek()
	switch first {
	case '"':
		return jsonValue{scalar: stringScalar(w.string())}
	case '[':
		return w.container(jsonArray, ']', depth)
	case '{':
		return w.container(jsonObject, '}', depth)
	}
	start := w.at
	for w.at < len(w.text) && w.text[w.at] > ' ' && strings.IndexByte(",]}", w.text[w.at]) < 0 {
		w.at++
	}
	switch first {
	case 'n':
		return jsonValue{}
	case 't', 'f':
		return jsonValue{scalar: boolScalar(first == 't')}
	}
	return jsonValue{scalar: numberScalar(w.text[start:w.at])}
}

func (w *jsonWalker) container(kind jsonKind, closer byte, depth int) jsonValue {
	if depth > w.nesting {
		w.err = errTooDeep
		return jsonValue{}
	}
	v := jsonValue{scalar: scalar{kind: kind}, items: make([]jsonValue, 0, 4)}
	var keys keyIndex
	for w.at++; w.err == nil && w.peek() != closer; {
		name := ""
		if kind == jsonObject {
			start := w.at
			name = w.string()
			if keys.repeats(&v, name) {
				w.err = fmt.Errorf("%s: the key %s appears twice", position(w.text, start), quoteName(name))
				break
			}
		}
		item := w.value(depth + 1)
		item.name = name
		v.items = append(v.items, item)
		w.room--
		if w.room < 0 {
			w.err = errTooMany
		}
	}
	w.at++
	return v
}

// keyIndex holds the keys of an object that is being read, once it is too long to search.
type keyIndex struct{ seen map[string]bool }

// repeats takes the object's next key.
func (k *keyIndex) repeats(object *jsonValue, name string) bool {
	const longestSearched = 32
	if len(object.items) < longestSearched {
		return object.member(name) != nil
	}
	if k.seen == nil {
		k.seen = nameSet(object.names())
	}
	repeats := k.seen[name]
	k.seen[name] = true
	return repeats
}

func (w *jsonWalker) string() string {
	start, escaped := w.at, false
	for w.at++; w.text[w.at] != '"'; w.at++ {
		if w.text[w.at] == '\\' {
			w.at++
			escaped = true
		}
	}
	w.at++
	token := w.text[start:w.at]
	if !escaped {
		return token[1 : len(token)-1]
	}
	var text string
	_ = json.Unmarshal([]byte(token), &text) // the token is known to be valid
	// encoding/json puts U+FFFD in place of half a surrogate pair.
	if found := strings.Count(text, "\uFFFD"); found > 0 {
		written := strings.ToLower(strings.ReplaceAll(token, `\\`, "/"))
		if found > strings.Count(written, "\uFFFD")+strings.Count(written, `\ufffd`) {
			w.err = fmt.Errorf("%s: a string holds half of a surrogate pair", position(w.text, start))
		}
	}
	return text
}

// marshal encodes one of this program's own types, which cannot fail.
func marshal(value any) []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		panic(err)
	}
	return out.Bytes()[:out.Len()-1]
}

// toJSON gives the tree of one of this program's own types.
func toJSON(value any) jsonValue { return treeOf(string(marshal(value))) }

// treeOf reads JSON that this program has written.
func treeOf(text string) jsonValue {
	walker := jsonWalker{text: text, room: math.MaxInt, nesting: storedNesting}
	tree := walker.value(1)
	if walker.err != nil {
		panic(walker.err)
	}
	return tree
}

// jsonText is JSON that the ledger stores, and hashes, as text.
type jsonText string

func (t jsonText) MarshalJSON() ([]byte, error) {
	if _, err := parseStored(string(t)); err != nil {
		return marshal(string(t)), nil // someone edited the store; show what is there
	}
	return []byte(t), nil
}

// decodeJSON reads a document into one of this program's own types.
func decodeJSON(text string, target any) error {
	document, err := parseStored(text)
	if err != nil {
		return err
	}
	return document.decodeInto(target)
}

// decodeInto fills a typed value from the tree. Unlike encoding/json it matches keys
// exactly, and does not read the text a second time. It skips nulls and unknown keys.
func (v jsonValue) decodeInto(target any) error { return v.fill(reflect.ValueOf(target).Elem()) }

// fill goes on after an error, and returns the first, so that a config's check sees all that can be read.
func (v *jsonValue) fill(to reflect.Value) error {
	if v.isNull() {
		return nil
	}
	switch target := to.Addr().Interface().(type) {
	case *jsonValue:
		*target = *v
		return nil
	case *jsonText:
		*target = jsonText(v.appendTo(nil, false))
		return nil
	case *scalar:
		*target = v.scalar
		if v.kind >= jsonArray {
			return v.misplaced()
		}
		return nil
	case *changeSet:
		return target.readDocument(*v)
	case *rowKey, *nameList, interface{ TakesOneOrMany() }:
		if v.kind != jsonArray { // one item stands for a list of it
			return fillList([]jsonValue{*v}, to)
		}
	}
	switch shape := to.Kind(); {
	case shape == reflect.Pointer:
		to.Set(reflect.New(to.Type().Elem()))
		return v.fill(to.Elem())
	case v.kind == jsonString && shape == reflect.String:
		to.SetString(v.text)
		return nil
	case v.kind == jsonBool && shape == reflect.Bool:
		to.SetBool(v.text == "true")
		return nil
	case v.kind == jsonNumber && to.CanInt():
		return v.fillInt(to)
	case v.kind == jsonArray && (shape == reflect.Slice || shape == reflect.Array && len(v.items) == to.Len()):
		return fillList(v.items, to)
	case v.kind == jsonObject && shape == reflect.Map:
		return fillMap(v.items, to)
	case v.kind == jsonObject && shape == reflect.Struct:
		return fillStruct(v.items, to)
	}
	return v.misplaced()
}

func (v *jsonValue) misplaced() error {
	return fmt.Errorf("%s cannot be of type %s", quoteName(v.name), v.kind)
}

func (v *jsonValue) fillInt(to reflect.Value) error {
	number, err := strconv.ParseInt(v.text, 10, to.Type().Bits())
	to.SetInt(number)
	if err != nil {
		return fmt.Errorf("%s must be a whole number that is not too large", quoteName(v.name))
	}
	return nil
}

func fillList(items []jsonValue, to reflect.Value) (first error) {
	if to.Kind() == reflect.Slice {
		to.Set(reflect.MakeSlice(to.Type(), len(items), len(items)))
	}
	for i := range items {
		first = cmp.Or(first, items[i].fill(to.Index(i)))
	}
	return first
}

func fillMap(members []jsonValue, to reflect.Value) (first error) {
	to.Set(reflect.MakeMapWithSize(to.Type(), len(members)))
	for i := range members {
		value := reflect.New(to.Type().Elem()).Elem()
		first = cmp.Or(first, members[i].fill(value))
		to.SetMapIndex(reflect.ValueOf(members[i].name), value)
	}
	return first
}

func fillStruct(members []jsonValue, to reflect.Value) (first error) {
	fields := fieldsOf(to.Type())
	for i := range members {
		if index, known := fields[members[i].name]; known {
			first = cmp.Or(first, members[i].fill(to.FieldByIndex(index)))
		}
	}
	return first
}

var knownFields sync.Map

// fieldsOf finds a struct's fields, and those that it embeds, by their keys.
func fieldsOf(t reflect.Type) map[string][]int {
	if fields, ok := knownFields.Load(t); ok {
		return fields.(map[string][]int)
	}
	fields := map[string][]int{}
	for _, field := range reflect.VisibleFields(t) {
		if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" && key != "-" {
			fields[key] = field.Index
		}
	}
	knownFields.Store(t, fields)
	return fields
}

// readFile reads a file of at most maxMessageBytes, less a byte order mark.
func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	return readAndClose(file)
}

func readAndClose(file *os.File) ([]byte, error) {
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxMessageBytes+1))
	if err == nil && len(data) > maxMessageBytes {
		err = fmt.Errorf("%s is over the size limit of 4 MiB", file.Name())
	}
	return withoutBOM(data), err
}

func withoutBOM(data []byte) []byte { return bytes.TrimPrefix(data, []byte("\uFEFF")) }

// plainText gives a file as people save it one kind of line end.
func plainText(data []byte) string {
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(withoutBOM(data)))
}

func readJSONFile(path string) (jsonValue, error) {
	data, err := readFile(path)
	if err != nil {
		return jsonValue{}, err
	}
	value, err := parseJSON(data)
	if err != nil {
		return jsonValue{}, fmt.Errorf("%s is not valid JSON: %w", path, err)
	}
	return value, nil
}
