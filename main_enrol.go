//go:build !minimal

package main

import (
	"cmp"
	"os"
	"strings"
	"unicode/utf8"
)

// This file makes the operator the first reviewer. An agent with a shell can read whatever its user can, so the key
// always has a passphrase, which is only ever typed.

const shortestPassphrase = 10

// offerEnrolment asks only a person who is answering the wizard.
func (inv *invocation) offerEnrolment(draft *configDraft, before *config) error {
	isAnswering := inv.command.name == "onboard db" && isTerminal(os.Stdin) && !inv.has("yes") && !inv.has("json")
	if !isAnswering || !draft.wantsFirstReviewer(before) {
		return nil
	}
	w := &wizard{invocation: inv, cfg: draft.cfg}
	w.note("\nUnsigned, an approval is only a name, which an agent with a shell could type too. " +
		"Signed, it takes your passphrase.")
	agrees := w.one("Sign your approvals, as the first reviewer?", "yes", "yes", "no", "y", "n")
	if w.err != nil || !strings.HasPrefix(agrees, "y") {
		return w.err
	}
	entry := reviewer{Name: w.question("Your name as a reviewer", w.actor(), draft.reviewerNameFlaw)}
	path := w.askKeyPath()
	entry.PublicKey = w.sealedKeyAt(path)
	if w.err != nil {
		return w.err
	}
	w.note("Your key is in %s. Only its passphrase opens it, so put that in no file or variable.", path)
	if path != defaultKeyPath() {
		w.note("Name it with --key or COUNTERSIGN_REVIEWER_KEY when you approve.")
	}
	return draft.listFirstReviewer(entry)
}

// askKeyPath asks only if the usual place will not do.
func (w *wizard) askKeyPath() string {
	path := cmp.Or(w.namedKey(), defaultKeyPath())
	flaw := keyPlaceFlaw(path)
	if flaw == "" {
		return path
	}
	w.complain(flaw)
	return w.question("File for your key, outside the project", "", keyPlaceFlaw)
}

func keyPlaceFlaw(path string) string {
	if path == "" || strings.HasPrefix(path, "~") {
		return "Give the whole path of a file for the key."
	}
	if _, err := os.Lstat(path); err != nil {
		return ""
	}
	file, err := readKeyFile(path)
	if err != nil {
		return path + " is taken: " + err.Error() + "."
	}
	return flawUnless(file.Salt != nil, "The key in "+path+" has no passphrase, so an agent could sign with it.")
}

// sealedKeyAt gives the public key. One that is there already must be opened, since anyone could have put it there.
func (w *wizard) sealedKeyAt(path string) (publicKey string) {
	existing, _ := readKeyFile(path)
	for w.err == nil && existing != nil {
		key, err := existing.open(w.secret("Passphrase of the key in " + path + ": "))
		if err == nil {
			return key.public()
		}
		w.complain(err.Error())
	}
	for w.err == nil {
		passphrase := w.secret("New passphrase: ")
		if utf8.RuneCountInString(passphrase) < shortestPassphrase {
			w.complain("Use at least " + plural(shortestPassphrase, "character") + ", such as a few words.")
			continue
		}
		if w.secret("Once more: ") != passphrase {
			w.complain("The two differ.")
			continue
		}
		publicKey, w.err = createKeyFile(path, passphrase)
		break
	}
	return publicKey
}

func (w *wizard) secret(prompt string) (typed string) {
	typed, w.err = w.askUnseen(w.ctx, prompt)
	return typed
}
