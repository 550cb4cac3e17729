// The review family is the human side: deciding on proposals, applying them and
// replaying their history. It may use the write credential, and no MCP server can reach it.

package main

import (
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"crypto/ed25519"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
)

// verdict is a decision on the proposal that someone was shown.
type verdict struct {
	id, hash      string
	actor, reason string
	key           *reviewerKey // where the config lists reviewers, an approval has this or byPasskey
	byPasskey     *passkeySignature
	isSignedIn    bool   // the actor has signed in to a review server
	lastEvent     string // if set, the hash of the last event that they knew of
}

// passkeySignature is a signature that was made on the reviewer's device.
type passkeySignature struct {
	passkeyProof
	Signature string `json:"signature"`
}

// checkIsCurrent refuses a verdict that was given in ignorance of someone else's.
func (v verdict) checkIsCurrent(p *proposal) error {
	if v.lastEvent == "" || v.lastEvent == p.head {
		return nil
	}
	last := p.Events[len(p.Events)-1]
	return errState.saying("since you looked, %s %s", last.Actor, describeDeed(last)).
		advising("Look at it again, and decide anew.")
}

func (v verdict) payload() eventPayload {
	payload := eventPayload{ProposalHash: v.hash, Identity: identityUnverified, Reason: v.reason}
	if v.isSignedIn {
		payload.Identity = identitySignedIn
	}
	return payload
}

// approval is the payload of an approval, signed if it can be. With usage, it is the policy's.
func (v verdict) approval(usage *policyUsage) eventPayload {
	payload := v.payload()
	payload.Usage = usage
	switch {
	case v.key != nil:
		payload.Identity = identitySigned
		payload.Signature = v.key.sign(signedText(v.id, v.actor, payload))
	case v.byPasskey != nil:
		payload.Identity = identitySigned
		payload.Signature = v.byPasskey.Signature
		payload.Passkey = &v.byPasskey.passkeyProof
	}
	return payload
}

// signedText ties a signature to one proposal, one name and one reason, as a person's or as the policy's.
func signedText(id, actor string, payload eventPayload) string {
	kind := "person"
	if payload.Usage != nil {
		kind = "policy"
	}
	return hashFields("countersign.approval.v1", id, payload.ProposalHash, kind, actor, payload.Reason)
}

// approvalRules are today's. A proposal that was made under signed review never falls back to unsigned.
func approvalRules(cfg *config, p *proposal) (approvalConfig, error) {
	c := cfg.capability(p.Change.Action)
	switch {
	case p.Change.Mode != changeForReview:
		return approvalConfig{}, errShadow
	case cfg.Reviewers == nil && p.Change.Approval.Signatures > 0:
		return approvalConfig{}, errNeedsSignature.because("the config that lists its reviewers was not given").
			advising("Name that config with --config.")
	case c == nil && cfg.Reviewers != nil:
		return approvalConfig{}, errConfigChanged.because("it has no capability %s", p.Change.Action)
	case c == nil:
		return approvalConfig{}, nil
	}
	return c.Approval, nil
}

// approvalFlaw says why an approval does not count. Everything in the event may have been forged.
func approvalFlaw(cfg *config, p *proposal, rules approvalConfig, e event) *fault {
	return cmp.Or(contentFlaw(cfg, p, rules, e), signatureFlaw(cfg, p, e), authorityFlaw(cfg, p, rules, e))
}

// flawBeforeSigning is approvalFlaw for an approval that has yet to be signed.
func flawBeforeSigning(cfg *config, p *proposal, rules approvalConfig, e event) *fault {
	return cmp.Or(contentFlaw(cfg, p, rules, e), authorityFlaw(cfg, p, rules, e))
}

func claimsPolicy(cfg *config, e event) bool {
	return e.Payload.Usage != nil && cfg.Capabilities != nil
}

// contentFlaw holds with reviewers or without.
func contentFlaw(cfg *config, p *proposal, rules approvalConfig, e event) *fault {
	switch {
	case e.Payload.ProposalHash != p.hash():
		return errHashChanged
	case samePerson(e.Actor, p.Change.Principal.ID):
		return errSelfApproval.because("%s made this proposal", p.Change.Principal.ID)
	case claimsPolicy(cfg, e):
		if _, outside := policyAdmits(rules, &p.Change); outside != "" {
			return errNotApproved.because("today's policy does not cover it: %s", outside)
		}
	}
	return nil
}

// signatureFlaw says why an approval is not shown to be from the reviewer whom it names.
func signatureFlaw(cfg *config, p *proposal, e event) *fault {
	if cfg.Reviewers == nil {
		return nil
	}
	r := cfg.reviewer(e.Actor)
	text := signedText(p.ID, e.Actor, e.Payload)
	switch {
	case e.Payload.Signature == "":
		return errNeedsSignature.because("the approval by %s is not signed", e.Actor)
	case r == nil:
		return errNotReviewer.because("%s", e.Actor)
	case e.Payload.Passkey != nil:
		if flaw := passkeyFlaw(*r, text, e.Payload.Passkey, e.Payload.Signature); flaw != "" {
			return errBadSignature.because("the approval in the name of %s: %s", e.Actor, flaw)
		}
	case !signedBy(*r, text, e.Payload.Signature):
		return errBadSignature.because("the approval in the name of %s", e.Actor)
	}
	return nil
}

// authorityFlaw says why the reviewer whom an approval names may not give it.
func authorityFlaw(cfg *config, p *proposal, rules approvalConfig, e event) *fault {
	if cfg.Reviewers == nil {
		return nil
	}
	role := rules.RequiredRole
	if claimsPolicy(cfg, e) {
		role = policyRole
	}
	r := cfg.reviewer(e.Actor)
	switch {
	case r == nil:
		return errNotReviewer.because("%s", e.Actor)
	case !r.covers(p.Change.Scope.TenantID):
		return errOtherTenant.because("%s does not review for its tenant", e.Actor)
	case !r.mayApproveAs(role):
		return errWrongRole.because("%s cannot approve as %s", e.Actor, cmp.Or(role, "a person"))
	}
	return nil
}

// isForged reports whether an event claims the signature of a listed reviewer, and does not have it.
func isForged(cfg *config, p *proposal, e event) bool {
	claimsSignature := e.Payload.Signature != "" || e.Payload.Identity == identitySigned
	if !claimsSignature || cfg.reviewer(e.Actor) == nil {
		return false
	}
	isApproval := e.Kind == eventApproved || e.Kind == eventCosigned // a signature says nothing else
	return !isApproval || signatureFlaw(cfg, p, e) != nil
}

func forgeries(cfg *config, p *proposal) (problems []string) {
	for _, e := range p.Events {
		if isForged(cfg, p, e) {
			const problem = "%s: a decision in the name of %s is not signed with their listed key"
			problems = append(problems, fmt.Sprintf(problem, p.ID, e.Actor))
		}
	}
	return problems
}

// tally is the approvals that count, one for each person, and why the rest do not.
type tally struct {
	approvers []approver
	needed    int
	flaw      *fault
}

func (t tally) met() bool {
	return len(t.approvers) >= t.needed || slices.ContainsFunc(t.approvers, func(a approver) bool { return a.ByPolicy })
}

func (t tally) includes(name string) bool {
	return slices.ContainsFunc(t.approvers, func(a approver) bool { return samePerson(a.Name, name) })
}

func tallyApprovals(cfg *config, p *proposal, rules approvalConfig) tally {
	t := tally{needed: max(rules.Quorum, 1)}
	identity := identityUnverified
	if cfg.Reviewers != nil {
		identity = identitySigned
	}
	for _, e := range p.Events {
		if e.Kind != eventApproved && e.Kind != eventCosigned {
			continue
		}
		switch flaw := approvalFlaw(cfg, p, rules, e); {
		case flaw != nil:
			t.flaw = flaw
		case !t.includes(e.Actor):
			t.approvers = append(t.approvers, approver{e.Actor, identity, e.Payload.Usage != nil, e.CreatedAt})
		}
	}
	return t
}

// checkApproved returns the approvers. It trusts the state only to say no.
func checkApproved(cfg *config, p *proposal) ([]approver, error) {
	rules, err := approvalRules(cfg, p)
	if err != nil {
		return nil, err
	}
	if err := p.allows(eventStarted); err != nil && p.State != statePending {
		return nil, err
	}
	t := tallyApprovals(cfg, p, rules)
	switch {
	case t.met() && p.State != statePending:
		return t.approvers, nil
	case t.flaw != nil:
		return nil, t.flaw.advising("Have a reviewer run `countersign proposals approve %s`.", p.ID)
	case len(t.approvers) > 0 && !t.met():
		return nil, errQuorum.because("it has %d of %d", len(t.approvers), t.needed)
	}
	return nil, errNotApproved.advising("Review it with `countersign proposals approve %s`.", p.ID)
}

// nextApproval returns the event that a verdict would add, or why it cannot be given. Someone
// may approve an approved proposal whose approvals no longer count, and so mend it.
func nextApproval(cfg *config, p *proposal, v verdict, usage *policyUsage) (event, error) {
	return weighApproval(cfg, p, event{Kind: eventCosigned, Actor: v.actor, Payload: v.approval(usage)}, approvalFlaw)
}

// checkCouldApprove says why a person's verdict would be refused even once it is signed.
func checkCouldApprove(cfg *config, p *proposal, v verdict) error {
	_, err := weighApproval(cfg, p, event{Kind: eventCosigned, Actor: v.actor, Payload: v.payload()}, flawBeforeSigning)
	return err
}

// weighApproval gives the event its kind: the one that completes the quorum approves the proposal.
func weighApproval(
	cfg *config, p *proposal, e event, flawOf func(*config, *proposal, approvalConfig, event) *fault,
) (event, error) {
	rules, err := approvalRules(cfg, p)
	if err := cmp.Or(err, p.allows(eventCosigned), checkInTime(cfg, &p.Change)); err != nil {
		return e, err
	}
	if flaw := flawOf(cfg, p, rules, e); flaw != nil {
		return e, flaw
	}
	t := tallyApprovals(cfg, p, rules)
	if t.met() && p.State != statePending {
		return e, p.allows(eventApproved)
	}
	if t.includes(e.Actor) && !t.met() {
		return e, errQuorum.because("%s has approved already", e.Actor)
	}
	if p.State == statePending && (e.Payload.Usage != nil || len(t.approvers)+1 >= t.needed) {
		e.Kind = eventApproved
	}
	return e, nil
}

func approveProposal(cfg *config, store *ledger, v verdict) (*proposal, error) {
	return store.decide(v.id, func(d *decision) error {
		if err := v.checkIsCurrent(d.proposal); err != nil {
			return err
		}
		e, err := nextApproval(cfg, d.proposal, v, nil)
		if err != nil {
			return err
		}
		return d.add(e.Kind, e.Actor, e.Payload)
	})
}

// declineProposal rejects or cancels. Saying no needs no signature.
func declineProposal(store *ledger, v verdict, kind string) (*proposal, error) {
	return store.decide(v.id, func(d *decision) error {
		if err := v.checkIsCurrent(d.proposal); err != nil {
			return err
		}
		if v.hash != "" && v.hash != d.hash() {
			return errHashChanged
		}
		return d.add(kind, v.actor, v.payload())
	})
}

const (
	keyFileVersion = "countersign.reviewer-key.v1"
	keyIterations  = 600_000 // OWASP's figure for PBKDF2 with SHA-256
)

// keyFile holds an Ed25519 seed. With a salt, the seed is sealed by AES-256-GCM under a key made from a passphrase.
type keyFile struct {
	Version    string `json:"schema_version"`
	PublicKey  string `json:"public_key"`
	Seed       []byte `json:"private_key"`
	Salt       []byte `json:"pbkdf2_salt,omitempty"`
	Iterations int    `json:"pbkdf2_iterations,omitempty"`
}

// reviewerKey is a private key that has been opened.
type reviewerKey struct{ private ed25519.PrivateKey }

func (k *reviewerKey) sign(text string) string {
	return base64.StdEncoding.EncodeToString(ed25519.Sign(k.private, []byte(text)))
}

func (k *reviewerKey) public() string {
	return publicKeyPrefix + base64.StdEncoding.EncodeToString(k.private.Public().(ed25519.PublicKey))
}

func signedBy(r reviewer, text, signature string) bool {
	decoded, err := base64.StdEncoding.DecodeString(signature)
	return err == nil && r.PublicKey != "" && ed25519.Verify(r.key(), []byte(text), decoded)
}

func (f *keyFile) sealer(passphrase string) (cipher.AEAD, error) {
	key, err := pbkdf2.Key(sha256.New, passphrase, f.Salt, f.Iterations, 32)
	if err != nil {
		return nil, err
	}
	block, _ := aes.NewCipher(key) // the length is right
	return cipher.NewGCMWithRandomNonce(block)
}

// defaultKeyPath is outside any project, where an agent's tools are less likely to look.
func defaultKeyPath() string {
	dir, err := os.UserConfigDir()
	if err != nil {
		return ""
	}
	return filepath.Join(dir, productName, "reviewer.key")
}

// createKeyFile never replaces a key, since that would lock its owner out.
func createKeyFile(path, passphrase string) (publicKey string, err error) {
	if _, err := os.Lstat(path); err == nil {
		return "", errFile.because("%s exists already", path).
			advising("Choose another --output, or remove that key once no config lists it.")
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return "", fileFault(err)
	}
	_, private, _ := ed25519.GenerateKey(nil)
	file := keyFile{Version: keyFileVersion, PublicKey: (&reviewerKey{private}).public(), Seed: private.Seed()}
	if passphrase != "" {
		file.Salt, file.Iterations = make([]byte, 16), keyIterations
		rand.Read(file.Salt)
		sealer, err := file.sealer(passphrase)
		if err != nil {
			return "", err
		}
		file.Seed = sealer.Seal(nil, nil, file.Seed, nil)
	}
	return file.PublicKey, writeFile(path, indentJSON(file), 0o600)
}

func readKeyFile(path string) (*keyFile, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, errNeedsSignature.because("there is no key at %s", path)
	}
	if info.Mode()&0o077 != 0 && runtime.GOOS != "windows" { // where a mode says nothing
		return nil, errKey.because("others can read %s", path).advising("Run `chmod 600 %s`.", shellWord(path))
	}
	file := new(keyFile)
	document, err := readJSONFile(path)
	if err != nil {
		return nil, errKey.because("%s is not a reviewer's key: it cannot be read as JSON in UTF-8", path)
	}
	isReadable := json.Unmarshal(marshal(document), file) == nil
	if !isReadable || file.Version != keyFileVersion || file.Iterations > 20*keyIterations {
		return nil, errKey.because("%s is not a reviewer's key", path)
	}
	return file, nil
}

func (f *keyFile) open(passphrase string) (*reviewerKey, error) {
	seed := f.Seed
	if f.Salt != nil {
		sealer, err := f.sealer(passphrase)
		if err == nil {
			seed, err = sealer.Open(nil, nil, seed, nil)
		}
		if err != nil {
			return nil, errKey.because("the passphrase is wrong")
		}
	}
	if len(seed) != ed25519.SeedSize {
		return nil, errKey.because("the file is damaged")
	}
	return &reviewerKey{ed25519.NewKeyFromSeed(seed)}, nil
}

// reviewerWith names a key's owner. The name is the config's, and never the key file's or the command line's.
func reviewerWith(cfg *config, key *reviewerKey) (string, error) {
	at := slices.IndexFunc(cfg.Reviewers, func(r reviewer) bool { return r.key().Equal(key.private.Public()) })
	if at < 0 {
		return "", errNotReviewer.because("no entry has the key %s", key.public())
	}
	return cfg.Reviewers[at].Name, nil
}
