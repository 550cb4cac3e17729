package main

import (
	"slices"
	"strings"
)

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
