package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
)

func reviewCommands() []command {
	return []command{
		uiCommand(),
		{
			name:     "proposals approve",
			operands: "ID [ID...]",
			summary:  "Approve exactly the changes that are shown",
			example:  "proposals approve latest --actor dana",
			risk:     writesLocally,
			flags: ledgerFlags(
				actorFlag,
				flag{"reason", "TEXT", "why"},
				flag{"hash", "HASH...", "refuse unless the proposal has this hash; one for each id"},
				keyFlag, passphraseEnvFlag, yesFlag,
			),
			run: runApprove,
		},
		{
			name:     "proposals reject",
			operands: "[ID...]",
			summary:  "Reject proposals, by their ids or by a filter",
			example:  `proposals reject latest --reason "fee is correct"`,
			risk:     writesLocally,
			flags: slices.Concat(filterFlags, ledgerFlags(
				flag{"limit", "N", "only the newest N that match, up to 10000 (default: all)"},
				flag{"after", "ID", "only those that the list has after this proposal"},
				actorFlag,
				flag{"reason", "TEXT", "why (required); the agent can read it"},
				flag{"request-changes", "", "invite a new proposal"},
				yesFlag,
			)),
			run: runReject,
		},
		{
			name:    "proposals review",
			summary: "Step through the queue in a terminal",
			example: "proposals review",
			risk:    writesLocally,
			flags: []flag{
				actorFlag, keyFlag, passphraseEnvFlag,
				{"tenant", "ID", "only this tenant"},
				{"capability", "NAME", "only this capability"},
				configFlag, storeFlag, envFileFlag,
			},
			run: runReview,
		},
		{
			name:     "proposals cancel",
			operands: "ID",
			summary:  "Withdraw a proposal that has not been applied",
			example:  "proposals cancel latest",
			risk:     writesLocally,
			flags:    ledgerFlags(actorFlag, flag{"reason", "TEXT", "why; the agent can read it"}, yesFlag),
			run:      runCancel,
		},
		{
			name:     "proposals auto-approve",
			operands: "[ID]",
			summary:  "Approve what a capability's policy allows",
			example:  "proposals auto-approve",
			risk:     writesLocally,
			flags:    ledgerFlags(keyFlag, passphraseEnvFlag),
			run:      runAutoApprove,
		},
		{
			name:     "proposals resolve",
			operands: "ID",
			summary:  "Record what became of a write whose outcome is unknown",
			example:  `proposals resolve latest --outcome applied --reason "in the billing log"`,
			risk:     writesLocally,
			flags: ledgerFlags(
				flag{"outcome", "STATUS", "applied, not_applied (the approval stands), conflict or failed"},
				flag{"reason", "TEXT", "how you know (required); the agent can read it"},
				flag{"keys", "JSON", "the new rows' keys, such as [41], where only a handler knew them"},
				actorFlag, yesFlag,
			),
			run: runResolve,
		},
		{
			name:     "revert",
			operands: "ID",
			summary:  "Propose to restore the values that an applied change replaced",
			example:  "revert latest --actor sam",
			risk:     writesLocally,
			flags:    ledgerFlags(actorFlag, keyFlag, passphraseEnvFlag),
			run:      runRevert,
		},
		{
			name:     "reviewers keygen",
			operands: "[NAME]",
			summary:  "Make a reviewer's signing key",
			example:  "reviewers keygen dana --role billing_lead --passphrase",
			risk:     writesLocally,
			flags: []flag{
				{"name", "NAME", "the reviewer (default $USER)"},
				{"role", "ROLE...", "a role that they hold"},
				{"tenant", "ID...", "a tenant that they are held to (default: all)"},
				{"output", "FILE", "where the private key goes (default: your config folder)"},
				{"passphrase", "", "ask for a passphrase"},
				passphraseEnvFlag, jsonFlag,
			},
			run: runKeygen,
		},
	}
}

func (inv *invocation) actor() string {
	return strings.TrimSpace(strings.ToValidUTF8(inv.value("actor", os.Getenv("USER"), "local_operator"), "?"))
}

// signer says who is approving: the owner of the key where the config lists reviewers, and otherwise whoever is named.
func (inv *invocation) signer(cfg *config, unsigned string) (verdict, error) {
	if cfg.Reviewers == nil && inv.has("key") {
		return verdict{}, errNotReviewer.because("the config lists none").
			advising("Add reviewers to the config, or name the right one with --config.")
	}
	if cfg.Reviewers == nil {
		return verdict{actor: unsigned}, nil
	}
	key, err := inv.openKey()
	hasPasskeys := slices.ContainsFunc(cfg.Reviewers, func(r reviewer) bool { return r.Passkeys != nil })
	if errors.Is(err, errNeedsSignature) && hasPasskeys {
		return verdict{}, asFault(err).advising("Use your passkey in the web app, or name your key with --key.")
	}
	if err != nil {
		return verdict{}, err
	}
	owner, err := reviewerWith(cfg, key)
	if err != nil {
		return verdict{}, err
	}
	if inv.has("actor") && !samePerson(inv.actor(), owner) {
		return verdict{}, errKey.because("it belongs to %s, not to %s", owner, inv.actor())
	}
	return verdict{actor: owner, key: key}, nil
}

// namedKey is the path of the key that the user has chosen, or "".
func (inv *invocation) namedKey() string {
	return inv.value("key", os.Getenv("COUNTERSIGN_REVIEWER_KEY"))
}

func (inv *invocation) openKey() (*reviewerKey, error) {
	file, err := readKeyFile(cmp.Or(inv.namedKey(), defaultKeyPath()))
	if err != nil {
		return nil, err
	}
	if file.Salt == nil {
		return file.open("")
	}
	passphrase, err := inv.passphrase("Passphrase: ")
	if err != nil {
		return nil, err
	}
	return file.open(passphrase)
}

func (inv *invocation) passphrase(prompt string) (passphrase string, err error) {
	if inv.has("passphrase-env") {
		passphrase = os.Getenv(inv.value("passphrase-env"))
	} else if isTerminal(os.Stdin) {
		passphrase, err = inv.askUnseen(inv.ctx, prompt)
	}
	if err != nil {
		return "", err
	}
	if passphrase == "" {
		return "", errKey.because("no passphrase was given").
			advising("Type it at a terminal, or name a variable that holds it with --passphrase-env.")
	}
	return passphrase, nil
}

// newPassphrase is "" for a key that is to have none.
func (inv *invocation) newPassphrase() (string, error) {
	if !inv.has("passphrase") && !inv.has("passphrase-env") {
		return "", nil
	}
	passphrase, err := inv.passphrase("New passphrase: ")
	if err != nil {
		return "", err
	}
	again, err := inv.passphrase("Once more: ")
	if err != nil {
		return "", err
	}
	if again != passphrase {
		return "", errKey.because("the two passphrases differ").advising("Run the command again.")
	}
	return passphrase, nil
}

func runKeygen(inv *invocation) error {
	entry := reviewer{
		Name:    inv.value("name", inv.operand(), inv.actor()),
		Roles:   append([]string{}, inv.values["role"]...),
		Tenants: inv.values["tenant"],
	}
	path := inv.value("output", defaultKeyPath())
	if path == "" {
		return errUsage.saying("there is no home folder to keep the key in; name a file with --output")
	}
	if slices.Contains(entry.Roles, policyRole) && len(entry.Roles) > 1 {
		return errUsage.saying("the policy's key can have no other role")
	}
	passphrase, err := inv.newPassphrase()
	if err != nil {
		return err
	}
	entry.PublicKey, err = createKeyFile(path, passphrase)
	if err != nil {
		return err
	}
	inv.note("The private key is in %s. Keep it where no agent can read it.", path)
	inv.note(`Add this to "reviewers" in the config:`)
	inv.printJSON(entry)
	return nil
}

// answer is what a reviewer makes of one proposal in the queue. Its first letter is enough.
type answer string

const (
	answerApprove answer = "approve"
	answerReject  answer = "reject"
	answerSkip    answer = "skip"
	answerQuit    answer = "quit"
)

// runReview steps through the queue, oldest first.
func runReview(inv *invocation) error {
	if !isTerminal(os.Stdin) {
		return errNotConfirmed.saying("there is no terminal to review on").
			advising("In a script, use `proposals list --json` and `proposals approve --yes`.")
	}
	cfg, store, err := inv.openWorkspace()
	if err != nil {
		return err
	}
	signer, err := inv.signer(cfg, inv.actor())
	if err != nil {
		return err
	}
	counts := map[answer]int{}
	defer func() {
		inv.say("%d approved, %d rejected, %d skipped", counts[answerApprove], counts[answerReject], counts[answerSkip])
	}()
	waiting := proposalFilter{
		state:  string(statePending),
		mode:   changeForReview,
		tenant: inv.value("tenant"),
		action: inv.value("capability"),
	}
	if listed := cfg.reviewer(signer.actor); listed != nil {
		waiting.tenants = listed.Tenants
	}
	for listed, err := range store.eachProposal(waiting) {
		if err != nil {
			return err
		}
		given, err := inv.reviewOne(cfg, store, listed.ID, signer)
		if given == answerQuit || errors.Is(err, errInterrupted) {
			break
		}
		if err != nil { // such as a proposal that someone else has decided meanwhile
			inv.note("%s %s: %s\n", inv.paint(yellow, "skipped"), listed.ID, err)
			given = answerSkip
		}
		counts[given]++
	}
	return nil
}

func (inv *invocation) reviewOne(cfg *config, store *ledger, id string, v verdict) (answer, error) {
	p, err := store.proposal(id)
	if err != nil {
		return "", err
	}
	v.id = p.ID
	v.hash = p.hash()
	if _, err := nextApproval(cfg, p, v, nil); err != nil {
		return "", err
	}
	inv.present(cfg, p, true)
	given, err := inv.askAnswer(v.actor)
	if err != nil || given == answerQuit {
		return given, err
	}
	switch given {
	case answerApprove:
		p, err = approveProposal(cfg, store, v)
	case answerReject:
		v.reason, err = inv.askReason()
		if err != nil {
			return "", err
		}
		v.lastEvent = p.head
		p, err = declineProposal(store, v, eventRejected)
	}
	if err != nil {
		return "", err
	}
	inv.say("%s is %s\n", p.ID, inv.paintState(p))
	return given, nil
}

func (inv *invocation) askAnswer(actor string) (answer, error) {
	for {
		line, err := inv.ask(inv.ctx, fmt.Sprintf("As %s: [a]pprove, [r]eject, [s]kip or [q]uit? ", actor))
		if err != nil {
			return "", err
		}
		typed := answer(strings.ToLower(strings.TrimSpace(line)))
		for _, known := range []answer{answerApprove, answerReject, answerSkip, answerQuit} {
			if typed == known || typed == known[:1] {
				return known, nil
			}
		}
	}
}

func (inv *invocation) askReason() (string, error) {
	for {
		line, err := inv.ask(inv.ctx, "Reason, which the agent can read: ")
		if err != nil {
			return "", err
		}
		if reason := strings.TrimSpace(strings.ToValidUTF8(line, "?")); reason != "" {
			return reason, nil
		}
	}
}

func runAutoApprove(inv *invocation) error {
	results, err := inv.evaluate()
	if err != nil {
		return err
	}
	if inv.has("json") {
		inv.printJSON(map[string]any{"results": results})
		return nil
	}
	for _, result := range results {
		if result.Approved {
			inv.say("%s  %s", result.ID, inv.paint(green, "approved"))
		} else {
			inv.say("%s  %s: %s", result.ID, inv.paint(yellow, "not approved"), result.Reason)
		}
	}
	if len(results) == 0 {
		inv.note("No proposal under a policy is waiting.")
	}
	return nil
}

// evaluate applies the policy to the proposal that is named, or else to the whole queue.
func (inv *invocation) evaluate() ([]policyResult, error) {
	cfg, err := loadConfig(inv.configPath())
	if err != nil {
		return nil, err
	}
	store, err := inv.openStore(cfg)
	if err != nil {
		return nil, err
	}
	signer, err := inv.signer(cfg, policyActor)
	if err != nil {
		return nil, err
	}
	if len(inv.operands) == 0 {
		return evaluateQueue(cfg, store, signer)
	}
	id, err := store.resolveID(inv.operands[0])
	if err != nil {
		return nil, err
	}
	result, err := evaluatePolicy(cfg, store, id, signer)
	return []policyResult{result}, err
}

func runRevert(inv *invocation) error {
	if _, err := loadConfig(inv.configPath()); err != nil {
		return err
	}
	cfg, store, original, err := inv.openProposal()
	if err != nil {
		return err
	}
	// Under any other name, a reviewer could approve their own revert.
	proposer, err := inv.signer(cfg, inv.actor())
	if err != nil {
		return err
	}
	if listed := cfg.reviewer(proposer.actor); listed != nil && !listed.covers(original.Change.Scope.TenantID) {
		return errOtherTenant.advising("Have a reviewer of its tenant revert it.")
	}
	p, err := proposeRevert(inv.ctx, cfg, store, original, proposer.actor)
	if err != nil {
		return err
	}
	if inv.has("json") {
		inv.printJSON(p)
		return nil
	}
	inv.printProposal(cfg, p, rowStatus{})
	inv.note("Nothing is written until someone else approves it: %s", inv.again("proposals approve "+p.ID))
	return nil
}
