package main

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math/bits"
	"slices"
	"strings"
	"sync"
)

// This file reads, builds, compares, writes and hashes JSON trees.

// member returns the named member, or nil.
func (v jsonValue) member(name string) *jsonValue {
	if v.kind == jsonObject {
		for i := range v.items {
			if v.items[i].name == name {
				return &v.items[i]
			}
		}
	}
	return nil
}

// get is member with null in place of nil, for chaining. It has too many calls to be worth inlining.
//
//go:noinline
func (v jsonValue) get(name string) jsonValue {
	if found := v.member(name); found != nil {
		return *found
	}
	return jsonValue{}
}

// ensure returns an object's member, adding an empty one of that kind if need be.
func (v *jsonValue) ensure(name string, kind jsonKind) *jsonValue {
	if v.member(name) == nil {
		v.items = append(v.items, jsonValue{scalar: scalar{kind: kind}, name: name})
	}
	return v.member(name)
}

// set keeps a member's place.
func (v *jsonValue) set(name string, value jsonValue) {
	value.name = name
	*v.ensure(name, jsonNull) = value
}

// without returns a copy of an object that lacks the named members.
func (v jsonValue) without(names ...string) jsonValue {
	isNamed := func(m jsonValue) bool { return slices.Contains(names, m.name) }
	v.items = slices.DeleteFunc(slices.Clone(v.items), isNamed)
	return v
}

func (v jsonValue) texts() (texts []string) {
	for _, item := range v.items {
		texts = append(texts, item.text)
	}
	return texts
}

func (v jsonValue) names() (names []string) {
	for _, member := range v.items {
		names = append(names, member.name)
	}
	return names
}

// sameJSON compares by value: 1 and 1.0 are the same, 1 and "1" are not.
func sameJSON(a, b jsonValue) bool {
	if a.kind == jsonNumber && b.kind == jsonNumber && a.text != b.text {
		x, xOK := a.decimal()
		y, yOK := b.decimal()
		return xOK && yOK && x == y
	}
	sameMember := func(x, y jsonValue) bool { return x.name == y.name && sameJSON(x, y) }
	return a.scalar == b.scalar && slices.EqualFunc(a.inCanonicalOrder(), b.inCanonicalOrder(), sameMember)
}

func jsonList(items ...jsonValue) jsonValue {
	return jsonValue{scalar: scalar{kind: jsonArray}, items: items}
}

// jsonRecord takes members that have been named.
func jsonRecord(members ...jsonValue) jsonValue {
	return jsonValue{scalar: scalar{kind: jsonObject}, items: members}
}

func (v jsonValue) named(name string) jsonValue {
	v.name = name
	return v
}

func textMember(name, text string) jsonValue {
	return jsonValue{scalar: stringScalar(text), name: name}
}

// encodedJSON stands in a tree for a value that is written already, and is then only copied.
func encodedJSON(text []byte) jsonValue { return jsonValue{scalar: scalar{jsonEncoded, string(text)}} }

// mapItems returns a copy whose items have been replaced, and keep their names.
func (v jsonValue) mapItems(replace func(jsonValue) jsonValue) jsonValue {
	v.items = slices.Clone(v.items)
	for i, item := range v.items {
		v.items[i] = replace(item).named(item.name)
	}
	return v
}

// normalized returns a copy in which equal numbers have one spelling.
func (v jsonValue) normalized() jsonValue {
	if number, ok := v.decimal(); ok && v.kind == jsonNumber {
		v.text = number.String()
	}
	return v.mapItems(jsonValue.normalized)
}

// shortened cuts long text and long lists for the model, and says so.
func (v jsonValue) shortened(limit int) jsonValue {
	const shortestText, bytesPerItem = 64, 16
	if v.kind == jsonEncoded {
		v = treeOf(v.text)
	}
	all := len(v.items)
	v.scalar = v.cut(max(limit, shortestText))
	if v.kind == jsonArray {
		v.items = v.items[:min(all, max(limit/bytesPerItem, 1))]
	}
	v = v.mapItems(func(item jsonValue) jsonValue { return item.shortened(limit) })
	if len(v.items) < all {
		v.items = append(v.items, textMember("", fmt.Sprintf("…[truncated: %d of %d items shown]", len(v.items), all)))
	}
	return v
}

func member(name string, value any) jsonValue { return toJSON(value).named(name) }

// leastBytes is no more than the length of the value's JSON, and quicker to find.
func (v jsonValue) leastBytes() int {
	bytes := len(v.text)
	for _, item := range v.items {
		bytes += item.leastBytes() + 1
	}
	return bytes
}

func (v jsonValue) depth() (depth int) {
	for _, item := range v.items {
		depth = max(depth, item.depth()+1)
	}
	return depth
}

func (v jsonValue) byName() map[string]jsonValue {
	members := make(map[string]jsonValue, len(v.items))
	for _, member := range v.items {
		members[member.name] = member
	}
	return members
}

// overlay replaces members whole, and removes those that the delta makes null.
func overlay(old, delta jsonValue) jsonValue {
	changed, next := delta.byName(), jsonRecord()
	for _, member := range slices.Concat(old.items, delta.items) {
		replacement, isChanged := changed[member.name]
		switch {
		case !isChanged:
			next.items = append(next.items, member)
		case !replacement.isNull():
			next.items = append(next.items, replacement)
			changed[member.name] = jsonValue{} // it has its place, and is skipped when it comes again
		}
	}
	return next
}

// appendTo writes compact JSON: canonical, with keys in byte order, or as read.
func (v jsonValue) appendTo(out []byte, canonical bool) []byte {
	if v.kind < jsonArray {
		return v.scalar.appendTo(out)
	}
	brackets, items := "[]", v.items
	if v.kind == jsonObject {
		brackets = "{}"
	}
	if canonical {
		items = v.inCanonicalOrder()
	}
	out = append(out, brackets[0])
	for i := range items {
		if i > 0 {
			out = append(out, ',')
		}
		if v.kind == jsonObject {
			out = append(appendJSONString(out, items[i].name), ':')
		}
		out = items[i].appendTo(out, canonical)
	}
	return append(out, brackets[1])
}

// appendJSONString escapes only what JSON requires. The text must be UTF-8.
func appendJSONString[T string | []byte](out []byte, text T) []byte {
	out = append(slices.Grow(out, len(text)+2), '"')
	for {
		plain := plainBytes(text)
		out = append(out, text[:plain]...)
		if plain == len(text) {
			return append(out, '"')
		}
		if c := text[plain]; shortEscapes[c] != 0 {
			out = append(out, '\\', shortEscapes[c])
		} else {
			out = hex.AppendEncode(append(out, `\u00`...), []byte{c})
		}
		text = text[plain+1:]
	}
}

var shortEscapes = [256]byte{'"': '"', '\\': '\\', '\b': 'b', '\f': 'f', '\n': 'n', '\r': 'r', '\t': 't'}

// plainBytes is how many bytes come before the first that needs an escape. It looks at eight at a time.
func plainBytes[T string | []byte](text T) (count int) {
	const each = 0x0101010101010101 // times a byte, it gives eight of that byte
	for ; count+8 <= len(text); count += 8 {
		b := text[count : count+8]
		word := uint64(b[0]) | uint64(b[1])<<8 | uint64(b[2])<<16 | uint64(b[3])<<24 |
			uint64(b[4])<<32 | uint64(b[5])<<40 | uint64(b[6])<<48 | uint64(b[7])<<56
		// A subtraction sets the top bit of the first byte that is too small for it, and of no ASCII byte before that.
		control, quote, backslash := word-each*' ', (word^each*'"')-each, (word^each*'\\')-each
		if found := (control | quote | backslash) &^ word & (each * 0x80); found != 0 {
			return count + bits.TrailingZeros64(found)/8
		}
	}
	for count < len(text) && text[count] >= ' ' && shortEscapes[text[count]] == 0 {
		count++
	}
	return count
}

func (v jsonValue) inCanonicalOrder() []jsonValue {
	if slices.IsSortedFunc(v.items, byName) { // as an array's items always are
		return v.items
	}
	items := slices.Clone(v.items)
	slices.SortFunc(items, byName)
	return items
}

// sorted returns the value with every object in canonical order, to be encoded more than once. It sorts in place.
func (v jsonValue) sorted() jsonValue {
	if v.kind == jsonObject {
		slices.SortFunc(v.items, byName)
	}
	for i := range v.items {
		v.items[i].sorted()
	}
	return v
}

func byName(a, b jsonValue) int { return strings.Compare(a.name, b.name) }

func (v jsonValue) MarshalJSON() ([]byte, error) { return v.appendTo(nil, false), nil }

// canonicalHash is the hash behind every proposal, receipt and row guard.
func (v jsonValue) canonicalHash() string {
	buffer := encodeBuffers.Get().(*[]byte)
	defer encodeBuffers.Put(buffer)
	*buffer = v.appendTo((*buffer)[:0], true)
	return hashBytes(*buffer)
}

var encodeBuffers = sync.Pool{New: func() any { return new([]byte) }}

func hashBytes(data []byte) string {
	sum := sha256.Sum256(data)
	return string(hex.AppendEncode(append(make([]byte, 0, 80), "sha256:"...), sum[:]))
}

// hashFields is the canonical hash of a JSON list of strings.
func hashFields(fields ...string) string {
	items := make([]jsonValue, 0, 12) // which stay on the stack
	for _, field := range fields {
		items = append(items, textMember("", field))
	}
	return jsonList(items...).canonicalHash()
}

// shortHash gives the first digits of a hash.
func shortHash(hash string, digits int) string { return hash[len("sha256:"):][:digits] }
