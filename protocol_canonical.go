package main

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
	"sync"
)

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
	start := 0
	for i := 0; i < len(text); i++ {
		c := text[i]
		if !needsEscape[c] {
			continue
		}
		out, start = append(out, text[start:i]...), i+1
		if short := strings.IndexByte("\"\\\b\f\n\r\t", c); short >= 0 {
			out = append(out, '\\', `"\bfnrt`[short])
		} else {
			out = hex.AppendEncode(append(out, `\u00`...), []byte{c})
		}
	}
	return append(append(out, text[start:]...), '"')
}

var needsEscape = func() (table [256]bool) {
	for c := range table {
		table[c] = c < ' ' || c == '"' || c == '\\'
	}
	return table
}()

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
