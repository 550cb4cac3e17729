package main

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// This file says which public keys can stand for a reviewer, and at which addresses a passkey can be used.

const algRS256, algES256, algEdDSA = "RS256", "ES256", "EdDSA"

// algorithmOf gives a public key the one algorithm that its type allows.
func algorithmOf(public any) (algorithm string, usable bool) {
	switch public := public.(type) {
	case *rsa.PublicKey:
		return algRS256, public.N.BitLen() >= 2048 && public.N.BitLen() <= 8192 && public.E >= 3
	case *ecdsa.PublicKey:
		return algES256, public.Curve == elliptic.P256()
	case ed25519.PublicKey:
		return algEdDSA, len(public) == ed25519.PublicKeySize
	}
	return "", false
}

// decodeBase64URL gives each value one spelling. The standard decoder alone would skip line breaks.
func decodeBase64URL(text string) (data []byte, ok bool) {
	data, err := base64.RawURLEncoding.Strict().DecodeString(text)
	return data, err == nil && !strings.ContainsAny(text, "\r\n")
}

// passkey is the public half of a WebAuthn credential.
type passkey struct {
	Origin    string `json:"origin"`
	ID        string `json:"id"`
	PublicKey string `json:"public_key"` // SubjectPublicKeyInfo, in base64url
}

// publicKey is what every public key of the standard library is.
type publicKey interface{ Equal(crypto.PublicKey) bool }

// key is nil unless it is of a kind that we verify.
func (k passkey) key() publicKey {
	der, isEncoded := decodeBase64URL(k.PublicKey)
	public, _ := x509.ParsePKIXPublicKey(der) // which is nil on an error
	if _, usable := algorithmOf(public); !usable || !isEncoded {
		return nil
	}
	return public.(publicKey)
}

// localOrigin stands for every port of localhost, since the local web app takes a new one each time.
const localOrigin = "http://localhost"

func (k passkey) isFor(origin string) bool {
	port, isLocal := strings.CutPrefix(origin, localOrigin+":")
	return origin == k.Origin || k.Origin == localOrigin && isLocal && allDigits(port)
}

// relyingParty is the origin's whole host, and never a domain above it, whose other hosts could use the passkey.
func (k passkey) relyingParty() string {
	_, address, _ := strings.Cut(k.Origin, "://")
	host, _, _ := strings.Cut(address, ":")
	return host
}

// A browser takes a host whose last label starts with a digit for an IP address.
var domainName = regexp.MustCompile(`^([a-z0-9_-]+\.)*[a-z][a-z0-9_-]*$`)

// reviewURL leaves the address as a browser spells it.
func (c *configCheck) reviewURL() {
	if c.cfg.ReviewURL == "" {
		return
	}
	origin, flaw := passkeyOrigin(c.cfg.ReviewURL)
	if flaw != "" {
		c.fail("$.review_url", "INVALID_REVIEW_URL", "%s", flaw)
	}
	c.cfg.ReviewURL = origin
}

// linkTo gives a proposal's page, or "" if the config does not say where review is served.
func (cfg *config) linkTo(proposalID string) string {
	if cfg.ReviewURL == "" {
		return ""
	}
	return cfg.ReviewURL + "/#/review/" + url.PathEscape(proposalID)
}

// passkeyOrigin spells a URL's origin as a browser does, or says why no passkey can be used there.
func passkeyOrigin(address string) (origin, flaw string) {
	at, err := url.Parse(strings.ToLower(address))
	if err != nil || at.Scheme != "https" && at.Scheme != "http" {
		return "", "must be a URL such as https://review.example.com"
	}
	switch {
	case !domainName.MatchString(at.Hostname()):
		return "", "must have a host name in ASCII, since a passkey cannot belong to an IP address"
	case at.Scheme == "http" && at.Hostname() != "localhost":
		return "", "must start with https://, since browsers offer passkeys over http:// only on localhost"
	case at.User != nil || strings.Trim(at.Path, "/") != "" || at.RawQuery != "" || at.Fragment != "":
		return "", "must have only a scheme, a host and perhaps a port"
	}
	origin = at.Scheme + "://" + at.Hostname()
	if at.Port() == "" {
		return origin, ""
	}
	port, err := strconv.ParseUint(at.Port(), 10, 16)
	if err != nil || port == 0 {
		return "", "must have a port from 1 to 65535"
	}
	if at.Scheme == "https" && port == 443 || at.Scheme == "http" && port == 80 {
		return origin, ""
	}
	return fmt.Sprint(origin, ":", port), ""
}

// passkeyWith is nil unless the reviewer has a passkey with that id.
func (r reviewer) passkeyWith(id string) *passkey {
	for i := range r.Passkeys {
		if r.Passkeys[i].ID == id {
			return &r.Passkeys[i]
		}
	}
	return nil
}

// passkeyIDsFor lists those of a reviewer's passkeys that work at an origin.
func (r reviewer) passkeyIDsFor(origin string) (ids []string) {
	for _, k := range r.Passkeys {
		if k.isFor(origin) {
			ids = append(ids, k.ID)
		}
	}
	return ids
}

func (cfg *config) hasPasskeyFor(origin string) bool {
	return slices.ContainsFunc(cfg.Reviewers, func(r reviewer) bool { return r.passkeyIDsFor(origin) != nil })
}

// reviewerKeys refuses a key that is listed twice, since its holder could then meet a quorum alone.
func (c *configCheck) reviewerKeys() {
	var keys []publicKey
	var ids []string
	add := func(path string, key publicKey) {
		for _, earlier := range keys {
			if earlier.Equal(key) {
				c.fail(path+".public_key", "DUPLICATE_REVIEWER", "is the key of an earlier reviewer")
				return
			}
		}
		keys = append(keys, key)
	}
	for i, r := range c.cfg.Reviewers {
		path := fmt.Sprintf("$.reviewers[%d]", i)
		if r.PublicKey != "" {
			add(path, r.key())
		}
		for j, k := range r.Passkeys {
			path := fmt.Sprintf("%s.passkeys[%d]", path, j)
			c.passkeyOrigin(path+".origin", k.Origin)
			if slices.Contains(ids, k.ID) {
				c.fail(path+".id", "DUPLICATE_REVIEWER", "is the id of an earlier passkey")
			}
			ids = append(ids, k.ID)
			key := k.key()
			if key == nil {
				c.fail(path+".public_key", "INVALID_REVIEWER", "must be a key for ES256, EdDSA or RS256")
				continue
			}
			add(path, key)
		}
	}
}

func (c *configCheck) passkeyOrigin(path, written string) {
	origin, flaw := passkeyOrigin(written)
	switch {
	case flaw != "":
		c.fail(path, "INVALID_REVIEWER", "%s", flaw)
	case origin != written:
		c.fail(path, "INVALID_REVIEWER", "must be written %s, as a browser writes it", origin)
	}
}
