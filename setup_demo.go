//go:build !minimal

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

const (
	demoURLEnv   = "DEMO_DATABASE_URL"
	demoURL      = "sqlite://app.db" // beside the config
	demoRead     = "billing.inspect_invoice"
	demoPropose  = "billing.propose_late_fee_waiver"
	demoRemind   = "billing.propose_reminders"
	demoMarker   = ".countersign-demo"
	demoReviewer = "demo_reviewer"

	demoApproval  = "within policy"
	demoObjection = "INV-3002 is in dispute, so leave it out"
)

// demo is a workspace with an embedded database, and an MCP server running on it as a child process.
type demo struct {
	ctx        context.Context
	dir        string
	app        *writeLink // stands in for the application that owns the database
	agent      requester
	stopServer func() error
	applier    applier
	pending    string // the proposal that the steps are working on
}

// makeDemoDir never reuses a folder, and empties only one that an earlier demo made.
func makeDemoDir(wanted string, configText []byte, replace bool) (string, error) {
	if _, err := os.Stat(filepath.Join(wanted, demoMarker)); err == nil && replace {
		if err := os.RemoveAll(wanted); err != nil {
			return "", fileFault(err)
		}
	}
	wanted = filepath.Clean(wanted)
	dir := wanted
	for n := 2; ; n++ {
		if entries, _ := os.ReadDir(dir); len(entries) == 0 {
			break
		}
		dir = fmt.Sprintf("%s-%d", wanted, n)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", fileFault(err)
	}
	for _, file := range []plannedFile{
		{path: demoMarker},
		{path: "app.db"},
		{path: defaultConfigPath, data: configText},
	} {
		if err := writeFile(filepath.Join(dir, file.path), file.data, 0o600); err != nil {
			return "", err
		}
	}
	return dir, nil
}

// demoConfigText is the billing example, with a tool for several rows as well.
func demoConfigText() []byte {
	document, _ := parseJSON(fixture("demo/" + defaultConfigPath))
	reminders, _ := parseJSON(fixture("demo/reminders.json"))
	tools := document.member("capabilities")
	tools.items = append(tools.items, reminders)
	return readableJSON(document)
}

func (d *demo) configPath() string { return filepath.Join(d.dir, defaultConfigPath) }

func (d *demo) start() error { return d.startWith(d.serveOnStdio) }

func (d *demo) serveOnStdio() error {
	argv := selfCommand("mcp", "serve", "--config", d.configPath())
	client, err := startMCPClient(d.ctx, argv, childEnvironment(demoURLEnv))
	if err != nil {
		return err
	}
	d.agent = client.request
	d.stopServer = client.close
	return nil
}

// startWith makes the database, and then has serve connect the agent to a server.
func (d *demo) startWith(serve func() error) error {
	os.Setenv(demoURLEnv, demoURL)
	cfg, err := loadConfig(d.configPath())
	if err != nil {
		return err
	}
	at, _ := parseAddress(demoURL, cfg.dir)
	d.app, err = openWriteLink(d.ctx, at, defaultTimeout)
	if err != nil {
		return err
	}
	if _, err := d.app.exec(d.ctx, string(fixture("demo/app.sql"))); err != nil {
		return err
	}
	if err := serve(); err != nil {
		return err
	}
	d.applier = applier{cfg: cfg, runner: "demo_runner"}
	d.applier.store, err = openLedger(resolvePath(cfg.dir, cfg.Storage.SQLitePath))
	return err
}

func (d *demo) close() {
	if d.stopServer != nil {
		d.stopServer()
	}
	if d.app != nil {
		d.app.close()
	}
	d.applier.close()
	if d.applier.store != nil {
		d.applier.store.close()
	}
}

// demoStory is what one kind of demo starts, shows and suggests.
type demoStory struct {
	configText   []byte
	start        func() error
	steps        func() []demoStep
	nextCommands func(program string) []string
}

func (d *demo) onStdio() demoStory {
	return demoStory{demoConfigText(), d.start, d.steps, d.nextCommands}
}

// demoStep does something for real, and returns what it observed. It fails if that is not what its title says.
type demoStep struct {
	title string
	run   func() (observed string, err error)
}

func (d *demo) steps() []demoStep {
	applyExpecting := func(status, fee string) func() (string, error) {
		return func() (string, error) { return d.apply("INV-3001", status, fee) }
	}
	return []demoStep{
		{"The agent connects over MCP and gets four tools: no SQL, no approval, no commit", d.listTools},
		{"It reads an invoice. The read is recorded, and the card column is not shown", d.readOwnInvoice},
		{"It asks for another tenant's invoice, which looks as if it did not exist", d.readOthersInvoice},
		{"It proposes to waive the late fee. The database does not change", d.proposeFirst},
		{"Without an approval, apply refuses", applyExpecting(statusNotApplied, "5500")},
		{"A person approves that exact change, outside the model", d.approve},
		{"Apply locks the row, checks every guard, and writes", applyExpecting(statusApplied, "0")},
		{"A retry writes nothing", applyExpecting(statusAlreadyApplied, "0")},
		{"A second waiver is approved, but the application changes that row first, so apply refuses it", d.applyStale},
		{"The agent proposes to mark three invoices as reminded, and a person rejects that", d.rejectReminders},
		{"The agent asks what became of it, and hears why", d.hearRejection},
		{"It proposes the other two. One approval covers both, and they are written together", d.applyReminders},
		{"The agent hears that too", d.hearApplied},
		{"A last proposal waits for you", d.proposeLast},
	}
}

func (d *demo) nextCommands(program string) []string {
	return []string{
		program + " proposals list",
		program + " proposals approve latest",
		program + " apply latest",
		program + " replay show latest",
		program + " propose " + demoPropose + ` --json '{"invoice_id": "INV-3004", "reason": "goodwill"}'`,
	}
}

func expect(ok bool) error {
	if ok {
		return nil
	}
	return errors.New("the step did not end as it should")
}

func (d *demo) listTools() (string, error) {
	listed, err := d.agent("tools/list", "{}")
	if err != nil {
		return "", err
	}
	var names []string
	for _, tool := range listed.get("tools").items {
		names = append(names, tool.get("name").text)
	}
	return joinNames(names), expect(len(names) == 4)
}

func (d *demo) readOwnInvoice() (string, error) {
	result, err := callTool(d.agent, demoRead, `{"invoice_id":"INV-3001"}`)
	if err != nil {
		return "", err
	}
	data := result.get("data")
	return string(marshal(data)), expect(data.member("id") != nil && data.member("card_last_four") == nil)
}

func (d *demo) readOthersInvoice() (string, error) {
	result, err := callTool(d.agent, demoRead, `{"invoice_id":"INV-9001"}`)
	if err != nil {
		return "", err
	}
	code := result.get("code").text
	return code, expect(code == errRowNotFound.code)
}

func (d *demo) proposeFirst() (string, error) {
	diff, err := d.propose("INV-3001", "first late payment in two years")
	if err != nil {
		return diff, err
	}
	fee, err := d.fee("INV-3001")
	if err != nil {
		return diff, err
	}
	return diff + "; late_fee_cents is still " + fee, expect(fee == "5500")
}

func (d *demo) proposeLast() (string, error) {
	return d.propose("INV-3003", "bank holiday delayed the transfer")
}

func (d *demo) propose(invoice, reason string) (string, error) {
	arguments := marshal(map[string]string{"invoice_id": invoice, "reason": reason})
	result, err := callTool(d.agent, demoPropose, string(arguments))
	if err != nil {
		return "", err
	}
	d.pending = result.get("proposal_id").text
	fee := result.get("diff").get("late_fee_cents")
	observed := fmt.Sprintf("%s would take late_fee_cents from %s to %s",
		d.pending, fee.get("before").text, fee.get("proposed").text)
	return observed, expect(d.pending != "")
}

func (d *demo) approve() (string, error) {
	p, err := d.applier.store.proposal(d.pending)
	if err != nil {
		return "", err
	}
	approval := verdict{id: p.ID, hash: p.hash(), actor: demoReviewer, reason: demoApproval}
	p, err = approveProposal(d.applier.cfg, d.applier.store, approval)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%s by %s, bound to %s", p.State, demoReviewer, p.hash()), nil
}

func (d *demo) apply(invoice, wantStatus, wantFee string) (string, error) {
	outcome := d.applier.applyProposal(d.ctx, d.pending)
	observed := outcome.status
	if outcome.fault != nil {
		observed += " [" + outcome.fault.code + "]"
	}
	fee, err := d.fee(invoice)
	if err != nil {
		return observed, err
	}
	return observed + "; late_fee_cents is " + fee, expect(outcome.status == wantStatus && fee == wantFee)
}

func (d *demo) applyStale() (string, error) {
	if _, err := d.propose("INV-3002", "customer asked"); err != nil {
		return "", err
	}
	if _, err := d.approve(); err != nil {
		return "", err
	}
	const dispute = "UPDATE invoices SET status = 'disputed', updated_at = CURRENT_TIMESTAMP WHERE id = 'INV-3002'"
	if _, err := d.app.exec(d.ctx, dispute); err != nil {
		return "", err
	}
	return d.apply("INV-3002", statusConflict, "4200")
}

func (d *demo) proposeReminders(invoices ...string) (string, error) {
	arguments := marshal(map[string][]string{"invoice_ids": invoices})
	result, err := callTool(d.agent, demoRemind, string(arguments))
	if err != nil {
		return "", err
	}
	d.pending = result.get("proposal_id").text
	return d.pending + " would change " + result.get("rows").text + " rows", expect(d.pending != "")
}

func (d *demo) rejectReminders() (string, error) {
	observed, err := d.proposeReminders("INV-3002", "INV-3003", "INV-3004")
	if err != nil {
		return observed, err
	}
	p, err := d.applier.store.proposal(d.pending)
	if err != nil {
		return observed, err
	}
	rejection := verdict{id: p.ID, hash: p.hash(), actor: demoReviewer, reason: demoObjection}
	p, err = declineProposal(d.applier.store, rejection, eventRejected)
	if err != nil {
		return observed, err
	}
	return fmt.Sprintf("%s; %s by %s", observed, p.State, demoReviewer), nil
}

func (d *demo) applyReminders() (string, error) {
	observed, err := d.proposeReminders("INV-3003", "INV-3004")
	if err != nil {
		return observed, err
	}
	if _, err := d.approve(); err != nil {
		return observed, err
	}
	outcome := d.applier.applyProposal(d.ctx, d.pending)
	rows, err := d.app.queryTexts(d.ctx, "SELECT id FROM invoices WHERE status = 'reminded' ORDER BY id")
	if err != nil {
		return observed, err
	}
	reminded := joinNames(slices.Concat(rows...))
	observed += "; " + outcome.status + "; reminded are " + reminded
	return observed, expect(outcome.status == statusApplied && reminded == "INV-3003, INV-3004")
}

func (d *demo) hearRejection() (string, error) { return d.hearBack(stateRejected, demoObjection) }

func (d *demo) hearApplied() (string, error) { return d.hearBack(stateApplied, demoApproval) }

func (d *demo) hearBack(wantState proposalState, wantReason string) (string, error) {
	result, err := callTool(d.agent, statusTool, string(marshal(map[string]string{"proposal_id": d.pending})))
	if err != nil {
		return "", err
	}
	state := result.get("state").text
	reason := result.get("reason").text
	observed := fmt.Sprintf("%s says %s: %q", statusTool, state, reason)
	return observed, expect(state == string(wantState) && reason == wantReason)
}

func (d *demo) fee(invoice string) (string, error) {
	rows, err := d.app.queryTexts(d.ctx, "SELECT late_fee_cents FROM invoices WHERE id = ?", invoice)
	if err != nil {
		return "", err
	}
	return rows[0][0], nil
}
