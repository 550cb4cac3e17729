//go:build !minimal

package main

import (
	"fmt"
	"testing"
)

func TestYAMLIsReadAsWritten(t *testing.T) {
	for written, want := range map[string]string{
		"a:\n  b: 1 # c\n\n  # d\n  e: x#y z\nf:\ng: ~":                                `{"a":{"b":1,"e":"x#y z"},"f":null,"g":null}`,
		"a:\n- b: True\n  c: [1, 'it''s', \"\\u00e9\\n\", {d: e, f: }, ]\n- - x\n-":    `{"a":[{"b":true,"c":[1,"it's","é\n",{"d":"e","f":null}]},["x"],null]}`,
		"a: {}\nb: [\n  x y, # z\n  http://h:1/\n]\n'c d': \"\"":                       `{"a":{},"b":["x y","http://h:1/"],"c d":""}`,
		"a: |\n  one # two\n\n    three\nb: >-\n  x\n  y\n\n  z\nc: |+\n  k\n\n":       `{"a":"one # two\n\n  three\n","b":"x y\nz","c":"k\n\n\n"}`,
		"a: run --json \"$X\"\n  more\nb: 'two\n  lines'\nc: 007\nd: -1.5\ne: |\nf: 1": `{"a":"run --json \"$X\" more","b":"two lines","c":"007","d":-1.5,"e":"","f":1}`,
		"# nothing": "null",
	} {
		value, err := parseYAML(written+"\n", 1)
		equal(t, written, fmt.Sprint(text(value), err), want+"<nil>")
	}
	for written, line := range map[string]int{"a: 1\nb: &x 2": 2, "a: *x": 1, "a: !!str 1": 1, "a: 1\na: 2": 2, "a:\n\tb: 1": 2, "a:\n    b: 1\n  c: 2": 3, "a: 'open\nb: 1": 1, "a: [1\n\n": 1,
		"a: b: c": 1, "a: \"x\" y": 1, "? a\n: b": 1, "a: 1\n- b": 2, "a: 1\nplain": 2, "a: \"\\q\"": 1, "<<: {}": 1, "a: 1\n---\nb: 2": 2} {
		_, err := parseYAML(written+"\n", 1)
		contains(t, fmt.Sprint(written, ": ", err), fmt.Sprint(": line ", line, ":"))
	}
}

func FuzzFrontMatter(f *testing.F) {
	f.Add("---\na:\n  - b: |2-\n      x\n    c: {d: [\"e\\\n f\"]}\n---\nbody")
	f.Add("-- ---\n-- a: >\n--   b\n-- ---\nSELECT 1")
	f.Fuzz(func(t *testing.T, written string) {
		for _, prefix := range list("", "--") {
			if header, _, err := frontMatter(written, prefix); err == nil {
				mustParse(t, text(header))
			}
		}
	})
}
