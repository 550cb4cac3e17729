package main

import (
	"os"
	"regexp"
	"slices"
	"strings"
)

// envEntry is NAME=value, NAME='as written' or NAME="with \" and \\", with an optional export before it and a comment after it.
var envEntry = regexp.MustCompile(`^(?:export[ \t]+)?([A-Za-z_][\w.-]*)[ \t]*=[ \t]*(?:'([^']*)'|"((?s:\\.|[^"\\])*)"|([^\s'"#](?:[^\n]*?[^\s])??)?)(?:[ \t]+#[^\n]*)?[ \t]*(?:\n|$)`)

// parseEnvFile expands nothing. On an error it gives the line's number, and never the line.
func parseEnvFile(text string) (values map[string]string, badLine int) {
	values, text = map[string]string{}, plainText([]byte(text))
	unescape := strings.NewReplacer(`\"`, `"`, `\\`, `\`, `\n`, "\n", `\$`, "$")
	for rest := text; ; {
		if rest = strings.TrimLeft(rest, " \t\n"); rest == "" {
			return values, 0
		} else if rest[0] == '#' {
			_, rest, _ = strings.Cut(rest, "\n")
			continue
		}
		entry := envEntry.FindStringSubmatch(rest)
		if entry == nil || strings.Contains(entry[0], "\x00") {
			return nil, 1 + strings.Count(text[:len(text)-len(rest)], "\n")
		}
		values[entry[1]], rest = entry[2]+unescape.Replace(entry[3])+entry[4], rest[len(entry[0]):]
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
	} else if len(values) > 5000 { // the C library searches all the variables for each that is set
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
// a secret: unknown keys, ssl and literal headers. With identities, it hides static_dev's too.
func redactConfig(document jsonValue, identities bool) jsonValue {
	hide := func(v *jsonValue) {
		if v != nil && v.kind != jsonBool {
			*v = jsonValue{name: v.name, scalar: stringScalar("(hidden)")}
		}
	}
	for _, found := range checkSchema("config.v1", &document) {
		hide(found.node)
	}
	for _, owner := range slices.Concat(document.get("capabilities").items, document.get("objects").items, document.get("event_lists").items) {
		for _, headers := range [][]jsonValue{owner.get("validation_engine").get("headers").items, owner.get("schema").get("headers").items} {
			for i := range headers {
				if !envMention().MatchString(headers[i].text) {
					hide(&headers[i])
				}
			}
		}
	}
	for _, source := range document.get("sources").items {
		hide(source.member("ssl"))
	}
	for _, context := range append(slices.Clip(document.get("contexts").items), document.get("trusted_context")) {
		values := context.get("values").items
		for i, value := range values {
			isIdentity := value.name == tenantValue || value.name == principalValue
			if (identities || !isIdentity) && !strings.HasSuffix(value.name, "_env") {
				hide(&values[i])
			}
		}
	}
	return document
}
