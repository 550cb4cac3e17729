package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

// bank is a workspace with a tool for each kind of change. An agent proposes over MCP. To be quick,
// most approvals and applies call the command line's functions in this process.
type bank struct {
	*workspace
	ledger   *ledger
	tools    map[string]object
	writeURL string // the name of its variable
	running  *session
	served   string // the config that it runs on
	cfg      *config
	loaded   string
}

const bankTables = `CREATE TABLE wallets (id varchar(16) PRIMARY KEY, tenant_id varchar(9) NOT NULL,
		balance integer NOT NULL, status varchar(9) NOT NULL DEFAULT 'open', label varchar(20) DEFAULT 'old',
		memo varchar(20) DEFAULT 'HIDDEN-MARKER', touched MOMENT, version integer NOT NULL DEFAULT 0);
	CREATE TABLE entries (id SERIAL PRIMARY KEY, tenant_id varchar(9) NOT NULL, wallet_id varchar(16) NOT NULL,
		cents integer NOT NULL, token varchar(36), made MOMENT, memo varchar(20) DEFAULT 'HIDDEN-MARKER',
		version integer NOT NULL DEFAULT 0, FOREIGN KEY (wallet_id) REFERENCES wallets (id));
	CREATE TABLE tags (id SERIAL PRIMARY KEY, tenant_id varchar(9) NOT NULL, entry_id integer NOT NULL,
		word varchar(20), version integer NOT NULL DEFAULT 0,
		FOREIGN KEY (entry_id) REFERENCES entries (id) ON DELETE CASCADE);
	INSERT INTO wallets (id, tenant_id, balance) VALUES ('a', 'acme', 100), ('b', 'acme', 100), ('z', 'other', 100);
	INSERT INTO entries (tenant_id, wallet_id, cents) VALUES
		('acme', 'a', 1), ('acme', 'a', 2), ('acme', 'a', 3), ('other', 'z', 4)`

// bankTools are written as the tool helper reads them.
var bankTools = map[string]string{
	"note": `{"table": "entries", "operation": {"kind": "insert"}, "args": {"wallet": TEXT, "cents": NUMBER},
		"patch": {"wallet_id": {"from_arg": "wallet"}, "cents": {"from_arg": "cents"},
			"token": {"generate": "uuid"}, "made": {"generate": "now"}}}`,
	"forget": `{"table": "entries", "operation": {"kind": "delete"}, "args": {"id": TEXT},
		"lookup": {"id_from_arg": "id"}, "visible_columns": ["id", "cents"]}`,
	"purge": `{"table": "entries", "operation": {"kind": "delete", SET}, IDS}`,
	"close": `{"table": "wallets", "operation": {"kind": "update", SET}, IDS, "patch": {"status": {"fixed": "closed"}}}`,
	"label": `{"table": "wallets", "args": {"id": TEXT, "label": OPTIONAL}, "lookup": {"id_from_arg": "id"},
		"patch": {"label": {"from_arg": "label", "clearable": true}, "touched": {"generate": "now"}}}`,
	"move": `{"args": {"giver": TEXT, "taker": TEXT, "cents": NUMBER,
			"tags": {"type": "object_array", "fields": {"word": TEXT}}},
		"steps": [
		{"name": "giver", "table": "wallets", "lookup": {"id_from_arg": "giver"}, "visible_columns": ["id", "balance"],
			"patch": {"balance": {"subtract_from_arg": "cents"}}, "numeric_bounds": {"balance": {"minimum": 0}}},
		{"name": "taker", "table": "wallets", "lookup": {"id_from_arg": "taker"}, "visible_columns": ["id", "balance"],
			"patch": {"balance": {"add_from_arg": "cents"}}},
		{"name": "entry", "table": "entries", "operation": {"kind": "insert"},
			"patch": {"wallet_id": {"from_arg": "taker"}, "cents": {"from_arg": "cents"}}},
		{"name": "tags", "table": "tags", "operation": {"kind": "insert", SET, "batch": {"items_from_arg": "tags"}},
			"patch": {"entry_id": {"from_step": "entry"}, "word": {"from_item": "word"}}}]}`,
}

var toolWords = strings.NewReplacer(
	"TEXT", `{"type": "string"}`,
	"NUMBER", `{"type": "number"}`,
	"OPTIONAL", `{"type": "string", "required": false}`,
	"SET", `"cardinality": "set", "max_rows": 1000`,
	"ITEMS", `"cardinality": "set", "max_rows": 1000, "batch": {"items_from_arg": "items"}`,
	"IDS", `"args": {"ids": {"type": "string_array"}}, "lookup": {"id_from_arg": "ids"}`,
)

func onBanks(t *testing.T, test func(b *bank), engines ...string) {
	onEngines(t, func(w *workspace) { test(newBank(w)) }, engines...)
}

func newBank(w *workspace) *bank {
	b := &bank{workspace: w, tools: map[string]object{}}
	w.sql(w.pick(`ALTER DEFAULT PRIVILEGES GRANT INSERT, DELETE ON TABLES TO `+writerName+
		`; ALTER DEFAULT PRIVILEGES GRANT USAGE ON SEQUENCES TO `+writerName,
		"GRANT DELETE ON "+w.schema+".* TO "+writerName, "SELECT 1"))
	b.create(bankTables)
	source := w.config["sources"].(object)["app"].(object)
	for field, variable := range map[string]string{"read_url_env": "READ_URL", "write_url_env": "WRITE_URL"} {
		exported := w.export(variable)
		source[field] = exported
		w.env[exported] = w.env[variable]
	}
	b.writeURL = source["write_url_env"].(string)
	w.config["capabilities"] = []object{}
	for _, name := range sortedKeys(bankTools) {
		b.tool(name, bankTools[name])
	}
	b.ledger = w.store()
	return b
}

// create spells SERIAL and MOMENT for the engine.
func (b *bank) create(statements string) {
	b.Helper()
	b.sql(strings.NewReplacer(
		"SERIAL PRIMARY KEY", b.pick("serial PRIMARY KEY", "integer AUTO_INCREMENT PRIMARY KEY", "integer PRIMARY KEY"),
		"MOMENT", b.pick("timestamptz", "datetime(6)", "DATETIME"),
	).Replace(statements))
}

func toolFields(t testing.TB, text string) (fields object) {
	t.Helper()
	equal(t, text, json.Unmarshal([]byte(toolWords.Replace(text)), &fields), nil)
	return fields
}

// tool declares bank.NAME. In it and in its steps, "table" and "key" stand for the target, and the rest is filled in.
func (b *bank) tool(name, definition string) object {
	b.Helper()
	c := toolFields(b, definition)
	c["name"], c["kind"], c["source"] = "bank."+name, "proposal", "app"
	steps, hasSteps := c["steps"].([]any)
	if !hasSteps {
		steps = []any{c}
	}
	for _, step := range steps {
		b.fillStep(step.(object))
	}
	b.config["capabilities"] = append(b.config["capabilities"].([]object), c)
	b.tools[name] = c
	return c
}

func (b *bank) fillStep(step object) {
	target := object{"schema": b.schema, "table": step["table"], "primary_key": "id", "tenant_key": "tenant_id"}
	if step["key"] != nil {
		target["primary_key"] = step["key"]
	}
	delete(step, "table")
	delete(step, "key")
	step["target"] = target
	patch, _ := step["patch"].(object)
	if step["visible_columns"] == nil {
		step["visible_columns"] = append(sortedKeys(patch), "version")
	}
	if patch != nil {
		step["allowed_columns"] = sortedKeys(patch)
	}
	if step["lookup"] != nil && step["conflict_guard"] == nil {
		step["conflict_guard"] = object{"column": "version"}
	}
}

func (b *bank) stepOf(tool string, place int) object {
	return b.tools[tool]["steps"].([]any)[place].(object)
}

// agent is a server on the config as it is now.
func (b *bank) agent() *session {
	if now := string(marshal(b.config)); now != b.served {
		b.served = now
		b.running = b.serve()
	}
	return b.running
}

func (b *bank) today() *config {
	b.Helper()
	if now := string(marshal(b.config)); now != b.loaded {
		cfg, err := loadConfig(b.save(defaultConfigPath, now))
		equal(b, "loading the config", err, nil)
		b.cfg, b.loaded = cfg, now
	}
	return b.cfg
}

func (b *bank) ask(tool, arguments string) string {
	b.Helper()
	return b.agent().call("bank."+tool, toolFields(b, arguments)).get("proposal_id").text
}

func (b *bank) refuses(want *fault, tool, arguments string) string {
	b.Helper()
	return text(b.agent().refuses(want, "bank."+tool, toolFields(b, arguments)))
}

func (b *bank) record(id string) *proposal {
	b.Helper()
	p, err := b.ledger.proposal(id)
	equal(b, "loading the proposal", err, nil)
	return p
}

func (b *bank) sign(id string) string {
	b.Helper()
	_, err := approveProposal(b.today(), b.ledger, verdict{id: id, hash: b.record(id).hash(), actor: "dana"})
	equal(b, "approving", err, nil)
	return id
}

func (b *bank) ready(tool, arguments string) string {
	b.Helper()
	return b.sign(b.ask(tool, arguments))
}

func (b *bank) applyAs(a applier, id string) applyOutcome {
	a.cfg, a.store, a.runner = b.today(), b.ledger, "test"
	defer a.close()
	return a.applyProposal(b.Context(), id)
}

func (b *bank) ends(id, status string) applyOutcome {
	b.Helper()
	outcome := b.applyAs(applier{}, id)
	equal(b, fmt.Sprintf("%s (%v)", b.record(id).Change.Action, outcome.fault), outcome.status, status)
	return outcome
}

func (b *bank) does(tool, arguments string) string {
	b.Helper()
	id := b.ready(tool, arguments)
	b.ends(id, statusApplied)
	return id
}

// stops requires an apply to end in that fault, and to leave the bank as it was.
func (b *bank) stops(id string, want *fault) applyOutcome {
	b.Helper()
	before := b.books()
	outcome := b.applyAs(applier{}, id)
	if outcome.fault == nil || outcome.fault.code != want.code {
		b.Fatalf("%s: want %s, got %s: %v", b.record(id).Change.Action, want.code, outcome.status, outcome.fault)
	}
	equal(b, "the books after "+want.code, b.books(), before)
	return outcome
}

func (b *bank) tryRevert(id string) (*proposal, error) {
	return proposeRevert(b.Context(), b.today(), b.ledger, b.record(id), "sam")
}

func (b *bank) undo(id string) string {
	b.Helper()
	revert, err := b.tryRevert(id)
	equal(b, "proposing a revert", err, nil)
	b.ends(b.sign(revert.ID), statusApplied)
	return revert.ID
}

func (b *bank) cannotUndo(id string, want *fault) {
	b.Helper()
	_, err := b.tryRevert(id)
	equal(b, fmt.Sprint("a revert gave ", err), isAny(err, want), true)
}

// books is all that the bank's tools can change, but for what differs from run to run.
func (b *bank) books() string {
	return b.rows("SELECT id, balance, status, label FROM wallets ORDER BY id") + " | " +
		b.rows("SELECT tenant_id, wallet_id, cents FROM entries ORDER BY id") + " | " +
		b.rows("SELECT cents, word FROM tags JOIN entries ON entries.id = entry_id ORDER BY tags.id")
}

func (b *bank) wantKeys(id, query string) {
	b.Helper()
	var keys []string
	for _, key := range b.record(id).results().Keys {
		keys = append(keys, key.text)
	}
	equal(b, "the ledger's keys", strings.Join(keys, "; "), b.rows(query))
}

func transfer(giver, taker string, cents int) string {
	const arguments = `{"giver": %q, "taker": %q, "cents": %d, "tags": [{"word": "x"}, {"word": "y"}]}`
	return fmt.Sprintf(arguments, giver, taker, cents)
}

// everyKind can be applied in this order. Each leaves its mark in the books.
var everyKind = []struct{ tool, arguments, mark string }{
	{"note", `{"wallet": "b", "cents": 7}`, "other z 4; acme b 7 |"},
	{"forget", `{"id": "1"}`, "| acme a 2; acme a 3; other"},
	{"purge", `{"ids": ["3", "2"]}`, "| other z 4"},
	{"close", `{"ids": ["b", "a"]}`, "a 100 closed old; b 100 closed old; z 100 open old"},
	{"label", `{"id": "a", "clear": ["label"]}`, "a 100 closed NULL; b 100 closed old"},
	{"move", transfer("a", "b", 30), "a 70 closed NULL; b 130 closed old; z 100 open old | " +
		"other z 4; acme b 7; acme b 30 | 30 x; 30 y"},
}

func TestRevertOfEveryKind(t *testing.T) {
	onBanks(t, func(b *bank) {
		for _, kind := range everyKind {
			before := b.books()
			id := b.does(kind.tool, kind.arguments)
			if b.record(id).Change.count(opDelete) > 0 {
				b.cannotUndo(id, errState)
				continue
			}
			after := b.books()
			revert := b.undo(id)
			equal(b, kind.tool+" undone", b.books(), before)
			if b.record(revert).Change.count(opDelete) > 0 {
				b.cannotUndo(revert, errState)
				continue
			}
			b.undo(revert)
			equal(b, kind.tool+" redone", b.books(), after)
		}
	})
}

func TestRevertKeepsLaterChanges(t *testing.T) {
	onBanks(t, func(b *bank) {
		note := b.does("note", `{"wallet": "b", "cents": 7}`)
		closing := b.does("close", `{"ids": ["a", "b"]}`)
		move := b.does("move", transfer("a", "b", 30))
		b.sql(`UPDATE entries SET cents = 8 WHERE cents = 7; UPDATE wallets SET status = 'frozen' WHERE id = 'b';
			INSERT INTO tags (tenant_id, entry_id, word) SELECT 'acme', id, 'later' FROM entries WHERE cents = 30`)
		b.cannotUndo(note, errVersionConflict)
		b.cannotUndo(closing, errVersionConflict)
		b.cannotUndo(move, errWouldCascade)
		b.sql("DELETE FROM tags WHERE word = 'later'; UPDATE wallets SET balance = balance + 1, version = version + 1")
		b.undo(move)
		b.wantRows("SELECT balance FROM wallets ORDER BY id", "101; 101; 101")
	})
}

const payTool = `{"args": {"giver": TEXT, "taker": TEXT, "cents": NUMBER}, "steps": [
	{"name": "giver", "table": "wallets", "lookup": {"id_from_arg": "giver"},
		"patch": {"balance": {"subtract_from_arg": "cents"}}},
	{"name": "taker", "table": "wallets", "lookup": {"id_from_arg": "taker"},
		"patch": {"balance": {"add_from_arg": "cents"}, "label": {"fixed": "paid"}}}]}`

func TestRevertOfADifferenceHappensOnce(t *testing.T) {
	onBanks(t, func(b *bank) {
		const balances = "SELECT balance, label FROM wallets WHERE id <> 'z' ORDER BY id"
		b.tool("pay", payTool)
		// The second finds the label as the first left it, and its revert must leave it so.
		first := b.ready("pay", `{"giver": "a", "taker": "b", "cents": 1}`)
		second := b.ready("pay", `{"giver": "a", "taker": "b", "cents": 10}`)
		b.ends(first, statusApplied)
		b.ends(second, statusApplied)
		revert, err := b.tryRevert(second)
		equal(b, "proposing a revert", err, nil)
		b.cannotUndo(second, errState)
		rival := b.sign(b.forgeProposal(revert.ID, func(*changeSet) {}))
		b.ends(b.sign(revert.ID), statusApplied)
		b.wantRows(balances, "99 old; 101 paid")
		b.cannotUndo(second, errState)
		b.stops(rival, errState)
		b.fails(errState, "proposals", "writeback-job", rival)

		again := b.undo(revert.ID)
		b.wantRows(balances, "89 old; 111 paid")
		b.undo(again)
		b.wantRows(balances, "99 old; 101 paid")
	})
}

// Both have passed every check that comes before the ledger's decision.
func TestOnlyOneOfTwoRevertsBeginsAtOneInstant(t *testing.T) {
	onBanks(t, func(b *bank) {
		b.tool("pay", payTool)
		revert, err := b.tryRevert(b.does("pay", `{"giver": "a", "taker": "b", "cents": 1}`))
		equal(b, "proposing a revert", err, nil)
		rival := b.sign(b.forgeProposal(revert.ID, func(*changeSet) {}))
		store, outcomes := b.workspace.store(), make(chan error)
		for id, kind := range map[string]string{b.sign(revert.ID): eventStarted, rival: eventJobIssued} {
			known := valueOf(store.proposal(id))
			go func() {
				_, err := store.decideFrom(known, 0, func(d *decision) error { return d.add(kind, "me", eventPayload{}) })
				outcomes <- err
			}()
		}
		first, second := <-outcomes, <-outcomes
		equal(b, "only one began", (first == nil) != (second == nil), true)
		contains(b, fmt.Sprint(first, second), "has a revert already")
	}, "sqlite")
}

func TestPromise4TodaysConfigMustAllowEveryStep(t *testing.T) {
	onBanks(t, func(b *bank) {
		move, closing := b.ready("move", transfer("a", "b", 30)), b.ready("close", `{"ids": ["a", "b"]}`)
		steps := b.tools["move"]["steps"].([]any)
		tagFields := b.tools["move"]["args"].(object)["tags"].(object)["fields"].(object)
		for _, c := range []struct {
			id           string
			in           object
			field, value string
		}{
			{closing, b.tools["close"]["operation"].(object), "max_rows", `1`},
			{closing, b.tools["close"]["patch"].(object), "status", `{"fixed": "frozen"}`},
			{closing, b.tools["close"], "transition_guards", `{"status": {"allowed": {"new": ["closed"]}}}`},
			{move, b.tools["move"], "steps", string(marshal([]any{steps[1], steps[0], steps[2], steps[3]}))},
			{move, b.tools["move"]["args"].(object), "cents", `{"type": "number", "maximum": 29}`},
			{move, tagFields, "word", `{"type": "string", "enum": ["x"]}`},
			{move, b.stepOf("move", 0), "patch", `{"balance": {"add_from_arg": "cents"}}`},
			{move, b.stepOf("move", 1), "numeric_bounds", `{"balance": {"maximum": 129}}`},
			{move, b.stepOf("move", 2), "numeric_bounds", `{"cents": {"maximum": 29}}`},
			{move, b.stepOf("move", 3)["target"].(object), "tenant_key", `"version"`},
			{move, b.stepOf("move", 3)["operation"].(object), "max_rows", `1`},
		} {
			was, had := c.in[c.field]
			c.in[c.field] = toolFields(b, `{"value": `+c.value+`}`)["value"]
			b.stops(c.id, errConfigChanged)
			c.in[c.field] = was
			if !had {
				delete(c.in, c.field)
			}
		}
		b.ends(closing, statusApplied)
		b.ends(move, statusApplied)
	}, fileLedger)
}

// A forger can write to the ledger, and so gives each record its right hash.
func TestPromise4ForgedOperationsAreRefused(t *testing.T) {
	onBanks(t, func(b *bank) {
		move, note := b.ask("move", transfer("a", "b", 30)), b.ask("note", `{"wallet": "a", "cents": 1}`)
		forged := func(id string, edit func(ops []operation)) string {
			return b.forgeProposal(id, func(c *changeSet) {
				edit(c.Operations)
				c.Scope.ObjectID = c.objectID()
			})
		}
		for name, c := range map[string]struct {
			id   string
			edit func(ops []operation)
		}{
			"takes more than it gives":        {move, func(ops []operation) { ops[1].Add["balance"] = stringScalar("31") }},
			"another tenant":                  {move, func(ops []operation) { ops[2].Tenant.Value = stringScalar("other") }},
			"another column":                  {move, func(ops []operation) { ops[3].Patch["version"] = numberScalar("9") }},
			"another step's key":              {move, func(ops []operation) { ops[3].FromStep["entry_id"] = "tags" }},
			"a step left out":                 {move, func(ops []operation) { ops[1] = ops[2] }},
			"a guard passed off as generated": {move, func(ops []operation) { ops[0].Generated = list("balance") }},
			"a chosen token":                  {note, func(ops []operation) { ops[0].Patch["token"] = stringScalar("mine") }},
			"a key of its own":                {note, func(ops []operation) { ops[0].PrimaryKey[0].Value = numberScalar("99") }},
			"old values":                      {note, func(ops []operation) { ops[0].Before = cells{"cents": numberScalar("1")} }},
			"a column set twice":              {note, func(ops []operation) { ops[0].Add = cells{"cents": numberScalar("9")} }},
		} {
			p, err := b.ledger.proposal(forged(c.id, c.edit))
			if err == nil {
				_, err = stillAllows(b.today(), &p.Change)
			}
			equal(b, fmt.Sprint(name, ": ", err), isAny(err, errConfigChanged, errTampered), true)
		}
		b.ends(b.sign(forged(move, func([]operation) {})), statusApplied)

		revert, err := b.tryRevert(b.does("move", transfer("a", "b", 5)))
		equal(b, "proposing a revert", err, nil)
		b.stops(b.sign(forged(revert.ID, func(ops []operation) { ops[4].Add["balance"] = stringScalar("6") })), errTampered)
	}, fileLedger)
}

func (b *bank) judge(id string) policyResult {
	b.Helper()
	result, err := evaluatePolicy(b.today(), b.ledger, id, verdict{actor: policyActor})
	equal(b, "evaluating", err, nil)
	return result
}

func TestPromise4PolicyJudgesEveryOperation(t *testing.T) {
	onBanks(t, func(b *bank) {
		policy := func(columns string) object {
			return toolFields(b, `{"mode": "policy", "policy": {"max_count_per_day": 5, "columns": `+columns+`}}`)
		}
		b.tool("pay", payTool)["approval"] = policy(`{"balance": {"maximum": 120, "max_change": 15}, "label": {}}`)
		b.tool("notes", notesTool)["approval"] =
			policy(`{"wallet_id": {}, "cents": {"max_change": 10, "max_sum_per_day": 20}}`)
		notes := func(cents ...int) string {
			return b.ask("notes", itemsOf(len(cents), func(i int) object { return object{"wallet": "a", "cents": cents[i]} }))
		}
		contains(b, b.judge(notes(1, 11)).Reason, "cents changes by more than 10")
		contains(b, b.judge(notes(1, 1, 1, 1, 1, 1)).Reason, "of its 5")
		contains(b, b.judge(notes(10, -10, 1)).Reason, "more than 20")
		equal(b, "within the policy", b.judge(notes(10, 9)).Approved, true)
		contains(b, b.judge(notes(2)).Reason, "more than 20")
		contains(b, b.judge(b.ask("pay", `{"giver": "a", "taker": "b", "cents": 16}`)).Reason, "more than 15")

		// Each is within the policy's maximum today, but the second is not once the first is applied.
		first, second := b.ask("pay", `{"giver": "a", "taker": "b", "cents": 15}`), b.ask("pay", `{"giver": "a", "taker": "b", "cents": 6}`)
		equal(b, "both approved", b.judge(first).Approved && b.judge(second).Approved, true)
		b.ends(first, statusApplied)
		b.stops(second, errVersionConflict)
		b.does("pay", `{"giver": "a", "taker": "b", "cents": 7}`) // a person is not held to it

		rules := b.today().capability("bank.pay").Approval
		_, reason := policyAdmits(rules, &b.record(b.ask("forget", `{"id": "1"}`)).Change)
		equal(b, "a delete", reason, "it deletes a row")
	})
}

const notesTool = `{"table": "entries", "operation": {"kind": "insert", ITEMS},
	"args": {"items": {"type": "object_array", "fields": {"wallet": TEXT, "cents": NUMBER}}},
	"patch": {"wallet_id": {"from_item": "wallet"}, "cents": {"from_item": "cents"}}}`

func itemsOf(count int, item func(i int) object) string {
	items := make([]object, count)
	for i := range items {
		items[i] = item(i)
	}
	return string(marshal(object{"items": items}))
}
