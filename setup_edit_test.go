//go:build !minimal

package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestAnEditKeepsTheRestOfTheText(t *testing.T) {
	long := strings.Repeat("x", 100)
	for _, c := range [][3]string{
		{"\uFEFF{\r\n\t\"b\" : 1.50,\r\n\r\n\t\"a\": \"\\u00e9\"\r\n}", `{"a": "é", "b": 2}`, "\uFEFF{\r\n\t\"b\" : 2,\r\n\r\n\t\"a\": \"\\u00e9\"\r\n}"},
		{"{\r\n\t\"a\": 1e2\r\n}\r\n", `{"a": 100, "b": {"c": ["` + long + `", "` + long + `"]}}`,
			"{\r\n\t\"a\": 1e2,\r\n\t\"b\": {\r\n\t\t\"c\": [\r\n\t\t\t\"" + long + "\",\r\n\t\t\t\"" + long + "\"\r\n\t\t]\r\n\t}\r\n}\r\n"},
		{"{\n  \"a\": 1,\n  \"b\": [1,  2,  3],\n  \"c\": 3\n}", `{"b": [1, 3, 4]}`, "{\n  \"b\": [1,  3, 4]\n}"},
		{"[\n {\"name\":\"a\"},\n {\"name\":\"b\",  \"n\":1}\n]", `[{"name": "b", "n": 2}]`, "[\n {\"name\":\"b\",  \"n\":2}\n]"},
		{"{\n  \"a\": { \"b\": 1 }\n}", `{"a": {"b": 1, "c": "` + long + `"}}`, "{\n  \"a\": {\n    \"b\": 1,\n    \"c\": \"" + long + "\"\n  }\n}"},
	} {
		equal(t, c[0], string(editJSON([]byte(c[0]), mustParse(t, c[1]))), c[2])
	}
}

func editGives(t *testing.T, before, after string) {
	old, oldErr := parseJSON(withoutComments([]byte(before)))
	wanted, err := parseJSON([]byte(after))
	if oldErr != nil || err != nil || !sameJSON(old, old) {
		return
	}
	equal(t, "with no change", string(editJSON([]byte(before), old)), before)
	edited := editJSON([]byte(before), wanted)
	equal(t, before+" became "+string(edited), sameJSON(mustParse(t, string(withoutComments(edited))), wanted), true)
	for _, found := range stringOrComment().FindAllString(before, -1) {
		if found[0] != '"' {
			contains(t, string(edited), found)
		}
	}
}

func FuzzEditJSON(f *testing.F) {
	f.Add(commentedFile, `{"inputs": [1, {"id": 2}], "servers": {"a": {}}}`)
	f.Fuzz(editGives)
}

func TestAnyEditGivesTheWantedDocument(t *testing.T) {
	random := rand.New(rand.NewPCG(21, 1))
	var made func(depth int, gaps ...string) string
	made = func(depth int, gaps ...string) string {
		gap := func() string { return gaps[random.IntN(len(gaps))] }
		if depth == 0 || random.IntN(6) == 0 {
			return fmt.Sprint(random.IntN(3))
		}
		var items []string
		for _, key := range random.Perm(4)[:random.IntN(5)] {
			label := choose(depth%2 == 1, fmt.Sprintf(`"%d"%s:`, key, gap()), "")
			items = append(items, gap()+label+made(depth-1, gaps...)+gap())
		}
		lastComma := choose(items != nil && slices.Contains(gaps, "/*,*/") && random.IntN(3) == 0, ",", "")
		return fmt.Sprintf(choose(depth%2 == 1, "{%s}", "[%s]"), strings.Join(items, ",")+lastComma+gap())
	}
	for range 1500 {
		editGives(t, made(3, "", " ", "\r\n\t"), made(3, ""))
		editGives(t, made(3, "", "\n", "/*,*/", fmt.Sprintf("// %d\n", random.Int())), made(3, ""))
	}
}

func TestALongConfigsDiffHasOnlyItsChanges(t *testing.T) {
	var before []string
	for i := range 10000 {
		before = append(before, "{", fmt.Sprint("name ", i), "}")
	}
	diff := lineDiff(before, slices.Concat(list("first"), before, list("last")))
	changed := slices.DeleteFunc(diff, func(line string) bool { return line[0] == ' ' })
	equal(t, "changed", fmt.Sprint(changed), "[+first +last]")
}
