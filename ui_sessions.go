package main

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"
)

// This file says who has signed in to a team's server. A session lets its reviewer look and decline. It cannot
// approve, since that takes a signature of its own.

const (
	challengeLife      = 5 * time.Minute
	defaultSessionLife = 8 * time.Hour
	// A reviewer may have so many sessions, and may sign in so many times in the life of a challenge.
	sessionsEach, signInsEach = 16, 100
)

// sessionTable keeps nothing for a stranger. A challenge carries its own proof that it is ours, and is remembered
// only once a listed passkey has answered it.
type sessionTable struct {
	origin string
	life   time.Duration
	secret string

	mu       sync.Mutex
	open     map[string]signIn // by the hash of the token
	answered map[string]signIn // by the challenge, until that expires
	sweptFor *config
}

type signIn struct {
	name    string
	passkey passkey
	until   time.Time
}

func newSessionTable(origin string, life time.Duration) *sessionTable {
	return &sessionTable{
		origin:   origin,
		life:     life,
		secret:   randomHex(32),
		open:     map[string]signIn{},
		answered: map[string]signIn{},
	}
}

func (t *sessionTable) newChallenge(now time.Time) string {
	return t.challengeOf(now.Add(challengeLife).Unix(), randomHex(16))
}

func (t *sessionTable) challengeOf(expiry int64, nonce string) string {
	text := fmt.Sprintf("%s%d:%s", challengeToSignIn, expiry, nonce)
	mac := hmac.New(sha256.New, []byte(t.secret))
	mac.Write([]byte(text))
	return fmt.Sprintf("%s:%x", text, mac.Sum(nil))
}

// expiryOf is the zero time for a challenge that this process did not make for signing in.
func (t *sessionTable) expiryOf(challenge string) time.Time {
	seconds, rest, _ := strings.Cut(strings.TrimPrefix(challenge, challengeToSignIn), ":")
	nonce, _, _ := strings.Cut(rest, ":")
	expiry, err := strconv.ParseInt(seconds, 10, 64)
	if err != nil || !matchesSecret(challenge, t.challengeOf(expiry, nonce)) {
		return time.Time{}
	}
	return time.Unix(expiry, 0)
}

// ownerOf finds a reviewer by the id of a passkey, which the config lists only once.
func (t *sessionTable) ownerOf(cfg *config, id string) (signIn, error) {
	for _, r := range cfg.Reviewers {
		if k := r.passkeyWith(id); k != nil {
			return signIn{name: r.Name, passkey: *k}, nil
		}
	}
	return signIn{}, errSignIn.saying("the config does not list that passkey").
		advising("If you have just enrolled, wait until your entry has been added.")
}

// begin gives a session's token for an answer to one of our challenges.
func (t *sessionTable) begin(cfg *config, given passkeySignature, now time.Time) (token, name string, err error) {
	who, err := t.ownerOf(cfg, given.CredentialID)
	if err != nil {
		return "", "", err
	}
	refuse := errSignIn.saying("the passkey's answer was refused").advising("Sign in again.").because
	a, flaw := parseAssertion(given.passkeyAnswer, given.Signature)
	if flaw != "" {
		return "", "", refuse("%s", flaw)
	}
	who.until = t.expiryOf(a.challenge)
	if !now.Before(who.until) {
		return "", "", refuse("its challenge has expired, or is not one of this server's for signing in")
	}
	if a.origin != t.origin {
		return "", "", refuse("it was made at another origin")
	}
	if flaw := a.flawUnder(who.passkey); flaw != "" {
		return "", "", refuse("%s", flaw)
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	if _, isUsed := t.answered[a.challenge]; isUsed {
		return "", "", refuse("its challenge has been used")
	}
	if count, _ := pruneAndCount(t.answered, who.name, now); count >= signInsEach {
		return "", "", errRateLimited.saying("you have signed in too often")
	}
	t.answered[a.challenge] = who
	if count, oldest := pruneAndCount(t.open, who.name, now); count >= sessionsEach {
		delete(t.open, oldest)
	}
	token = randomHex(32)
	who.until = now.Add(t.life)
	t.open[hashBytes([]byte(token))] = who
	return token, who.name, nil
}

// pruneAndCount drops what has expired, and gives how many entries a name has left, and the key of its oldest.
func pruneAndCount(entries map[string]signIn, name string, now time.Time) (count int, oldest string) {
	for key, entry := range entries {
		// A request whose clock was read just before ours must still find the challenge that it repeats.
		if now.After(entry.until.Add(time.Minute)) {
			delete(entries, key)
			continue
		}
		if entry.name != name {
			continue
		}
		if count == 0 || entry.until.Before(entries[oldest].until) {
			oldest = key
		}
		count++
	}
	return count, oldest
}

// reviewerOf gives today's entry of a token's reviewer, or nil.
func (t *sessionTable) reviewerOf(cfg *config, token string, now time.Time) *reviewer {
	t.sweep(cfg)
	t.mu.Lock()
	defer t.mu.Unlock()
	session, isOpen := t.open[hashBytes([]byte(token))]
	if !isOpen || !now.Before(session.until) {
		return nil
	}
	return session.reviewerIn(cfg)
}

// sweep ends the sessions that a new config has cut off, so that listing their passkey again does not revive them.
func (t *sessionTable) sweep(cfg *config) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if cfg == t.sweptFor {
		return
	}
	t.sweptFor = cfg
	for key, session := range t.open {
		if session.reviewerIn(cfg) == nil {
			delete(t.open, key)
		}
	}
}

// reviewerIn is nil unless the config still lists that very passkey under that name.
func (s signIn) reviewerIn(cfg *config) *reviewer {
	r := cfg.reviewer(s.name)
	if r == nil {
		return nil
	}
	if k := r.passkeyWith(s.passkey.ID); k == nil || *k != s.passkey {
		return nil
	}
	return r
}

func (t *sessionTable) end(token string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.open, hashBytes([]byte(token)))
}
