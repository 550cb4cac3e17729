package main

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/subtle"
	"math/big"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// This file turns a bearer token into a caller, or refuses it. A token goes no further than this: what is kept is
// its hash and its claims, and no refusal quotes any part of it.

const (
	algHS256 = "HS256"

	maxTokenBytes = 16 << 10
	// clockSkew is how far ahead of ours the provider's clock may be. A token gets no time beyond its expiry.
	clockSkew = time.Minute
	// maxVerified bounds the tokens that are remembered, whatever the number of callers.
	maxVerified = 2048
)

// tokenRefusal says why a request is not let in. Its reason is a label of the metrics.
type tokenRefusal struct {
	status          int
	reason, message string
}

func unauthorized(reason, message string) *tokenRefusal {
	return &tokenRefusal{http.StatusUnauthorized, reason, message}
}

var (
	tokenMissing   = unauthorized("missing", "send a token in the header Authorization: Bearer")
	tokenWrong     = unauthorized("wrong", "that is not the token of this server")
	tokenMalformed = unauthorized("malformed", "the token is not a signed JWT of at most 16 KiB")
	tokenAlgorithm = unauthorized("algorithm", "the token is signed with an algorithm that this server does not take")
	tokenSignature = unauthorized("signature", "the token is not signed by a key that this server trusts")
	tokenNotAccess = unauthorized("kind", "the token is not a bearer access token")
	tokenIssuer    = unauthorized("issuer", "the token is from another issuer")
	tokenAudience  = unauthorized("audience", "the token is for another audience")
	tokenExpired   = unauthorized("expired", "the token has expired, or has no exp")
	tokenEarly     = unauthorized("early", "the token is not valid yet")
	tokenScope     = &tokenRefusal{http.StatusForbidden, "scope", "the token lacks a scope that this server requires"}
	tokenNoKeys    = &tokenRefusal{http.StatusServiceUnavailable, "no_keys",
		"this server does not have its identity provider's keys, so it cannot check a token"}
)

// signedToken is a JWT of which nothing is believed yet.
type signedToken struct {
	algorithm, keyID string
	signed           string // the text that the signature covers
	payload          []byte
	signature        []byte
}

// parseToken reads no key, and no address of one, from the token's header.
func parseToken(text string) (*signedToken, *tokenRefusal) {
	if len(text) > maxTokenBytes || strings.Count(text, ".") != 2 {
		return nil, tokenMalformed
	}
	var parts [][]byte
	for encoded := range strings.SplitSeq(text, ".") {
		part, ok := decodeBase64URL(encoded)
		if !ok {
			return nil, tokenMalformed
		}
		parts = append(parts, part)
	}
	header, err := parseJSON(parts[0])
	if err != nil || header.kind != jsonObject || header.member("crit") != nil {
		return nil, tokenMalformed
	}
	switch strings.TrimPrefix(strings.ToLower(header.get("typ").text), "application/") {
	case "", "jwt", "at+jwt":
	default:
		return nil, tokenNotAccess
	}
	return &signedToken{
		algorithm: usualAlgorithmName(header.get("alg").text),
		keyID:     header.get("kid").text,
		signed:    text[:strings.LastIndexByte(text, '.')],
		payload:   parts[1],
		signature: parts[2],
	}, nil
}

// usualAlgorithmName knows the newer name of EdDSA on the one curve that we take.
func usualAlgorithmName(name string) string {
	if name == "Ed25519" {
		return algEdDSA
	}
	return name
}

// isSignedBy lets the key choose the algorithm. The token only has to agree.
func (t *signedToken) isSignedBy(key *signingKey) bool {
	namesAnother := t.keyID != "" && key.id != "" && t.keyID != key.id
	if t.algorithm != key.algorithm || namesAnother {
		return false
	}
	digest := sha256.Sum256([]byte(t.signed))
	switch public := key.verifier.(type) {
	case *rsa.PublicKey:
		return rsa.VerifyPKCS1v15(public, crypto.SHA256, digest[:], t.signature) == nil
	case *ecdsa.PublicKey:
		const half = 32 // the signature is r and then s, not DER
		if len(t.signature) != 2*half {
			return false
		}
		r, s := new(big.Int).SetBytes(t.signature[:half]), new(big.Int).SetBytes(t.signature[half:])
		return ecdsa.Verify(public, digest[:], r, s)
	case ed25519.PublicKey:
		return ed25519.Verify(public, []byte(t.signed), t.signature)
	case sharedSecret:
		mac := hmac.New(sha256.New, public)
		mac.Write([]byte(t.signed))
		return hmac.Equal(mac.Sum(nil), t.signature)
	}
	return false
}

// signerAmong returns nil if none of the keys made the signature.
func (t *signedToken) signerAmong(keys []signingKey) *signingKey {
	for i := range keys {
		if t.isSignedBy(&keys[i]) {
			return &keys[i]
		}
	}
	return nil
}

// checkClaims is for a token whose signature holds.
func checkClaims(auth *sessionAuth, claims jsonValue, now time.Time) (expires time.Time, refusal *tokenRefusal) {
	expires, hasExpiry := claimedTime(claims.get("exp"))
	starts, hasStart := claimedTime(claims.get("nbf"))
	audience := claims.get("aud")
	isUs := func(named jsonValue) bool { return named.scalar == stringScalar(auth.Audience) }
	switch {
	case claims.get("iss").scalar != stringScalar(auth.Issuer):
		return expires, tokenIssuer
	case !isUs(audience) && (audience.kind != jsonArray || !slices.ContainsFunc(audience.items, isUs)):
		return expires, tokenAudience
	case !hasExpiry || !now.Before(expires):
		return expires, tokenExpired
	case claims.member("nbf") != nil && (!hasStart || starts.After(now.Add(clockSkew))):
		return expires, tokenEarly
	case !isBearerAccessToken(claims):
		return expires, tokenNotAccess
	}
	granted := slices.Concat(scopesIn(claims.get("scope")), scopesIn(claims.get("scp")))
	for _, scope := range auth.RequiredScopes {
		if !slices.Contains(granted, scope) {
			return expires, tokenScope
		}
	}
	return expires, nil
}

// claimedTime refuses a time in milliseconds, which as seconds would never come.
func claimedTime(claim jsonValue) (moment time.Time, ok bool) {
	const year5000 = 95_617_584_000
	seconds, err := strconv.ParseFloat(claim.text, 64)
	if claim.kind != jsonNumber || err != nil || seconds < 0 || seconds > year5000 {
		return time.Time{}, false
	}
	return time.UnixMilli(int64(seconds * 1000)), true
}

// isBearerAccessToken goes by the marks that providers put on ID and refresh tokens, and on those that count only
// with a proof of possession.
func isBearerAccessToken(claims jsonValue) bool {
	for _, mark := range []string{"token_use", "typ"} {
		if containsFold([]string{"id", "refresh", "offline", "logout"}, claims.get(mark).text) {
			return false
		}
	}
	return claims.member("at_hash") == nil && claims.member("c_hash") == nil && claims.member("cnf") == nil
}

func scopesIn(claim jsonValue) []string {
	if claim.kind == jsonArray {
		return claim.texts()
	}
	return strings.Fields(claim.text)
}

// bearer is who holds a token that was let in.
type bearer struct {
	caller  *caller
	expires time.Time
	signer  string // the fingerprint of the key, which must stay among the provider's
}

// tokenGate checks tokens under one config, so what it remembers ends with that config.
type tokenGate struct {
	cfg  *config
	keys *keyRing // nil where all callers share one token

	sharedHash [sha256.Size]byte
	shared     *bearer

	mu       sync.Mutex
	verified map[[sha256.Size]byte]*bearer
}

func sharedTokenGate(cfg *config, token string, by *caller) *tokenGate {
	holder := &bearer{caller: by, expires: time.Now().Add(forever)}
	return &tokenGate{cfg: cfg, sharedHash: sha256.Sum256([]byte(token)), shared: holder}
}

func signedTokenGate(cfg *config, keys *keyRing) *tokenGate {
	return &tokenGate{cfg: cfg, keys: keys, verified: map[[sha256.Size]byte]*bearer{}}
}

// admit takes the request's Authorization headers.
func (g *tokenGate) admit(authorization []string, now time.Time) (*bearer, *tokenRefusal) {
	if len(authorization) != 1 {
		return nil, tokenMissing
	}
	scheme, token, _ := strings.Cut(authorization[0], " ")
	token = strings.TrimLeft(token, " ")
	if !strings.EqualFold(scheme, "Bearer") || token == "" {
		return nil, tokenMissing
	}
	hash := sha256.Sum256([]byte(token))
	if g.keys == nil {
		if subtle.ConstantTimeCompare(hash[:], g.sharedHash[:]) != 1 {
			return nil, tokenWrong
		}
		return g.shared, nil
	}

	g.mu.Lock()
	known := g.verified[hash]
	g.mu.Unlock()
	if known != nil && g.stillTrusts(known, now) {
		return known, nil
	}
	holder, refusal := g.verify(token, now)
	if refusal != nil {
		return nil, refusal
	}
	g.remember(hash, holder)
	return holder, nil
}

// stillTrusts takes a bearer that this gate has let in.
func (g *tokenGate) stillTrusts(holder *bearer, now time.Time) bool {
	return g.keys == nil || now.Before(holder.expires) && g.keys.holds(holder.signer, now)
}

// remember makes room by forgetting any one token, which costs its holder one more check of a signature.
func (g *tokenGate) remember(hash [sha256.Size]byte, holder *bearer) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.verified) >= maxVerified {
		for other := range g.verified {
			delete(g.verified, other)
			break
		}
	}
	g.verified[hash] = holder
}

func (g *tokenGate) verify(text string, now time.Time) (*bearer, *tokenRefusal) {
	token, refusal := parseToken(text)
	if refusal != nil {
		return nil, refusal
	}
	signer, refusal := g.signerOf(token, now)
	if refusal != nil {
		return nil, refusal
	}
	claims, err := parseJSON(token.payload)
	if err != nil || claims.kind != jsonObject {
		return nil, tokenMalformed
	}
	expires, refusal := checkClaims(&g.cfg.SessionAuth, claims, now)
	if refusal != nil {
		return nil, refusal
	}
	by := g.cfg.claimsCaller(claims)
	if refusal := g.checkNamesSomeone(by); refusal != nil {
		return nil, refusal
	}
	return &bearer{caller: by, expires: expires, signer: signer.fingerprint}, nil
}

func (g *tokenGate) signerOf(token *signedToken, now time.Time) (*signingKey, *tokenRefusal) {
	allowed := []string{algRS256, algES256, algEdDSA}
	if g.cfg.SessionAuth.Provider == providerHS256 {
		allowed = []string{algHS256}
	}
	if !slices.Contains(allowed, token.algorithm) {
		return nil, tokenAlgorithm
	}
	tried := g.keys.usable(now)
	if signer := token.signerAmong(tried); signer != nil {
		return signer, nil
	}
	keys := g.keys.afterMiss(now) // the provider may have a new key
	if len(keys) == 0 {
		return nil, tokenNoKeys
	}
	if signer := token.signerAmong(keys); signer != nil {
		return signer, nil
	}
	return nil, tokenSignature
}

// checkNamesSomeone refuses a token that has a tenant and a principal in none of the contexts.
func (g *tokenGate) checkNamesSomeone(by *caller) (refusal *tokenRefusal) {
	for _, context := range g.cfg.usedContexts() {
		if !g.cfg.contextNamed(context).takesClaims() {
			continue
		}
		_, err := by.identityIn(context)
		if err == nil {
			return nil
		}
		refusal = &tokenRefusal{http.StatusForbidden, "claim", asFault(err).message}
	}
	return refusal
}
