package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
)

func (inv *invocation) actor() string {
	return strings.TrimSpace(strings.ToValidUTF8(inv.value("actor", os.Getenv("USER"), "local_operator"), "?"))
}

// signer says who is approving: the owner of the key where the config lists reviewers, and otherwise whoever is named.
func (inv *invocation) signer(cfg *config, unsigned string) (v verdict, err error) {
	if cfg.Reviewers == nil {
		if inv.has("key") {
			return v, errNotReviewer.because("the config lists none").advising("Add reviewers to the config, or name the right one with --config.")
		}
		return verdict{actor: unsigned}, nil
	}
	file, err := readKeyFile(inv.value("key", os.Getenv("COUNTERSIGN_REVIEWER_KEY"), defaultKeyPath()))
	passphrase := ""
	if err == nil && file.Salt != nil {
		passphrase, err = inv.passphrase("Passphrase: ")
	}
	if err == nil {
		v.key, err = file.open(passphrase)
	}
	if err == nil {
		v.actor, err = reviewerWith(cfg, v.key)
	}
	if err == nil && inv.has("actor") && !samePerson(inv.actor(), v.actor) {
		err = errKey.because("it belongs to %s, not to %s", v.actor, inv.actor())
	}
	return v, err
}

func (inv *invocation) passphrase(prompt string) (passphrase string, err error) {
	if inv.has("passphrase-env") {
		passphrase = os.Getenv(inv.value("passphrase-env"))
	} else if isTerminal(os.Stdin) {
		passphrase, err = inv.askUnseen(inv.ctx, prompt)
	}
	if err == nil && passphrase == "" {
		err = errKey.because("no passphrase was given").advising("Type it at a terminal, or name a variable that holds it with --passphrase-env.")
	}
	return passphrase, err
}

func runKeygen(inv *invocation) (err error) {
	entry := reviewer{Name: inv.value("name", append(inv.operands, inv.actor())...), Roles: append([]string{}, inv.values["role"]...)}
	path, passphrase := inv.value("output", defaultKeyPath()), ""
	if path == "" {
		return errUsage.saying("there is no home folder to keep the key in; name a file with --output")
	} else if slices.Contains(entry.Roles, policyRole) && len(entry.Roles) > 1 {
		return errUsage.saying("the policy's key can have no other role")
	}
	if inv.has("passphrase") || inv.has("passphrase-env") {
		if passphrase, err = inv.passphrase("New passphrase: "); err != nil {
			return err
		} else if again, err := inv.passphrase("Once more: "); err != nil {
			return err
		} else if again != passphrase {
			return errKey.because("the two passphrases differ").advising("Run the command again.")
		}
	}
	if entry.PublicKey, err = createKeyFile(path, passphrase); err != nil {
		return err
	}
	inv.note("The private key is in %s. Keep it where no agent can read it.\nAdd this to \"reviewers\" in the config:", path)
	inv.printJSON(entry)
	return nil
}

// present puts a proposal in front of the person who is to decide, beside any data on stdout.
func (inv *invocation) present(cfg *config, p *proposal, checkRow bool) {
	if inv.has("yes") && inv.has("json") {
		return
	}
	aside := inv.asides()
	defer aside.out.Flush()
	if aside.printProposal(cfg, p); checkRow {
		row := rowStatusOf(inv.ctx, cfg, p)
		aside.say("  Row now: %s\n", inv.paint(choose(row.changed(), red, bold), row.String()))
	}
}

func (inv *invocation) printDecision(cfg *config, p *proposal) {
	if inv.has("json") {
		inv.printJSON(p)
	} else if inv.say("%s is %s", p.ID, inv.paintState(p)); p.State == statePending {
		inv.note("Approvals so far: %s", describeTally(cfg, p))
	} else {
		inv.noteNext(p)
	}
}

func runApprove(inv *invocation) error {
	cfg, store, p, err := inv.openProposal()
	if err != nil {
		return err
	}
	v, err := inv.signer(cfg, inv.actor())
	if err != nil {
		return err
	}
	v.id, v.hash, v.reason = p.ID, inv.value("hash", p.hash()), inv.value("reason")
	if _, err := nextApproval(cfg, p, v, nil); err != nil {
		return err
	}
	inv.present(cfg, p, true)
	if _, err := stillAllows(cfg, &p.Change); err != nil && cfg.Capabilities != nil { // the config that counts is apply's, which may be another
		inv.note("%s apply would refuse, since %s", inv.paint(yellow, "warning:"), err)
	}
	if err := inv.confirm("Approve this change as " + v.actor + "?"); err != nil {
		return err
	}
	if p, err = approveProposal(cfg, store, v); err == nil {
		inv.printDecision(cfg, p)
	}
	return err
}

// decideWith shows a proposal, asks, and records an unsigned decision.
func (inv *invocation) decideWith(question string, checkRow bool, allowed func(*proposal) error,
	record func(*config, *ledger, verdict) (*proposal, error)) error {
	cfg, store, p, err := inv.openProposal()
	if err != nil {
		return err
	}
	if err := allowed(p); err != nil {
		return err
	}
	inv.present(cfg, p, checkRow)
	if err := inv.confirm(question); err != nil {
		return err
	}
	p, err = record(cfg, store, verdict{id: p.ID, hash: p.hash(), actor: inv.actor(), reason: inv.value("reason")})
	if err == nil {
		inv.printDecision(cfg, p)
	}
	return err
}

func (inv *invocation) decline(kind, question string) error {
	allowed := func(p *proposal) error { return p.allows(kind) }
	record := func(_ *config, store *ledger, v verdict) (*proposal, error) { return declineProposal(store, v, kind) }
	return inv.decideWith(question, false, allowed, record)
}

func runReject(inv *invocation) error {
	if !inv.has("reason") {
		return errUsage.saying("a rejection needs --reason")
	}
	kind := choose(inv.has("request-changes"), eventChangesAsked, eventRejected)
	return inv.decline(kind, "Reject this change?")
}

func runCancel(inv *invocation) error {
	return inv.decline(eventCanceled, "Cancel this proposal?")
}

func runResolve(inv *invocation) error {
	status, err := inv.choice("outcome", "", statusApplied, statusNotApplied, statusConflict, statusFailed)
	if err != nil {
		return err
	} else if status == "" || !inv.has("reason") {
		return errUsage.saying("resolve needs --outcome, and a --reason that says how you know")
	}
	allowed := func(p *proposal) error { return checkResolvable(p, status) }
	record := func(cfg *config, store *ledger, v verdict) (*proposal, error) {
		return resolveProposal(inv.ctx, cfg, store, v, status)
	}
	return inv.decideWith("Record this change as "+status+"?", true, allowed, record)
}

// runReview steps through the queue, oldest first.
func runReview(inv *invocation) error {
	if !isTerminal(os.Stdin) {
		return errNotConfirmed.saying("there is no terminal to review on").advising("In a script, use `proposals list --json` and `proposals approve --yes`.")
	}
	cfg, store, err := inv.openWorkspace()
	if err != nil {
		return err
	}
	signer, err := inv.signer(cfg, inv.actor())
	if err != nil {
		return err
	}
	counts := map[string]int{}
	defer func() { inv.say("%d approved, %d rejected, %d skipped", counts["a"], counts["r"], counts["s"]) }()
	for listed, err := range store.eachProposal(proposalFilter{state: string(statePending), mode: changeForReview, tenant: inv.value("tenant"), action: inv.value("capability")}) {
		if err != nil {
			return err
		}
		choice, err := inv.reviewOne(cfg, store, listed.ID, signer)
		if choice == "q" || errors.Is(err, errInterrupted) {
			break
		} else if err != nil { // such as a proposal that someone else has decided meanwhile
			inv.note("%s %s: %s\n", inv.paint(yellow, "skipped"), listed.ID, err)
			choice = "s"
		}
		counts[choice]++
	}
	return nil
}

func (inv *invocation) reviewOne(cfg *config, store *ledger, id string, v verdict) (choice string, err error) {
	p, err := store.proposal(id)
	if err != nil {
		return "", err
	}
	v.id, v.hash = p.ID, p.hash()
	if _, err := nextApproval(cfg, p, v, nil); err != nil {
		return "", err
	}
	inv.present(cfg, p, true)
	choices := map[string]string{"a": "a", "approve": "a", "r": "r", "reject": "r", "s": "s", "skip": "s", "q": "q", "quit": "q"}
	for choice == "" && err == nil {
		choice, err = inv.ask(inv.ctx, fmt.Sprintf("As %s: [a]pprove, [r]eject, [s]kip or [q]uit? ", v.actor))
		choice = choices[strings.ToLower(strings.TrimSpace(choice))]
	}
	for choice == "r" && v.reason == "" && err == nil {
		v.reason, err = inv.ask(inv.ctx, "Reason, which the agent can read: ")
		v.reason = strings.TrimSpace(strings.ToValidUTF8(v.reason, "?"))
	}
	if err == nil && choice == "a" {
		p, err = approveProposal(cfg, store, v)
	} else if err == nil && choice == "r" {
		p, err = declineProposal(store, v, eventRejected)
	}
	if err == nil && choice != "q" {
		inv.say("%s is %s\n", p.ID, inv.paintState(p))
	}
	return choice, err
}

func runAutoApprove(inv *invocation) error {
	cfg, err := loadConfig(inv.configPath())
	if err != nil {
		return err
	}
	store, err := inv.openStore(cfg)
	if err != nil {
		return err
	}
	signer, err := inv.signer(cfg, policyActor)
	if err != nil {
		return err
	}
	results := make([]policyResult, 1)
	if len(inv.operands) == 0 {
		results, err = evaluateQueue(cfg, store, signer)
	} else if results[0].ID, err = store.resolveID(inv.operands[0]); err == nil {
		results[0], err = evaluatePolicy(cfg, store, results[0].ID, signer)
	}
	if err != nil {
		return err
	} else if inv.has("json") {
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

func runRevert(inv *invocation) error {
	if _, err := loadConfig(inv.configPath()); err != nil {
		return err
	}
	cfg, store, original, err := inv.openProposal()
	if err != nil {
		return err
	}
	proposer, err := inv.signer(cfg, inv.actor()) // under any other name, a reviewer could approve their own revert
	if err != nil {
		return err
	}
	p, err := proposeRevert(inv.ctx, cfg, store, original, proposer.actor)
	if err != nil {
		return err
	} else if inv.has("json") {
		inv.printJSON(p)
		return nil
	}
	inv.printProposal(cfg, p)
	inv.note("Nothing is written until someone else approves it: %s", inv.again("proposals approve "+p.ID))
	return nil
}

func runUI(inv *invocation) error {
	host := inv.value("host", "127.0.0.1")
	port, err := inv.number("port", 0, 0, 65535)
	if err != nil {
		return err
	} else if !isLocalHost(host) && !inv.has("allow-remote-bind") {
		return errUsage.saying("other machines could reach that address, and the token would travel in the clear").advising("Use an SSH tunnel to loopback, or add --allow-remote-bind.")
	}
	server, listener, err := inv.openUI(host, port)
	if err != nil {
		return err
	}
	inv.say("http://%s/?token=%s", listener.Addr(), server.token)
	inv.note("Whoever has that URL can approve. Press Ctrl-C to stop.")
	return server.serve(inv.ctx, listener)
}

func (inv *invocation) openUI(host string, port int) (*uiServer, net.Listener, error) {
	options := uiOptions{configPath: inv.configPath(), storeFor: inv.storePath, host: host, actor: inv.actor(),
		tour: inv.has("tour"), appliedElsewhere: inv.has("applied-elsewhere"), allowWrite: inv.has("allow-write-credential")}
	// With no config yet, the wizard makes one. With no key, the page can still show and reject.
	if cfg, err := loadConfig(options.configPath); err == nil {
		signer, err := inv.signer(cfg, options.actor)
		if options.key = signer.key; errors.Is(err, errNeedsSignature) && !inv.has("key") {
			inv.note("Approval is off, since %s.", asFault(err).detail)
		} else if err != nil {
			return nil, nil, err
		}
	}
	listener, err := listen(net.JoinHostPort(host, strconv.Itoa(port)))
	server := newUIServer(options)
	server.taskSettings = inv.taskSettings
	return server, listener, err
}
