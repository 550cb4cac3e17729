package main

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// The cases are the JSON Schema Test Suite's, from Debian's package or the folder in COUNTERSIGN_TEST_SCHEMA_SUITE.
func TestSchemaValidatorPassesThePublicSuite(t *testing.T) {
	files, _ := filepath.Glob(filepath.Join(cmp.Or(os.Getenv("COUNTERSIGN_TEST_SCHEMA_SUITE"), "/usr/share/json-schema-test-suite/tests/draft7"), "*.json"))
	if files == nil {
		skipOutsideCI(t, "json-schema-test-suite is not installed")
	}
	cases := 0
	for _, file := range files {
		for _, group := range valueOf(readJSONFile(file)).items {
			schema, err := compileSchema(group.get("schema"))
			if strings.Contains(text(group), `"$ref":"http://json-schema.org`) || strings.HasSuffix(file, "refRemote.json") || group.get("schema").member("percent%field") != nil {
				equal(t, "a remote reference, or an unknown keyword, is refused", err != nil, true)
				continue
			}
			equal(t, group.get("description").text, err, nil)
			for _, c := range group.get("tests").items {
				if cases++; (schema.validate(c.member("data")) == nil) != (c.get("valid").text == "true") {
					t.Errorf("%s: %s: %s", filepath.Base(file), group.get("description").text, c.get("description").text)
				}
			}
		}
	}
	equal(t, "enough cases", cases > 300, true)
	t.Log(cases, "cases")
}

func TestSchemaThatCannotBeCheckedRefuses(t *testing.T) {
	for _, schema := range list(`{"unevaluatedProperties": false}`, `{"properties": {"a": {"maximun": 3}}}`, `{"maximum": "3"}`, `{"pattern": "(?=a)"}`,
		`{"$ref": "https://example.com/other"}`, `{"type": "text"}`, `{"required": "a"}`, `{"multipleOf": 0}`, `{"$ref": "#/enum/0", "enum": [{}]}`, `[]`) {
		_, err := compileSchema(mustParse(t, schema))
		equal(t, schema+" is refused", err != nil, true)
	}
	for _, schema := range list(`{"not": {"$ref": "#"}}`, `{"not": {"format": "iri"}}`, `{"anyOf": [{"$ref": "#"}, {"$ref": "#"}]}`) {
		contains(t, reportText(valueOf(compileSchema(mustParse(t, schema))).validate(new(textMember("", "x")))), "INVALID_VALUE")
	}
	equal(t, "any", len(valueOf(compileSchema(mustParse(t, `{"type": "any"}`))).validate(new(jsonValue))), 0)
}

func FuzzSchema(f *testing.F) {
	f.Add(`{"items": [{"$ref": "#/definitions/a"}], "definitions": {"a": {"$id": "#x", "multipleOf": 0.5, "if": true, "then": {"type": ["null"]}}}}`, `[1.5]`)
	f.Add(`{"patternProperties": {"^a": {"uniqueItems": true}}, "dependencies": {"a": ["b"]}, "propertyNames": {"maxLength": 2}}`, `{"a": [1, 1.0]}`)
	f.Fuzz(func(t *testing.T, written, data string) {
		root, err := parseJSON([]byte(written))
		document, unreadable := parseJSON([]byte(data))
		if schema, refused := compileSchema(root); cmp.Or(err, unreadable, refused) == nil {
			before := text(document)
			schema.validate(&document)
			equal(t, "the document afterwards", text(document), before)
		}
	})
}
