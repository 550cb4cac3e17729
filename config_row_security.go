package main

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"
)

// This file says what PostgreSQL's own policies are told of a caller.

// databaseScope names the settings and the role under which a source's policies judge a statement.
type databaseScope struct {
	Mode             string `json:"mode"`
	TenantSetting    string `json:"tenant_setting,omitzero"`
	PrincipalSetting string `json:"principal_setting,omitzero"`
	ClaimsSetting    string `json:"claims_setting,omitzero"`
	Role             string `json:"role,omitzero"`
	WriteRole        string `json:"write_role,omitzero"`
}

// forWriter has the writer's role in Role. It is nil for a source without a scope.
func (s *databaseScope) forWriter() *databaseScope {
	if s == nil {
		return nil
	}
	writing := *s
	writing.Role = cmp.Or(s.WriteRole, s.Role)
	return &writing
}

func (s *databaseScope) role() string {
	if s == nil {
		return ""
	}
	return s.Role
}

func (s *databaseScope) bindsClaims() bool { return s != nil && s.ClaimsSetting != "" }

// tellsUsersApart reports whether the policies could show two users of one tenant different rows.
func (s *databaseScope) tellsUsersApart() bool {
	return s != nil && s.PrincipalSetting != "" || s.bindsClaims()
}

// policyCaller is a caller as the policies see one.
type policyCaller struct {
	tenant, principal string
	claims            string // a JSON object, or "" where the source binds none
}

// seenByPolicies takes the claims from the token. A caller who has none is given the context's values as claims.
func (by *caller) seenByPolicies(scope *databaseScope, who identity) policyCaller {
	seen := policyCaller{tenant: who.tenant, principal: who.principal}
	switch {
	case !scope.bindsClaims():
	case by.signedIn():
		seen.claims = lastingClaims(valueOf(parseJSON([]byte(by.claims))))
	default:
		seen.claims = claimsOfContext(scope, who)
	}
	return seen
}

func claimsOfContext(scope *databaseScope, who identity) string {
	claims := cells{"sub": stringScalar(who.principal)}
	if scope.Role != "" {
		claims["role"] = stringScalar(scope.Role)
	}
	for name, value := range who.values {
		if name != principalValue && usableBinding(value.text) {
			claims[name] = value
		}
	}
	return lastingClaims(toJSON(claims))
}

// proposerSeenByPolicies has only what the proposal's hash covers. A revert acts for its original's proposer.
func proposerSeenByPolicies(change *changeSet) policyCaller {
	seen := policyCaller{change.Scope.TenantID, change.Principal.ID, change.Evidence.Claims}
	if change.Evidence.Reverts != "" {
		seen.principal = change.Evidence.ActsFor
	}
	return seen
}

// claimsOfOneToken describe a token or a sign-in, and not its user. The last four are Microsoft Entra's.
var claimsOfOneToken = []string{
	"exp", "iat", "nbf", "jti", "nonce", "sid", "session_id", "session_state", "auth_time", "origin_jti", "event_id",
	"uti", "aio", "rh", "xms_ftd",
}

// lastingClaims are all that policies get, so that they judge an apply as they did the read. A proposal keeps
// them, so they hold nothing that could be a credential.
func lastingClaims(claims jsonValue) string {
	claims.items = slices.DeleteFunc(slices.Clone(claims.items), func(claim jsonValue) bool {
		return slices.Contains(claimsOfOneToken, claim.name)
	})
	return string(withoutCredentials(claims).sorted().appendTo(nil, false))
}

func withoutCredentials(value jsonValue) jsonValue {
	all := value.items
	value.items = nil
	for _, item := range all {
		if !mayBeCredential(item) {
			value.items = append(value.items, withoutCredentials(item))
		}
	}
	return value
}

// mayBeCredential finds what providers pass on inside a token, such as another provider's access token.
func mayBeCredential(claim jsonValue) bool {
	if claim.kind == jsonBool { // such as has_password
		return false
	}
	name := strings.ReplaceAll(strings.ReplaceAll(strings.ToLower(claim.name), "_", ""), "-", "")
	name = strings.TrimSuffix(name, "s")
	isNamedSo := func(ending string) bool { return strings.HasSuffix(name, ending) }
	endings := []string{"token", "secret", "password", "credential", "apikey", "privatekey"}
	return holdsJWT(claim.text) || slices.ContainsFunc(endings, isNamedSo)
}

var jwtHeader = lazyPattern(`(eyJ[\w-]+)\.[\w-]*\.`) // eyJ is {" in base64

// holdsJWT decodes what looks like a token's header, since so does part of AudreyJones.Smith.Jr.
func holdsJWT(text string) bool {
	return slices.ContainsFunc(jwtHeader().FindAllStringSubmatch(text, -1), func(found []string) bool {
		return json.Valid(valueOf(base64.RawURLEncoding.DecodeString(found[1])))
	})
}

func (c *configCheck) databaseScope(path string, source sourceConfig) {
	const code = "INVALID_DATABASE_SCOPE"
	scope := source.DatabaseScope
	if scope == nil {
		return
	}
	if source.Engine != enginePostgres {
		c.fail(path, code, "is for PostgreSQL's row security, which %s lacks; remove it", source.Engine)
	}
	if scope.TenantSetting == "" && scope.ClaimsSetting == "" {
		c.fail(path, code, "needs tenant_setting or claims_setting: the setting that your policies read")
	}
	settings := strings.Fields(strings.ToLower(
		scope.TenantSetting + " " + scope.PrincipalSetting + " " + scope.ClaimsSetting))
	if len(uniqueNames(settings)) < len(settings) {
		c.fail(path, code, "names one setting twice; PostgreSQL ignores the case of their names")
	}
	for _, role := range []string{scope.Role, scope.WriteRole} {
		const longestName = 63
		if role == loginRole || len(role) > longestName || strings.ContainsRune(role, 0) {
			c.fail(path, code, "%s cannot be the name of a role", quoteName(role))
		}
	}
}

// loginRole is PostgreSQL's word for the role that a session logged in as.
const loginRole = "none"
