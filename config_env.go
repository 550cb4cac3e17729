package main

import (
	"cmp"
	"os"
	"regexp"
	"slices"
	"strings"
)

// envEntry is NAME=value, NAME='as written' or NAME="with \" and \\",
// with an optional export before it and a comment after it.
var envEntry = regexp.MustCompile(`^(?:export[ \t]+)?([A-Za-z_][\w.-]*)[ \t]*=[ \t]*` +
	`(?:'([^']*)'|"((?s:\\.|[^"\\])*)"|([^\s'"#](?:[^\n]*?[^\s])??)?)` +
	`(?:[ \t]+#[^\n]*)?[ \t]*(?:\n|$)`)

// parseEnvFile expands nothing. On an error it gives the line's number, and never the line.
func parseEnvFile(text string) (values map[string]string, badLine int) {
	text = plainText([]byte(text))
	values = map[string]string{}
	unescape := strings.NewReplacer(`\"`, `"`, `\\`, `\`, `\n`, "\n", `\$`, "$")
	for rest := text; ; {
		rest = strings.TrimLeft(rest, " \t\n")
		if rest == "" {
			return values, 0
		}
		if rest[0] == '#' {
			_, rest, _ = strings.Cut(rest, "\n")
			continue
		}
		entry := envEntry.FindStringSubmatch(rest)
		if entry == nil || strings.Contains(entry[0], "\x00") {
			return nil, 1 + strings.Count(text[:len(text)-len(rest)], "\n")
		}
		whole, name, singleQuoted, doubleQuoted, bare := entry[0], entry[1], entry[2], entry[3], entry[4]
		values[name] = cmp.Or(singleQuoted, unescape.Replace(doubleQuoted), bare)
		rest = rest[len(whole):]
	}
}

// loadEnvFile sets the wanted variables, or with nil all of them. A usable value in the environment wins.
func loadEnvFile(path string, wanted []string) error {
	data, err := readFile(path)
	if err != nil {
		return fileFault(err)
	}
	values, badLine := parseEnvFile(string(data))
	if badLine > 0 {
		return errFile.because("line %d of %s is not NAME=value in UTF-8, or has an open quote", badLine, path)
	}
	if len(values) > 5000 { // the C library searches all the variables for each that is set
		return errFile.because("%s is over the limit of 5,000 variables", path)
	}
	if wanted == nil {
		wanted = sortedKeys(values)
	}
	for _, name := range wanted {
		if value, listed := values[name]; listed && !usableBinding(os.Getenv(name)) {
			os.Setenv(name, value)
		}
	}
	return nil
}

// redactConfig hides the values that nothing checks, where someone may have left
// a secret: unknown keys, ssl and literal headers. With identities, also static_dev's and reviewers' tenants.
func redactConfig(document jsonValue, identities bool) jsonValue {
	for _, found := range checkSchema("config.v1", &document) {
		hideValue(found.node)
	}
	for _, capability := range document.get("capabilities").items {
		hideLiteralHeaders(capability)
	}
	for _, declared := range slices.Concat(document.get("objects").items, document.get("event_lists").items) {
		hideLiteralHeaders(declared)
	}
	for _, source := range document.get("sources").items {
		hideValue(source.member("ssl"))
	}
	for _, context := range append(slices.Clip(document.get("contexts").items), document.get("trusted_context")) {
		values := context.get("values").items
		for i, value := range values {
			isIdentity := value.name == tenantValue || value.name == principalValue
			namesAClaim := context.get("provider").text == providerClaims && strings.HasSuffix(value.name, "_key")
			if (identities || !isIdentity) && !strings.HasSuffix(value.name, "_env") && !namesAClaim {
				hideValue(&values[i])
			}
		}
	}
	if identities {
		for _, listed := range document.get("reviewers").items {
			hideValue(listed.member("tenants"))
		}
	}
	return document
}

func hideLiteralHeaders(owner jsonValue) {
	for _, key := range []string{"validation_engine", "schema"} {
		headers := owner.get(key).get("headers").items
		for i := range headers {
			if !envMention().MatchString(headers[i].text) {
				hideValue(&headers[i])
			}
		}
	}
}

func hideValue(v *jsonValue) {
	if v != nil && v.kind != jsonBool {
		*v = textMember(v.name, "(hidden)")
	}
}
