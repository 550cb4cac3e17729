//go:build !minimal

package main

import (
	"cmp"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"
)

// This file checks what a server over HTTP will need. It listens on nothing, and asks no host but that of the keys.

// plannedServer is what doctor is told of the server's command line, and of a token to try.
type plannedServer struct {
	host                           string
	tls                            tlsChoice
	sharedTokenEnv, sampleTokenEnv string
}

// callerIn is the sample token's caller in a context of claims, if there is one, and otherwise this process.
func (d *doctor) callerIn(context string) *caller {
	if d.sample != nil && d.cfg.contextNamed(context).takesClaims() {
		return d.sample
	}
	return d.cfg.environmentCaller()
}

// httpServer has nothing to say of a config for stdio, unless it is asked.
func (d *doctor) httpServer() {
	usesClaims, _ := d.cfg.usesContexts()
	signsIn := usesClaims && d.cfg.SessionAuth.Provider != ""
	switch {
	case d.planned.sharedTokenEnv != "":
		d.oneToken()
	case signsIn:
		d.signedTokens()
	case usesClaims || d.planned != plannedServer{}:
		d.fail("http:auth", errNoWayToTell)
		return
	default:
		return
	}
	d.encryption()
	if sharedVariable(d.storePath) != "" {
		d.add("http:replicas", levelPass, "the ledger is in PostgreSQL, so replicas can share it", "")
		return
	}
	d.add("http:replicas", levelWarn, "the ledger is a file, which only servers on this machine can share",
		"For replicas, move it to PostgreSQL with `countersign store copy`, and set storage.postgres_url_env.")
}

func (d *doctor) oneToken() {
	_, err := sharedToken(d.cfg, d.planned.sharedTokenEnv, d.planned.tls.scheme() == "https")
	d.expect("http:auth", "all who hold the shared token are one caller", err)
	if d.planned.sampleTokenEnv != "" {
		d.fail("http:token", errUsage.saying("--token-env is for a signed token").
			advising("Drop one of the two flags."))
	}
}

func (d *doctor) signedTokens() {
	source, err := keySourceOf(d.cfg)
	if err != nil {
		d.fail("http:keys", asFault(err).advising("Set it, or add --env-file."))
	}
	var keys []signingKey
	if err == nil {
		keys = d.signingKeys(source)
	}
	if keys != nil && source.url != "" {
		d.issuer(source)
	}
	d.claims()
	switch {
	case d.planned.sampleTokenEnv == "":
		d.add("http:token", levelWarn,
			"no token was tried, so nothing shows that the provider's have the audience "+d.cfg.SessionAuth.Audience+
				" and those claims", "Put one in a variable, and add --token-env NAME.")
	case keys != nil:
		d.sampleToken(source, keys)
	}
}

// signingKeys returns nil if there is none to check a token with.
func (d *doctor) signingKeys(source keySource) []signingKey {
	keys, _, err := source.load()
	if err == nil && len(keys) == 0 {
		err = errNoUsableKey
	}
	if err != nil {
		fix := "Correct public_key_path, or the file."
		if source.url != "" {
			fix = "Set " + d.cfg.SessionAuth.JWKSURLEnv + " to the provider's jwks_uri. " +
				"The server uses no proxy, and follows no redirect."
		}
		d.fail("http:keys", errServeAuth.saying("the keys could not be loaded").because("%v", err).advising("%s", fix))
		return nil
	}
	var algorithms []string
	for _, key := range keys {
		algorithms = append(algorithms, key.algorithm)
	}
	d.add("http:keys", levelPass, plural(len(keys), "key")+", for "+joinNames(uniqueNames(algorithms)), "")
	return keys
}

// issuer compares the config with what the provider says of itself, which is where clients look to sign in.
func (d *doctor) issuer(source keySource) {
	const name = "http:issuer"
	issuer, isURL := parseWebURL(source.issuer)
	if !isURL {
		d.add(name, levelWarn, "it is not an https:// URL, so a client cannot find where to sign in",
			"Give each client its token yourself.")
		return
	}
	if originOf(issuer) != originOf(valueOf(parseWebURL(source.url))) {
		d.add(name, levelPass, "tokens must be from "+source.issuer+", which has another host than the keys", "")
		return
	}
	metadata := d.providerMetadata(issuer)
	said := metadata.get("issuer").text
	switch {
	case said == "":
		d.add(name, levelWarn, source.issuer+" publishes no metadata, so a client cannot find where to sign in",
			"Check session_auth.issuer, or give each client its token yourself.")
	case said != source.issuer:
		d.fail(name, errServeAuth.saying("the provider calls itself %s", said).
			advising("Set session_auth.issuer to that, to the letter."))
	case metadata.get("jwks_uri").text != source.url:
		d.add(name, levelWarn, "its metadata names other keys than "+d.cfg.SessionAuth.JWKSURLEnv+" does",
			"Set that to the jwks_uri there, unless both are the same keys.")
	default:
		d.add(name, levelPass, "the provider's metadata names this issuer and these keys", "")
	}
}

// providerMetadata looks where OpenID Connect has it, and then where RFC 8414 does. It is null if neither has any.
func (d *doctor) providerMetadata(issuer *url.URL) jsonValue {
	path := strings.TrimSuffix(issuer.Path, "/")
	places := []string{path + "/.well-known/openid-configuration", "/.well-known/oauth-authorization-server" + path}
	for _, place := range places {
		at := &url.URL{Scheme: issuer.Scheme, Host: issuer.Host, Path: place}
		answer := callEndpoint(d.ctx, newConnections(), http.MethodGet, at, http.Header{}, nil,
			5*time.Second, maxReplyBytes, io.ReadAll)
		metadata, err := parseJSON(answer.output)
		if err == nil && answer.status == http.StatusOK {
			return metadata
		}
	}
	return jsonValue{}
}

// claims says which claim each trusted value comes from, and which tools no token can use.
func (d *doctor) claims() {
	var unserved []string
	for i := range d.cfg.Capabilities {
		c := &d.cfg.Capabilities[i]
		context := d.cfg.contextFor(c)
		if !context.takesClaims() {
			unserved = append(unserved, c.Name)
			continue
		}
		for _, name := range c.trustedNames() {
			d.claim(name, context.claim(name))
		}
	}
	if unserved != nil {
		d.add("http:tools", levelWarn, "callers with a token are refused "+joinNames(unserved),
			errNotForTokens.next)
	}
}

func (d *doctor) claim(value, claim string) {
	editable := []string{"user_metadata", "unsafe_metadata"}
	first, _, _ := strings.Cut(claim, ".")
	if slices.Contains(editable, first) {
		d.add("http:claim:"+value, levelWarn, "it is the claim "+claim+", which providers commonly let a user edit",
			"Bind one that only you can set, such as one in app_metadata.")
		return
	}
	d.add("http:claim:"+value, levelPass, "it is the claim "+claim, "")
}

// sampleToken uses the server's own check. What it finds names the token's claims, but no tenant or principal.
func (d *doctor) sampleToken(source keySource, keys []signingKey) {
	const name = "http:token"
	text := strings.TrimPrefix(strings.TrimSpace(os.Getenv(d.planned.sampleTokenEnv)), "Bearer ")
	if text == "" { // the name is not quoted, since a token may pass for one
		d.fail(name, errUsage.saying("the variable that --token-env names is unset or blank").
			advising("Give the name of a variable that holds a token, and not the token."))
		return
	}
	now := time.Now()
	ring := &keyRing{source: source, missedAt: now} // so that it asks for no other keys
	ring.held.Store(&heldKeys{keys, now.Add(usualKeyLife)})
	holder, refusal := signedTokenGate(d.cfg, ring).verify(text, now)
	if refusal != nil {
		d.fail(name, errServeAuth.saying("%s", refusal.message).advising("%s", d.adviseOnToken(text, refusal)))
		return
	}
	d.sample = holder.caller
	d.add(name, levelPass, "its signature, issuer, audience and claims pass", "")
	for i := range d.cfg.Capabilities {
		c := &d.cfg.Capabilities[i]
		_, err := d.sample.identityFor(c)
		if err != nil && d.cfg.contextFor(c).takesClaims() {
			d.fail(name, asFault(err).advising("Have the provider add it, or bind another claim."))
		}
	}
}

func (d *doctor) adviseOnToken(text string, refusal *tokenRefusal) string {
	const askAgain = "Ask the provider for an access token for this server, as a JWT."
	token, unreadable := parseToken(text)
	if unreadable != nil {
		return askAgain
	}
	claims, _ := parseJSON(token.payload)
	switch refusal {
	case tokenIssuer:
		return "Its iss is " + string(marshal(claims.get("iss"))) + ". Set session_auth.issuer to that, to the letter."
	case tokenAudience:
		return "Its aud is " + string(marshal(claims.get("aud"))) + ". Have the provider issue tokens for " +
			d.cfg.SessionAuth.Audience + ", or correct session_auth.audience."
	case tokenAlgorithm:
		return "It is signed with " + quoteName(token.algorithm) +
			". jwt_asymmetric takes RS256, ES256 and EdDSA, and jwt_hs256 takes HS256."
	case tokenSignature:
		return "Check that the token and the keys are of one provider."
	case tokenScope:
		return "Ask for the scopes " + joinNames(d.cfg.SessionAuth.RequiredScopes) + "."
	case tokenExpired, tokenEarly:
		return "Get a new token, and check this machine's clock."
	case tokenNotAccess, tokenMalformed:
		return askAgain
	}
	return "Its claims are " + joinNames(claims.names()) +
		". Have the provider add the missing one, or bind one of those."
}

// encryption applies the server's rule for TLS to the flags that doctor was given.
func (d *doctor) encryption() {
	const name = "http:tls"
	choice := d.planned.tls
	switch {
	case choice.hasCertificate():
		d.certificate(name)
	case choice.trustedProxy:
		d.add(name, levelPass, "you vouch that only a proxy that ends TLS can reach the server", "")
	case isLoopbackName(strings.Trim(cmp.Or(d.planned.host, "localhost"), "[]")):
		d.add(name, levelPass, "on loopback it needs none; to check another --host, give the server's flags", "")
	default:
		d.fail(name, errPlainOffLoopback)
	}
	if choice.trustedProxy && d.planned.sharedTokenEnv == "" && d.cfg.SessionAuth.Resource == "" {
		d.add("http:resource", levelWarn, "clients are told a URL that is made from the Host which the proxy sends",
			"Set session_auth.resource to the URL that clients call.")
	}
}

func (d *doctor) certificate(name string) {
	const renewWithin = 7 * 24 * time.Hour
	files, err := openCertificate(d.planned.tls)
	if err != nil {
		d.fail(name, err)
		return
	}
	leaf, now := files.pair.Leaf, time.Now()
	span := "from " + leaf.NotBefore.Format(time.DateOnly) + " to " + leaf.NotAfter.Format(time.DateOnly)
	public, isSet := parseWebURL(d.cfg.SessionAuth.Resource)
	switch {
	case now.Before(leaf.NotBefore) || now.After(leaf.NotAfter):
		d.fail(name, errFile.saying("the certificate is valid only %s", span).advising("Renew it."))
	case isSet && !d.planned.tls.trustedProxy && leaf.VerifyHostname(public.Hostname()) != nil:
		d.fail(name, errFile.saying("the certificate is not for %s", public.Hostname()).
			advising("Correct session_auth.resource, or add --trusted-tls-proxy if a proxy answers for that name."))
	case now.Add(renewWithin).After(leaf.NotAfter):
		d.add(name, levelWarn, "the certificate is valid only "+span, "Renew it. The server needs no restart.")
	default:
		d.add(name, levelPass, "the certificate is valid "+span, "")
	}
}
