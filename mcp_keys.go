package main

import (
	"context"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// This file keeps the keys that tokens are checked with. It has the server's one call to an identity provider:
// a GET of the URL that the config names, which carries nothing of any request.

const (
	// Fetched keys are fetched again when Cache-Control says, within these bounds.
	usualKeyLife, longestKeyLife, uncachedKeyLife = 5 * time.Minute, 15 * time.Minute, 30 * time.Second
	// keyGrace is how much longer they serve while the provider does not answer.
	keyGrace = time.Hour
	// missPause is the least time between two fetches that tokens bring about.
	missPause = 5 * time.Second

	keyFileLife = time.Second
	maxKeys     = 100
)

// signingKey checks the signatures of one algorithm.
type signingKey struct {
	id, algorithm string
	verifier      any
	fingerprint   string
}

type sharedSecret []byte

// keySource is where the keys are: it has one of url, path and secret. They are the keys of one issuer.
type keySource struct{ issuer, url, path, secret string }

func keySourceOf(cfg *config) (keySource, error) {
	const shortestSecret = 32 // RFC 7518, section 3.2
	auth := &cfg.SessionAuth
	source := keySource{issuer: auth.Issuer}
	switch {
	case auth.PublicKeyPath != "":
		source.path = resolvePath(cfg.dir, auth.PublicKeyPath)
	case auth.SecretEnv != "":
		source.secret = os.Getenv(auth.SecretEnv)
		if !usableBinding(source.secret) || len(source.secret) < shortestSecret {
			return source, errServeAuth.because("%s must hold a secret of at least 32 bytes", auth.SecretEnv)
		}
	default:
		source.url = strings.TrimSpace(os.Getenv(auth.JWKSURLEnv))
		if _, ok := parseWebURL(source.url); !ok {
			return source, errServeAuth.because("%s must hold the https:// URL of the provider's keys", auth.JWKSURLEnv)
		}
	}
	return source, nil
}

// load returns the keys, and how long until they should be loaded again.
func (s keySource) load() (keys []signingKey, life time.Duration, err error) {
	if s.secret != "" {
		return []signingKey{{algorithm: algHS256, verifier: sharedSecret(s.secret)}}, forever, nil
	}
	if s.path != "" {
		keys, err = readPublicKeys(s.path)
		return keys, keyFileLife, err
	}
	const timeout = 5 * time.Second
	header := http.Header{"Accept": {"application/jwk-set+json, application/json"}}
	answer := callEndpoint(context.Background(), newConnections(), http.MethodGet, valueOf(parseWebURL(s.url)),
		header, nil, timeout, maxReplyBytes, io.ReadAll)
	if answer.err != nil {
		return nil, 0, answer.err
	}
	if answer.status != http.StatusOK {
		return nil, 0, fmt.Errorf("the provider answered with status %d", answer.status)
	}
	keys, err = parseKeySet(answer.output)
	return keys, keyLifeOf(answer.header.Get("Cache-Control")), err
}

func keyLifeOf(cacheControl string) time.Duration {
	life := usualKeyLife
	for directive := range strings.SplitSeq(strings.ToLower(cacheControl), ",") {
		name, value, _ := strings.Cut(strings.TrimSpace(directive), "=")
		seconds, _ := strconv.ParseInt(value, 10, 32)
		switch {
		case name == "no-cache" || name == "no-store" || name == "max-age" && seconds <= 0:
			return uncachedKeyLife
		case name == "max-age":
			life = min(time.Duration(seconds)*time.Second, longestKeyLife)
		}
	}
	return life
}

// readPublicKeys takes a JWKS, or any number of public keys and certificates in PEM.
func readPublicKeys(path string) (keys []signingKey, err error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(strings.TrimSpace(string(data)), "{") {
		return parseKeySet(data)
	}
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		key, usable := newSigningKey(publicKeyInPEM(block), "", block.Bytes)
		if !usable {
			return nil, fmt.Errorf("%s holds something that is not a public key of %s", path, usableKeys)
		}
		keys = append(keys, key)
	}
	return keys, nil
}

const usableKeys = "RSA with 2048 bits or more, P-256 or Ed25519"

var errNoUsableKey = errors.New("there is no public signing key, as JWKS or PEM in UTF-8, of " + usableKeys)

func publicKeyInPEM(block *pem.Block) any {
	if key, err := x509.ParsePKIXPublicKey(block.Bytes); err == nil {
		return key
	}
	if key, err := x509.ParsePKCS1PublicKey(block.Bytes); err == nil {
		return key
	}
	if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
		return certificate.PublicKey
	}
	return nil
}

// parseKeySet passes over keys of other kinds and uses, which providers list beside those that we can use.
func parseKeySet(data []byte) (keys []signingKey, err error) {
	document, err := parseJSON(withoutBOM(data))
	listed := document.get("keys")
	if err != nil {
		return nil, fmt.Errorf("that is not a JWKS: %w", err)
	}
	if listed.kind != jsonArray || len(listed.items) > maxKeys {
		return nil, errors.New("that is not a JWKS of at most 100 keys")
	}
	for _, written := range listed.items {
		key, usable := newSigningKey(publicKeyInJWK(written), written.get("kid").text, written.appendTo(nil, true))
		if usable && isMeantFor(written, key.algorithm) {
			keys = append(keys, key)
		}
	}
	return keys, nil
}

// isMeantFor is false of a key whose private part has been published, since anyone could sign with it.
func isMeantFor(jwk jsonValue, algorithm string) bool {
	allows := func(name, wanted string) bool {
		said := jwk.get(name)
		return said.isNull() || said.text == wanted || slices.Contains(said.texts(), wanted)
	}
	fitsAlgorithm := jwk.get("alg").isNull() || usualAlgorithmName(jwk.get("alg").text) == algorithm
	return allows("use", "sig") && allows("key_ops", "verify") && fitsAlgorithm && jwk.member("d") == nil
}

func publicKeyInJWK(jwk jsonValue) any {
	bytesOf := func(name string) []byte {
		data, ok := decodeBase64URL(strings.TrimRight(jwk.get(name).text, "="))
		if !ok {
			return nil
		}
		return data
	}
	switch jwk.get("kty").text + " " + jwk.get("crv").text {
	case "RSA ":
		exponent := new(big.Int).SetBytes(bytesOf("e"))
		if exponent.BitLen() < 32 {
			return &rsa.PublicKey{N: new(big.Int).SetBytes(bytesOf("n")), E: int(exponent.Int64())}
		}
	case "EC P-256":
		const uncompressed = 4
		point := slices.Concat([]byte{uncompressed}, bytesOf("x"), bytesOf("y"))
		if key, err := ecdsa.ParseUncompressedPublicKey(elliptic.P256(), point); err == nil {
			return key
		}
	case "OKP Ed25519":
		return ed25519.PublicKey(bytesOf("x"))
	}
	return nil
}

func newSigningKey(public any, id string, written []byte) (key signingKey, usable bool) {
	key = signingKey{id: id, verifier: public, fingerprint: hashBytes(written)}
	key.algorithm, usable = algorithmOf(public)
	return key, usable
}

// keyRing has a source's latest keys. Only one load is ever under way, and a token whose key it has never waits.
type keyRing struct {
	source        keySource
	held          atomic.Pointer[heldKeys]
	loads, faults atomic.Int64

	mu       sync.Mutex
	loading  chan struct{} // closed when the load under way ends; nil if there is none
	dueAt    time.Time
	missedAt time.Time // when a token last brought a load about
	failures int       // in a row
}

type heldKeys struct {
	keys  []signingKey
	until time.Time
}

// newKeyRing fails if a file has no key. It does not wait for a provider, which may come up after the server.
func newKeyRing(source keySource) (*keyRing, error) {
	ring := &keyRing{source: source}
	ring.held.Store(new(heldKeys))
	if source.url != "" {
		ring.refreshIfDue(time.Now())
		return ring, nil
	}
	if err := ring.load(); err != nil {
		return nil, errServeAuth.because("public_key_path: %v", err)
	}
	return ring, nil
}

func (r *keyRing) usable(now time.Time) []signingKey {
	held := r.held.Load()
	if now.After(held.until) {
		return nil
	}
	return held.keys
}

func (r *keyRing) holds(fingerprint string, now time.Time) bool {
	for _, key := range r.usable(now) {
		if key.fingerprint == fingerprint {
			return true
		}
	}
	return false
}

// awaitFirstLoad keeps a server that has only just started from being taken for one that has no keys.
func (r *keyRing) awaitFirstLoad() {
	if r.loads.Load() == 0 {
		r.afterMiss(time.Now())
	}
}

func (r *keyRing) refreshIfDue(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.loading == nil && !now.Before(r.dueAt) {
		r.startLoad()
	}
}

// afterMiss gives the keys once a load has ended, unless it is too soon for another. Anyone can send a token,
// so tokens have no say while the provider is failing.
func (r *keyRing) afterMiss(now time.Time) []signingKey {
	r.mu.Lock()
	if r.loading == nil && r.failures == 0 && now.Sub(r.missedAt) >= missPause {
		r.missedAt = now
		r.startLoad()
	}
	loading := r.loading
	r.mu.Unlock()
	if loading != nil {
		<-loading
	}
	return r.usable(now)
}

// startLoad is called with the lock held.
func (r *keyRing) startLoad() {
	done := make(chan struct{})
	r.loading = done
	failedBefore := r.failures > 0
	go func() {
		defer close(done)
		err := r.load()
		switch {
		case err != nil && !failedBefore:
			serverLog.Print(escapeUnseen("the keys of session_auth could not be loaded: " + err.Error()))
		case err == nil && failedBefore:
			serverLog.Print("the keys of session_auth are loaded again")
		}
	}()
}

// load keeps the old keys only when a provider has not answered. An empty list, or a file that has gone,
// withdraws them.
func (r *keyRing) load() error {
	const longestPause = 30 * time.Second
	keys, life, err := r.source.load()
	now := time.Now()
	if err == nil || r.source.url == "" {
		r.held.Store(&heldKeys{keys, now.Add(life + keyGrace)})
	}
	if err == nil && len(keys) == 0 {
		err = errNoUsableKey
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.loading = nil
	r.dueAt = now.Add(life)
	r.loads.Add(1)
	if err == nil {
		r.failures = 0
		return nil
	}
	r.failures++
	r.faults.Add(1)
	if r.source.url != "" {
		r.dueAt = now.Add(backoff(r.failures, longestPause))
	}
	return err
}
