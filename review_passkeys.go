package main

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/sha256"
	"slices"
	"strings"
)

// This file checks what a passkey has signed, by "Verifying an Authentication Assertion" in the WebAuthn
// specification, and ties one such signature to any number of approvals.

// A challenge starts with its purpose, so an assertion for one purpose never passes for the other.
const (
	challengeToApprove = "countersign.approval.v1:"
	challengeToSignIn  = "countersign.sign-in.v1:"
)

// The authenticator's data starts with the hash of the relying party, a byte of these flags, and a counter.
const (
	flagUserPresent    = 1 << 0
	flagUserVerified   = 1 << 2
	flagBackupEligible = 1 << 3
	flagBackedUp       = 1 << 4
	flagNewCredential  = 1 << 6
	flagExtensions     = 1 << 7

	authenticatorHeadBytes = sha256.Size + 1 + 4
)

// maxAssertionPart bounds each encoded part, and so what an approval adds to the ledger.
const maxAssertionPart = 2 << 10

// assertion is an authenticator's answer, of which nothing is believed yet.
type assertion struct {
	challenge, origin string
	partyHash         []byte
	signed, signature []byte
}

// parseAssertion also makes the checks that need no key.
func parseAssertion(answer passkeyAnswer, signature string) (a *assertion, flaw string) {
	var parts [][]byte
	for _, encoded := range []string{answer.ClientData, answer.AuthenticatorData, signature} {
		part, ok := decodeBase64URL(encoded)
		if !ok || len(encoded) > maxAssertionPart {
			return nil, "it is not in base64url, or is too long"
		}
		parts = append(parts, part)
	}
	clientData, authenticatorData := parts[0], parts[1]
	client, err := parseJSON(bytes.TrimPrefix(clientData, []byte("\ufeff")))
	if err != nil || client.kind != jsonObject {
		return nil, "its client data is not a JSON object"
	}
	if flaw := clientDataFlaw(client); flaw != "" {
		return nil, flaw
	}
	if flaw := authenticatorDataFlaw(authenticatorData); flaw != "" {
		return nil, flaw
	}
	challenge, ok := decodeBase64URL(client.get("challenge").text)
	if !ok {
		return nil, "its challenge is not in base64url"
	}
	clientHash := sha256.Sum256(clientData)
	return &assertion{
		challenge: string(challenge),
		origin:    client.get("origin").text,
		partyHash: authenticatorData[:sha256.Size],
		signed:    slices.Concat(authenticatorData, clientHash[:]),
		signature: parts[2],
	}, ""
}

func clientDataFlaw(client jsonValue) string {
	crossOrigin := client.member("crossOrigin")
	isFramed := crossOrigin != nil && crossOrigin.scalar != boolScalar(false)
	switch {
	case client.get("type").text != "webauthn.get":
		return "it is not of the type webauthn.get"
	case isFramed || client.member("topOrigin") != nil:
		return "it was made in a frame of another site"
	}
	return ""
}

// authenticatorDataFlaw ignores the counter. A passkey that is synced between devices keeps none, and an approval
// is checked many times, in any order.
func authenticatorDataFlaw(data []byte) string {
	if len(data) < authenticatorHeadBytes {
		return "its authenticator data is cut short"
	}
	has := func(flag byte) bool { return data[sha256.Size]&flag != 0 }
	switch {
	case !has(flagUserPresent):
		return "nobody was present"
	case !has(flagUserVerified):
		return "the device did not verify its user"
	case has(flagBackedUp) && !has(flagBackupEligible),
		has(flagNewCredential),
		has(flagExtensions) != (len(data) > authenticatorHeadBytes):
		return "its flags contradict it"
	}
	return ""
}

// flawUnder says why the assertion is not that passkey's. Its challenge is for the caller to check.
func (a *assertion) flawUnder(k passkey) string {
	partyHash := sha256.Sum256([]byte(k.relyingParty()))
	switch {
	case !k.isFor(a.origin):
		return "it was made at another origin"
	case !bytes.Equal(a.partyHash, partyHash[:]):
		return "it was made for another relying party"
	case !a.isSignedBy(k.key()):
		return "the listed passkey did not sign it"
	}
	return ""
}

func (a *assertion) isSignedBy(key publicKey) bool {
	digest := sha256.Sum256(a.signed)
	switch public := key.(type) {
	case *ecdsa.PublicKey:
		return ecdsa.VerifyASN1(public, digest[:], a.signature)
	case *rsa.PublicKey:
		return rsa.VerifyPKCS1v15(public, crypto.SHA256, digest[:], a.signature) == nil
	case ed25519.PublicKey:
		return ed25519.Verify(public, a.signed, a.signature)
	}
	return false
}

// passkeyFlaw says why a proof does not show that the reviewer signed the text.
func passkeyFlaw(r reviewer, text string, proof *passkeyProof, signature string) string {
	k := r.passkeyWith(proof.CredentialID)
	if k == nil {
		return "its passkey is not listed for them"
	}
	a, flaw := parseAssertion(proof.passkeyAnswer, signature)
	if flaw != "" {
		return flaw
	}
	root, isApproval := strings.CutPrefix(a.challenge, challengeToApprove)
	if !isApproval {
		return "it was made for another purpose"
	}
	if !leadsTo(root, text, proof.batchPlace) {
		return "it was made for another proposal, name or reason"
	}
	return a.flawUnder(*k)
}

// One touch signs the root of a hash tree, whose leaves are the texts that a key would sign one by one. Each
// approval keeps only the hashes on its way to the root, so its size is bounded, and it names no other proposal.

const (
	maxBatchDepth = 12
	maxBatch      = 1 << maxBatchDepth
	saltBytes     = 16
)

// batchLeaf is salted. Otherwise whoever can write the ledger could complete the approval of a proposal that was
// signed with the rest, and then held back.
func batchLeaf(salt, text string) string { return hashFields("countersign.batch.leaf.v1", salt, text) }

func batchNode(a, b string) string {
	return hashFields("countersign.batch.node.v1", min(a, b), max(a, b))
}

// newBatch gives the challenge for from 1 to maxBatch texts, and the place of each under it.
func newBatch(texts []string) (challenge string, places []batchPlace) {
	places = make([]batchPlace, len(texts))
	return challengeToApprove + growBatch(texts, places), places
}

// growBatch returns the root over the texts, and fills in their places.
func growBatch(texts []string, places []batchPlace) string {
	if len(texts) == 1 {
		places[0].Salt = randomHex(saltBytes)
		return batchLeaf(places[0].Salt, texts[0])
	}
	half := len(texts) / 2
	left := growBatch(texts[:half], places[:half])
	right := growBatch(texts[half:], places[half:])
	for i := range places {
		sibling := left
		if i < half {
			sibling = right
		}
		places[i].Path = append(places[i].Path, sibling)
	}
	return batchNode(left, right)
}

func leadsTo(root, text string, place batchPlace) bool {
	if len(place.Salt) != 2*saltBytes || len(place.Path) > maxBatchDepth {
		return false
	}
	node := batchLeaf(place.Salt, text)
	for _, sibling := range place.Path {
		if len(sibling) != len(node) {
			return false
		}
		node = batchNode(node, sibling)
	}
	return node == root
}
