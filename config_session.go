package main

import (
	"cmp"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"unicode"
)

// This file holds what a server for many callers is told: whose tokens to trust, which claims make a caller,
// and how much one caller may ask.

const (
	providerClaims = "http_claims"
	providerHS256  = "jwt_hs256"
	// claimsSource is what a change set calls a principal that came from a token.
	claimsSource = "trusted_session"
)

type sessionAuth struct {
	Provider       string   `json:"provider,omitzero"`
	JWKSURLEnv     string   `json:"jwks_url_env,omitzero"`
	PublicKeyPath  string   `json:"public_key_path,omitzero"`
	SecretEnv      string   `json:"secret_env,omitzero"`
	Issuer         string   `json:"issuer,omitzero"`
	Audience       string   `json:"audience,omitzero"`
	Resource       string   `json:"resource,omitzero"`
	RequiredScopes []string `json:"required_scopes,omitzero"`
}

func (a *sessionAuth) variables() []string { return strings.Fields(a.JWKSURLEnv + " " + a.SecretEnv) }

// callerLimits are each for one caller.
type callerLimits struct {
	MaxPendingProposals int  `json:"max_pending_proposals,omitzero"`
	CallsPerMinute      *int `json:"calls_per_minute,omitzero"`
}

func (l callerLimits) mostPending() int { return cmp.Or(l.MaxPendingProposals, 10_000) }

// callRate is 0 for no limit, which is the default unless callers have others to crowd out.
func (l callerLimits) callRate(manyCallers bool) int {
	switch {
	case l.CallsPerMinute != nil:
		return *l.CallsPerMinute
	case manyCallers:
		return 60_000
	}
	return 0
}

func (c contextConfig) takesClaims() bool { return c.Provider == providerClaims }

// claim names the claim that holds a value. It is "" if none does.
func (c contextConfig) claim(name string) string {
	written := c.Values[name+"_key"].text
	switch {
	case !c.takesClaims():
		return ""
	case name == tenantValue:
		return cmp.Or(written, tenantValue)
	case name == principalValue:
		return cmp.Or(written, "sub")
	}
	return written
}

// binds reports whether the context says where a value comes from.
func (c contextConfig) binds(name string) bool {
	variable, literal := c.source(name)
	return variable != "" || literal != "" || c.claim(name) != ""
}

// bindingKey is the key of values that would bind a name.
func (c contextConfig) bindingKey(name string) string {
	if c.takesClaims() {
		return name + "_key"
	}
	return name + "_env"
}

// usedContexts names the contexts under which some tool runs.
func (cfg *config) usedContexts() (names []string) {
	for i := range cfg.Capabilities {
		names = append(names, cfg.Capabilities[i].Context)
	}
	return uniqueNames(names, cfg.statefulContexts())
}

// usesContexts reports whether any tool takes its caller from claims, and whether any takes it from elsewhere.
func (cfg *config) usesContexts() (ofClaims, ofProcess bool) {
	for _, name := range cfg.usedContexts() {
		takesClaims := cfg.contextNamed(name).takesClaims()
		ofClaims = ofClaims || takesClaims
		ofProcess = ofProcess || !takesClaims
	}
	return ofClaims, ofProcess
}

var errNotForTokens = errNoProvider.saying("this tool is not served to callers who sign in").
	advising("Give it a context whose provider is http_claims.")

// claimsCaller is the caller of a verified token. It takes nothing from the environment, so a context of any
// other provider refuses it.
func (cfg *config) claimsCaller(claims jsonValue) *caller {
	by := cfg.resolveCaller(func(context contextConfig, name string) (value, origin string) {
		claim := context.claim(name)
		if claim == "" {
			return "", name
		}
		return trustedClaim(claims, claim), "the claim " + claim
	})
	by.claims = jsonText(claims.appendTo(nil, false))
	for name := range by.contexts {
		if !cfg.contextNamed(name).takesClaims() {
			by.refuseIn(name, errNotForTokens)
		}
	}
	return by
}

// trustedClaim gives a claim that is one text or whole number, and otherwise "". Callers share commits, so none
// may bring a value that a ledger would refuse: one with a NUL, or too long for an index.
func trustedClaim(claims jsonValue, path string) string {
	const longest = 1024
	found := claimsAt(claims, path)
	if len(found) != 1 {
		return ""
	}
	value := found[0]
	isWhole := value.kind == jsonNumber && allDigits(strings.TrimPrefix(value.text, "-"))
	if value.kind != jsonString && !isWhole {
		return ""
	}
	if len(value.text) > longest || strings.ContainsFunc(value.text, unicode.IsControl) {
		return ""
	}
	return value.text
}

// claimsAt gives every reading of a path, since a dot may lead into an object or be part of a name, as in a URL.
func claimsAt(claims jsonValue, path string) (found []scalar) {
	if claims.kind != jsonObject {
		return nil
	}
	for _, member := range claims.items {
		if member.name == path {
			found = append(found, member.scalar)
		}
		if rest, leadsIn := strings.CutPrefix(path, member.name+"."); leadsIn {
			found = append(found, claimsAt(member, rest)...)
		}
	}
	return found
}

// parseWebURL accepts https, and plain http only where it does not leave this machine.
func parseWebURL(text string) (address *url.URL, ok bool) {
	address, err := url.Parse(text)
	if err != nil || address.Hostname() == "" || address.User != nil || address.Fragment != "" {
		return nil, false
	}
	return address, address.Scheme == "https" || address.Scheme == "http" && isLoopbackName(address.Hostname())
}

func (c *configCheck) sessionAuth() {
	const path, code = "$.session_auth", "INVALID_SESSION_AUTH"
	auth := &c.cfg.SessionAuth
	if auth.Provider == "" {
		return
	}
	fromURL, fromFile := auth.JWKSURLEnv != "", auth.PublicKeyPath != ""
	switch {
	case auth.Provider == providerHS256 && (auth.SecretEnv == "" || fromURL || fromFile):
		c.fail(path, code, "jwt_hs256 takes secret_env, and neither jwks_url_env nor public_key_path")
	case auth.Provider != providerHS256 && (auth.SecretEnv != "" || fromURL == fromFile):
		c.fail(path, code, "jwt_asymmetric takes one of jwks_url_env and public_key_path, and no secret_env")
	}
	for _, variable := range auth.variables() {
		withoutAuth := *c.cfg
		withoutAuth.SessionAuth = sessionAuth{}
		if slices.Contains(withoutAuth.credentials(), variable) {
			c.fail(path, code, "%s holds another credential; give this one a variable of its own", variable)
		}
	}
	resource, isWebURL := parseWebURL(auth.Resource)
	if auth.Resource != "" && (!isWebURL || resource.RawQuery != "") {
		c.fail(path+".resource", code, "must be the https:// URL that clients call, such as https://example.com/mcp")
	}
}

// claimsContext lets a context stand without session_auth, since the config's other tools may be in use on stdio.
func (c *configCheck) claimsContext(path string, context contextConfig) {
	if c.cfg.SessionAuth.Provider == "" {
		c.warn(path+".provider", "TRUSTED_CONTEXT_UNSUPPORTED",
			"needs session_auth and a server over HTTP; without them every call will be refused")
		return
	}
	for _, key := range sortedKeys(context.Values) {
		claim := context.Values[key]
		if !strings.HasSuffix(key, "_key") || claim.kind != jsonString || claim.text == "" {
			c.fail(path+".values."+key, "INVALID_CONTEXT_VALUES",
				"http_claims takes its values only from the token; name a claim in NAME_key")
		}
	}
}

func isLoopbackName(host string) bool {
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}
