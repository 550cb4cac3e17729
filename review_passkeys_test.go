package main

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	mathrand "math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
)

const teamOrigin = "https://review.example.com"

var toBase64URL = base64.RawURLEncoding.EncodeToString

// device is an authenticator and its browser, which can be told to answer wrongly. Chromium's is in ui_team_test.go.
type device struct {
	passkey
	private crypto.Signer
}

var sharedRSAKey = sync.OnceValue(func() *rsa.PrivateKey { return valueOf(rsa.GenerateKey(rand.Reader, 2048)) })

func newDevice(algorithm, origin string) *device {
	switch algorithm {
	case algRS256:
		return deviceWith(sharedRSAKey(), origin)
	case algES256:
		return deviceWith(valueOf(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), origin)
	}
	_, private, _ := ed25519.GenerateKey(nil)
	return deviceWith(private, origin)
}

func deviceWith(private crypto.Signer, origin string) *device {
	public := toBase64URL(valueOf(x509.MarshalPKIXPublicKey(private.Public())))
	return &device{passkey{Origin: origin, ID: randomHex(16), PublicKey: public}, private}
}

func (d *device) entry(name string, tenants ...string) reviewer {
	return reviewer{Name: name, Roles: list("ops"), Tenants: tenants, Passkeys: []passkey{d.passkey}}
}

// ceremony is what a device is about to sign.
type ceremony struct {
	client       object
	party        string
	flags        byte
	before, tail string // of the client's JSON, and after the authenticator's data
}

func (d *device) answer(challenge string, edits ...func(*ceremony)) passkeySignature {
	c := &ceremony{
		client: object{"type": "webauthn.get", "challenge": toBase64URL([]byte(challenge)), "origin": d.Origin, "crossOrigin": false},
		party:  d.relyingParty(),
		flags:  0x05,
	}
	for _, edit := range edits {
		edit(c)
	}
	client := append([]byte(c.before), marshal(c.client)...)
	partyHash, clientHash := sha256.Sum256([]byte(c.party)), sha256.Sum256(client)
	data := slices.Concat(partyHash[:], []byte{c.flags, 0, 0, 0, 0}, []byte(c.tail))
	signed, hash := slices.Concat(data, clientHash[:]), crypto.Hash(0)
	if _, signsWhole := d.private.(ed25519.PrivateKey); !signsWhole {
		digest := sha256.Sum256(signed)
		signed, hash = digest[:], crypto.SHA256
	}
	var given passkeySignature
	given.passkeyAnswer = passkeyAnswer{d.ID, toBase64URL(client), toBase64URL(data)}
	given.Signature = toBase64URL(valueOf(d.private.Sign(rand.Reader, signed, hash)))
	return given
}

// signs gives the verdict its signature.
func (d *device) signs(v verdict, edits ...func(*ceremony)) verdict {
	challenge, places := newBatch(list(signedText(v.id, v.actor, v.payload()), "another proposal"))
	v.byPasskey = new(d.answer(challenge, edits...))
	v.byPasskey.batchPlace = places[0]
	return v
}

func withClient(name string, value any) func(*ceremony) {
	return func(c *ceremony) { c.client[name] = value }
}

func withFlags(flags byte) func(*ceremony) { return func(c *ceremony) { c.flags = flags } }

// wrongAnswers are refused for every purpose, though the listed key has signed them. Each has its refusal's words.
var wrongAnswers = []struct {
	words string
	edit  func(*ceremony)
}{
	{"another origin", withClient("origin", "https://other.example.com")},
	{"another origin", withClient("origin", "https://sub.review.example.com")},
	{"another origin", withClient("origin", teamOrigin+":8443")},
	{"another origin", withClient("origin", "http://review.example.com")},
	{"another relying party", func(c *ceremony) { c.party = "example.com" }},
	{"type", withClient("type", "webauthn.create")},
	{"frame", withClient("crossOrigin", true)},
	{"frame", withClient("crossOrigin", "false")},
	{"frame", withClient("topOrigin", "https://other.example.com")},
	{"did not verify its user", withFlags(0x01)},
	{"nobody was present", withFlags(0x04)},
	{"contradict", withFlags(0x15)},
	{"contradict", withFlags(0x45)},
	{"contradict", withFlags(0x85)},
	{"contradict", func(c *ceremony) { c.tail = "\xa0" }},
	{"too long", withClient("padding", strings.Repeat("x", 2000))},
}

func TestAssertionsFollowTheSpecification(t *testing.T) {
	t.Parallel()
	for _, algorithm := range list(algES256, algEdDSA, algRS256) {
		d := newDevice(algorithm, teamOrigin)
		v := verdict{id: "wrp_1", hash: "sha256:1", actor: "dana"}
		flawOf := func(signed verdict) string {
			given := signed.byPasskey
			return passkeyFlaw(d.entry("dana"), signedText(v.id, v.actor, v.payload()), &given.passkeyProof, given.Signature)
		}
		for i, harmless := range []func(*ceremony){
			withFlags(0x05), withFlags(0x0d), withFlags(0x1d), withClient("other_keys_can_be_added_here", "so do not compare"),
			func(c *ceremony) { delete(c.client, "crossOrigin") },
			func(c *ceremony) { c.before = "\ufeff" },
			func(c *ceremony) { c.flags, c.tail = 0x85, "\xa0" },
		} {
			equal(t, fmt.Sprint(algorithm, " ", i), flawOf(d.signs(v, harmless)), "")
		}
		for _, wrong := range wrongAnswers {
			contains(t, flawOf(d.signs(v, wrong.edit)), wrong.words)
		}
		stranger := newDevice(algES256, teamOrigin)
		contains(t, flawOf(stranger.signs(v)), "not listed")
		stranger.ID = d.ID
		contains(t, flawOf(stranger.signs(v)), "did not sign")
		for _, signature := range list("", "AAAA", d.signs(v).byPasskey.Signature) {
			spliced := d.signs(v)
			spliced.byPasskey.Signature = signature
			contains(t, flawOf(spliced), "did not sign")
		}
	}
}

func TestPasskeyOrigins(t *testing.T) {
	for given, want := range map[string]string{
		"https://Review.Example.com:443/": teamOrigin, teamOrigin + ":08443": teamOrigin + ":8443", "http://localhost:8480": "http://localhost:8480",
		"": "", "review.example.com": "", "http://review.example.com": "", "https://10.0.0.1": "", "https://[::1]": "", "http://127.0.0.1:1": "",
		teamOrigin + "/review": "", "https://a:b@review.example.com": "", teamOrigin + ":70000": "", "https://bücher.example": "",
	} {
		origin, flaw := passkeyOrigin(given)
		equal(t, given, origin, want)
		equal(t, given+" has a flaw", flaw != "", want == "")
	}
	for origin, want := range map[string]bool{
		"http://localhost": true, "http://localhost:51234": true,
		"https://localhost:1": false, "http://localhost.example.com": false, "http://localhost:1.example.com": false,
	} {
		equal(t, origin, passkey{Origin: localOrigin}.isFor(origin), want)
	}
	equal(t, "a port that is named is the only one", passkey{Origin: localOrigin + ":1"}.isFor(localOrigin+":2"), false)
}

func TestPasskeyConfigErrors(t *testing.T) {
	t.Parallel()
	dana, other := newDevice(algEdDSA, teamOrigin), newDevice(algES256, teamOrigin)
	rawKey := base64.StdEncoding.EncodeToString(dana.private.Public().(ed25519.PublicKey))
	p384 := deviceWith(valueOf(ecdsa.GenerateKey(elliptic.P384(), rand.Reader)), teamOrigin)
	for i, c := range []struct {
		code string
		edit func(*reviewer)
	}{
		{"DUPLICATE_REVIEWER", func(r *reviewer) { r.Passkeys[0].PublicKey = dana.PublicKey }},
		{"DUPLICATE_REVIEWER", func(r *reviewer) { r.Passkeys[0].ID = dana.ID }},
		{"DUPLICATE_REVIEWER", func(r *reviewer) { r.PublicKey = rawKey }},
		{"INVALID_REVIEWER", func(r *reviewer) { r.Passkeys = nil }},
		{"INVALID_REVIEWER", func(r *reviewer) { r.Passkeys[0].PublicKey = "AAAA" }},
		{"INVALID_REVIEWER", func(r *reviewer) { r.Passkeys[0].PublicKey = p384.PublicKey }},
		{"INVALID_REVIEWER", func(r *reviewer) { r.Passkeys[0].Origin += "/" }},
		{"INVALID_REVIEWER", func(r *reviewer) { r.Passkeys[0].Origin = "http://review.example.com" }},
		{"INVALID_REVIEWER", func(r *reviewer) { r.Roles = list(policyRole) }},
		{"INVALID_REVIEWER", func(r *reviewer) { r.Tenants = []string{} }},
	} {
		erin := other.entry("erin")
		c.edit(&erin)
		listed := `"reviewers": ` + string(marshal([]reviewer{dana.entry("dana"), erin})) + `, "storage"`
		_, report := checkConfig(mustParse(t, strings.Replace(demoConfig(), `"storage"`, listed, 1)))
		if len(report.Errors) != 1 || report.Errors[0].Code != c.code {
			t.Errorf("case %d: got %s", i, reportText(report.Errors))
		}
	}
}

func TestAReviewersTenantsAreHiddenWithOtherIdentities(t *testing.T) {
	listed := `"reviewers": ` + string(marshal([]reviewer{newDevice(algES256, teamOrigin).entry("dana", "globex")}))
	source := strings.Replace(demoConfig(), `"storage"`, listed+`, "storage"`, 1)
	contains(t, text(redactConfig(mustParse(t, source), false)), "globex")
	lacks(t, text(redactConfig(mustParse(t, source), true)), "globex")
}

func TestEachPlaceInABatchIsSmallAndProvesOnlyItsOwnText(t *testing.T) {
	t.Parallel()
	random := mathrand.New(mathrand.NewPCG(22, 1))
	for _, size := range []int{1, 2, 3, 7, 64, 1 + random.IntN(500), maxBatch} {
		texts := make([]string, size)
		for i := range texts {
			texts[i] = fmt.Sprint("wrp_", i)
		}
		challenge, places := newBatch(texts)
		root := strings.TrimPrefix(challenge, challengeToApprove)
		for range 40 {
			i, j := random.IntN(size), random.IntN(size)
			equal(t, "its own", leadsTo(root, texts[i], places[i]), true)
			equal(t, "another's", leadsTo(root, texts[j], places[i]), i == j)
			equal(t, "with another's salt", leadsTo(root, texts[i], batchPlace{places[j].Salt, places[i].Path}), i == j)
			stored := string(marshal(places[i]))
			lacks(t, stored, "wrp_")
			equal(t, "is under a KiB", len(stored) < 1<<10, true)
		}
	}
}

func FuzzParseAssertion(f *testing.F) {
	d := deviceWith(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), teamOrigin)
	good := d.answer(challengeToSignIn)
	bytesOf := func(text string) []byte { return valueOf(base64.RawURLEncoding.DecodeString(text)) }
	f.Add(bytesOf(good.ClientData), bytesOf(good.AuthenticatorData), bytesOf(good.Signature))
	f.Add([]byte(`{"type":"webauthn.get","type":1,"crossOrigin":{}}`), []byte{}, []byte{0x30})
	keys := []passkey{d.passkey, newDevice(algES256, teamOrigin).passkey}
	f.Fuzz(func(t *testing.T, client, data, signature []byte) {
		parseAssertion(passkeyAnswer{"", string(client), string(data)}, string(signature))
		given := passkeyAnswer{d.ID, toBase64URL(client), toBase64URL(data)}
		a, flaw := parseAssertion(given, toBase64URL(signature))
		equal(t, "has a flaw", flaw != "", a == nil)
		if a == nil {
			return
		}
		equal(t, "its user was present and verified", data[32]&0x05, 0x05)
		for i, k := range keys {
			isAsSigned := i == 0 && given.ClientData == good.ClientData && given.AuthenticatorData == good.AuthenticatorData
			equal(t, "verifies", a.flawUnder(k) == "", isAsSigned && toBase64URL(signature) == good.Signature)
		}
	})
}

func (w *workspace) proposeAs(tenant, principal, id string, fee int) string {
	w.Helper()
	arguments := string(marshal(object{"id": id, "value": fee}))
	return w.ok("SYNAPSOR_TENANT_ID="+tenant, "SYNAPSOR_PRINCIPAL="+principal, "propose", "app.fee", "--json", arguments).json().get("proposal_id").text
}

// plant writes an approval as a hostile review server could, with no check.
func (w *workspace) plant(id, actor string, sign func(verdict) verdict) {
	w.Helper()
	w.forge(id, eventApproved, actor, func(p *proposal) eventPayload {
		return sign(verdict{id: p.ID, hash: p.hash(), actor: actor}).approval(nil)
	})
}

func TestPromise4AReviewServerCannotMakeUpAnApproval(t *testing.T) {
	onEngines(t, func(w *workspace) {
		dana, erin := newDevice(algES256, teamOrigin), newDevice(algRS256, teamOrigin)
		w.addReviewers("kim:ops")
		lee := w.ok("reviewers", "keygen", "lee", "--role", "ops", "--tenant", "other", "--output", "lee.key").json()
		w.config["reviewers"] = []any{dana.entry("dana"), erin.entry("erin", "other"), lee}
		runner := w.plane()
		plainly := func(d *device, edits ...func(*ceremony)) func(verdict) verdict {
			return func(v verdict) verdict { return d.signs(v, edits...) }
		}
		moved := func(edit func(*verdict)) func(verdict) verdict {
			return func(v verdict) verdict {
				other := v
				edit(&other)
				v.byPasskey = dana.signs(other).byPasskey
				return v
			}
		}
		asSignIn := func(c *ceremony) {
			challenge, _ := decodeBase64URL(c.client["challenge"].(string))
			c.client["challenge"] = toBase64URL([]byte(strings.Replace(string(challenge), challengeToApprove, challengeToSignIn, 1)))
		}
		withKey := func(name string) func(verdict) verdict {
			return func(v verdict) verdict {
				v.key = valueOf(valueOf(readKeyFile(w.path(name + ".key"))).open(""))
				return v
			}
		}
		var forged, unforged []string
		for fee, c := range []struct {
			proposer, actor string
			sign            func(verdict) verdict
			want            *fault
			words           string
		}{
			{"agent", "dana", moved(func(v *verdict) { v.id = "wrp_0" }), errBadSignature, "another proposal"},
			{"agent", "dana", moved(func(v *verdict) { v.hash = hashBytes(nil) }), errBadSignature, "another proposal"},
			{"agent", "dana", moved(func(v *verdict) { v.reason = "why not" }), errBadSignature, "or reason"},
			{"agent", "dana", moved(func(v *verdict) { v.actor = "erin" }), errBadSignature, "name"},
			{"agent", "dana", plainly(dana, withClient("origin", "https://other.example.com")), errBadSignature, "another origin"},
			{"agent", "dana", plainly(dana, asSignIn), errBadSignature, "another purpose"},
			{"agent", "dana", plainly(dana, withFlags(0x01)), errBadSignature, "did not verify its user"},
			{"agent", "dana", plainly(erin), errBadSignature, "not listed"},
			{"agent", "dana", withKey("kim"), errBadSignature, "dana"},
			{"agent", "gone", plainly(newDevice(algES256, teamOrigin)), errNotReviewer, "gone"},
			{"agent", "erin", plainly(erin), errOtherTenant, "erin"},
			{"agent", "lee", withKey("lee"), errOtherTenant, "lee"},
			{"dana", "dana", plainly(dana), errSelfApproval, "dana"},
		} {
			id := w.proposeAs("acme", c.proposer, "A", fee)
			w.plant(id, c.actor, c.sign)
			contains(w, w.fails(c.want, "apply", id).err, c.words)
			if c.want == errBadSignature {
				forged = append(forged, id)
			} else {
				unforged = append(unforged, id)
			}
		}
		report := w.run("ledger", "verify")
		contains(w, report.out+report.err, forged...)
		lacks(w, report.out+report.err, unforged...)
		w.run("worker", "--once")
		w.wantFees("55; 42; 99")

		// The control plane's config has erin for every tenant, and only the runner's does not.
		w.save("runner.json", string(marshal(w.config)))
		w.config["reviewers"] = []any{dana.entry("dana"), erin.entry("erin"), lee}
		good, outside := w.proposeAs("other", "agent", "Z", 1), w.proposeAs("acme", "agent", "B", 1)
		w.fails(errOtherTenant, signAs("lee", outside)...)
		w.plant(good, "erin", plainly(erin))
		w.plant(outside, "erin", plainly(erin))
		contains(w, w.run(append(runner, "start", "--once", "--config", "runner.json")...).err, errOtherTenant.code)
		w.wantFees("55; 42; 1")
	}, fileLedger)
}
