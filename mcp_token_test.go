package main

import (
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/big"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"
)

// gateOver checks tokens in this process, so that a test can say what time it is.
func gateOver(t testing.TB, source keySource) *tokenGate {
	cfg := &config{
		TrustedContext: contextConfig{providerClaims, cells{"tenant_id_key": stringScalar("org")}},
		SessionAuth:    sessionAuth{Provider: choose(source.secret == "", "jwt_asymmetric", providerHS256), Issuer: testIssuer, Audience: testAudience},
		Capabilities:   []capability{{}},
	}
	keys, err := newKeyRing(source)
	equal(t, "the keys", err, nil)
	keys.awaitFirstLoad()
	return signedTokenGate(cfg, keys)
}

// verdictAt is the tenant of a token, or the reason for its refusal.
func (g *tokenGate) verdictAt(later time.Duration, token string) string {
	holder, refusal := g.admit([]string{"Bearer " + token}, time.Now().Add(later))
	if refusal != nil {
		return refusal.reason
	}
	return holder.caller.contexts[""].tenant
}

func TestPromise2OnlyAGoodTokenMakesACaller(t *testing.T) {
	t.Parallel()
	provider := newIssuer(t)
	keys := []*tokenKey{newTokenKey(algRS256), newTokenKey(algES256), newTokenKey(algEdDSA), newTokenKey(algHS256)}
	provider.publish(keys[:3]...)
	asymmetric, symmetric := gateOver(t, keySource{url: provider.url}), gateOver(t, keySource{secret: keys[3].private.(string)})
	now := time.Now().Unix()
	for _, key := range keys {
		gate, other := asymmetric, symmetric
		if key.algorithm == algHS256 {
			gate, other = other, gate
		}
		good, claims := key.token("acme"), string(marshal(claimsFor("acme")))
		with := func(changed object) string { return key.token("acme", changed) }
		headed := func(more string) string { return key.signText(`{"alg":"`+key.algorithm+`"`+more+`}`, claims) }
		parts, forOther := strings.Split(good, "."), strings.Split(key.token("other"), ".")
		for want, tokens := range map[string][]string{
			"acme":     {good, good, with(object{"aud": list("else", testAudience)}), with(object{"nbf": now + 20}), with(object{"exp": float64(now) + 99.5}), headed(""), headed(`,"typ":"at+JWT"`)},
			"42":       {key.token(42)},
			"expired":  {with(object{"exp": now - 1}), with(object{"exp": nil}), with(object{"exp": fmt.Sprint(now + 99)}), with(object{"exp": now * 1000})},
			"early":    {with(object{"nbf": now + 600}), with(object{"nbf": "0"})},
			"issuer":   {with(object{"iss": testIssuer + "/"}), with(object{"iss": nil}), with(object{"iss": list(testIssuer)})},
			"audience": {with(object{"aud": "else"}), with(object{"aud": nil}), with(object{"aud": object{"a": testAudience}}), with(object{"aud": []int{}})},
			"kind":     {with(object{"token_use": "id"}), with(object{"typ": "ID"}), with(object{"at_hash": "x"}), with(object{"cnf": object{}}), headed(`,"typ":"logout+jwt"`)},
			"claim": {key.token(nil), key.token(""), key.token(" "), key.token("${ORG}"), key.token(list("acme")), key.token(true), key.token(1.5),
				key.token("a\x00"), key.token(strings.Repeat("a", 1025)), with(object{"sub": nil})},
			"signature": {parts[0] + "." + forOther[1] + "." + parts[2], parts[0] + "." + parts[1] + "."},
			"algorithm": {base64URL([]byte(`{"alg":"none"}`)) + "." + parts[1] + ".", key.signText(`{}`, claims), key.signText(`{"alg":"RS512"}`, claims)},
			"malformed": {"a.b", good + ".", good + "=", parts[0] + ".\n" + parts[1] + "." + parts[2], headed(`,"crit":["b64"]`), headed(`,"alg":"none"`),
				key.signText(`{"alg":"`+key.algorithm+`"}`, `{"org":"other",`+claims[1:]), with(object{"pad": strings.Repeat("x", maxTokenBytes)})},
		} {
			for i, token := range tokens {
				if got := gate.verdictAt(0, token); got != want {
					t.Errorf("%s: token %d of those for %s gave %s", key.algorithm, i, want, got)
				}
			}
		}
		equal(t, "the other kind of key", other.verdictAt(0, good), "algorithm")
		equal(t, "a remembered token, past its expiry", gate.verdictAt(time.Hour+time.Second, good), "expired")
	}
	equal(t, "a key that signs as another type", asymmetric.verdictAt(0, keys[1].signText(`{"alg":"RS256"}`, string(marshal(claimsFor("acme"))))), "signature")
}

func TestClaimsMayBeNested(t *testing.T) {
	claims := mustParse(t, `{"app":{"org":{"id":7}},"https://a.test/x":{"y.z":"url"},"a.b":"flat","a":{"b":"nested"},"list":[{"":"x"}]}`)
	for path, want := range map[string]string{"app.org.id": "7", "https://a.test/x.y.z": "url", "a.b": "", "app.org": "", "app.id": "", "list.": ""} {
		equal(t, path, trustedClaim(claims, path), want)
	}
}

func TestKeysRotateAndOutliveAnOutage(t *testing.T) {
	t.Parallel()
	provider := newIssuer(t)
	gate, old, next := gateOver(t, keySource{url: provider.url}), provider.token("acme"), newTokenKey(algES256)
	refresh := func(later time.Duration) {
		gate.keys.refreshIfDue(time.Now().Add(later))
		gate.keys.afterMiss(time.Time{}) // which only waits
	}
	flood := func(later time.Duration, want string) {
		var strangers sync.WaitGroup
		for range 50 {
			strangers.Go(func() {
				if got := gate.verdictAt(later, newTokenKey(algEdDSA).token("acme")); got != want {
					t.Errorf("a stranger's token gave %s", got)
				}
			})
		}
		strangers.Wait()
	}
	equal(t, "the first key", gate.verdictAt(0, old), "acme")
	provider.publish(provider.tokenKey, next)
	equal(t, "an unannounced key", gate.verdictAt(0, next.token("acme")), "acme")
	flood(-time.Minute, "signature")
	refresh(time.Minute)
	equal(t, "fetches", provider.fetches.Load(), 2)

	provider.publish(next)
	refresh(usualKeyLife)
	equal(t, "a remembered token of a withdrawn key", gate.verdictAt(-time.Minute, old), "signature")

	provider.isDown.Store(true)
	refresh(usualKeyLife)
	lasting := next.token("acme", object{"exp": time.Now().Unix() + 86400})
	equal(t, "during an outage", gate.verdictAt(keyGrace, lasting), "acme")
	equal(t, "after too long a one", gate.verdictAt(usualKeyLife+keyGrace+time.Second, lasting), "no_keys")
	flood(time.Minute, "signature")
	refresh(-time.Minute)
	equal(t, "fetches", provider.fetches.Load(), 4)

	provider.isDown.Store(false)
	provider.publish()
	refresh(time.Minute)
	equal(t, "once the provider lists no key", gate.verdictAt(0, lasting), "no_keys")

	for header, want := range map[string]time.Duration{"": usualKeyLife, "public, Max-Age=7": 7 * time.Second, "max-age=99999999999": longestKeyLife, "max-age=0": uncachedKeyLife, "max-age=9, no-store": uncachedKeyLife} {
		equal(t, header, keyLifeOf(header), want)
	}
}

func TestKeyFilesAndUnfitKeys(t *testing.T) {
	t.Parallel()
	first, second := newTokenKey(algRS256), newTokenKey(algES256)
	inPEM := func(public any) []byte {
		return pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: valueOf(x509.MarshalPKIXPublicKey(public))})
	}
	path := filepath.Join(t.TempDir(), "keys")
	os.WriteFile(path, append(inPEM(first.private.(*rsa.PrivateKey).Public()), inPEM(second.private.(*ecdsa.PrivateKey).Public())...), 0o600)
	gate := gateOver(t, keySource{path: path})
	verdicts := func() string {
		gate.keys.load()
		return gate.verdictAt(0, first.token("a")) + " " + gate.verdictAt(0, second.token("b"))
	}
	equal(t, "PEM", verdicts(), "a b")
	os.WriteFile(path, marshal(object{"keys": []object{second.jwk()}}), 0o600)
	equal(t, "JWKS", verdicts(), "signature b")
	edwards := newTokenKey(algEdDSA)
	edwards.algorithm = "Ed25519"
	named := edwards.jwk()
	named["alg"] = edwards.algorithm
	os.WriteFile(path, marshal(object{"keys": []object{named}}), 0o600)
	gate.keys.load()
	equal(t, "the newer name of EdDSA", gate.verdictAt(0, edwards.token("c")), "c")
	os.Remove(path)
	equal(t, "no file", verdicts(), "no_keys no_keys")

	short := base64URL(new(big.Int).Rsh(testRSAKey().N, 1024).Bytes())
	for name, value := range (object{"use": "enc", "alg": "PS256", "key_ops": list("encrypt"), "d": "AQ", "n": short, "e": "AQ", "kty": "oct"}) {
		unfit := first.jwk()
		unfit[name] = value
		keys, err := parseKeySet(marshal(object{"keys": []object{unfit, second.jwk()}}))
		equal(t, "a key with another "+name, fmt.Sprint(len(keys), err), "1 <nil>")
	}
}

// Not parallel, since it measures the heap.
func TestMemoryDoesNotGrowWithCallers(t *testing.T) {
	key := newTokenKey(algHS256)
	gate, now := gateOver(t, keySource{secret: key.private.(string)}), time.Now()
	var table callerTable
	heapAfter := func(from, to int) int64 {
		for i := from; i < to; i++ {
			now = now.Add(100 * time.Microsecond)
			holder, _ := gate.admit([]string{"Bearer " + key.token(i)}, now)
			load, _ := table.take(holder.caller, openRequest, now)
			table.charge(holder.caller, 60_000, now)
			table.release(load, openRequest)
		}
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	few := heapAfter(0, 100)
	if grown := heapAfter(100, 15_000) - few; grown > 8<<20 {
		t.Errorf("the heap grew by %d KiB", grown>>10)
	}
	equal(t, "callers are forgotten", len(gate.verified) <= maxVerified && len(table.loads) <= 2048, true)
}

// Only a text that was signed may pass, and no payload that was signed may crash the checks.
func FuzzToken(f *testing.F) {
	key := &tokenKey{algorithm: algHS256, private: strings.Repeat("k", 32)}
	gate, claims := gateOver(f, keySource{secret: key.private.(string)}), string(marshal(claimsFor("acme", object{"exp": 90_000_000_000})))
	good := key.signText(`{"alg":"HS256"}`, claims)
	f.Add(good)
	f.Add(claims)
	f.Add(`{"alg":"HS256","kid":1,"typ":"JWT"}`)
	f.Add(string(marshal(object{"keys": []object{newTokenKey(algES256).jwk(), newTokenKey(algEdDSA).jwk(), newTokenKey(algRS256).jwk()}})))
	f.Fuzz(func(t *testing.T, input string) {
		if _, refusal := gate.verify(input, time.Now()); (refusal == nil) != (input == good) {
			t.Fatalf("%q gave %v", input, refusal)
		}
		gate.verify(key.signText(input, claims), time.Now())
		if holder, _ := gate.verify(key.signText(`{"alg":"HS256"}`, input), time.Now()); holder != nil {
			equal(t, "tenant", holder.caller.contexts[""].tenant, mustParse(t, input).get("org").text)
		}
		keys, _ := parseKeySet([]byte(input))
		for _, listed := range keys {
			forged := signedToken{algorithm: listed.algorithm, signed: good, signature: []byte(strings.Repeat("s", 64))}
			equal(t, "a forged signature holds", forged.isSignedBy(&listed), false)
		}
	})
}
