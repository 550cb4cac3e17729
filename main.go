// Countersign lets an AI agent work on a real database without SQL or the right
// to commit. docs/architecture.md gives a reading order.
//
// The main family is the command table, flags and printing. It holds no business logic.
package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
)

// risk says what a command can change.
type risk string

const (
	readsOnly      risk = "changes nothing"
	writesLocally  risk = "writes local files or the ledger, never a source database"
	startsServers  risk = "starts or calls the servers that you name, and changes nothing itself"
	writesToSource risk = "can write to a source database"
)

type command struct {
	name     string
	operands string // [ ] marks an optional one
	summary  string
	example  string
	risk     risk
	flags    []flag
	run      func(*invocation) error
}

var (
	configFlag        = flag{"config", "FILE", "the config (default synapsor.runner.json)"}
	storeFlag         = flag{"store", "FILE", "the ledger, or env:NAME for one in PostgreSQL (default $SYNAPSOR_LOCAL_STORE, the config's storage, .synapsor/local.db)"}
	jsonFlag          = flag{"json", "", "print JSON, errors included"}
	yesFlag           = flag{"yes", "", "do not ask for confirmation"}
	actorFlag         = flag{"actor", "NAME", "who is deciding (default $USER)"}
	outputFlag        = flag{"output", "FILE", "write to this file, readable only by you (also --out)"}
	runnerFlag        = flag{"runner", "ID", "the runner's name (default $SYNAPSOR_RUNNER_ID, local_runner)"}
	projectFlag       = flag{"project", "ID", "the project named in an exported job (default local)"}
	leaseFlag         = flag{"lease-seconds", "N", "how long an exported job stays valid, 15 to 3600 (default 300)"}
	keyFlag           = flag{"key", "FILE", "your reviewer key (default $COUNTERSIGN_REVIEWER_KEY, or where keygen puts it)"}
	passphraseEnvFlag = flag{"passphrase-env", "NAME", "a variable that holds the key's passphrase"}
	envFileFlag       = flag{"env-file", "FILE", "take unset variables from this file"}
	contextFlag       = flag{"context", "NAME", "the context whose tenant and principal they belong to, if there are several"}
	namesFlag         = flag{"tool-names", "STYLE", "dot (default), or underscore for clients that reject dots"}
)

func ledgerFlags(more ...flag) []flag {
	return append(more, configFlag, storeFlag, envFileFlag, jsonFlag)
}

var (
	formatFlag    = flag{"format", "FORMAT", "json or markdown"}
	briefFlags    = []flag{{"brief", "", "leave out samples, rows and reasons"}, {"for-agent", "", "the same as --format json --brief"}, formatFlag}
	probeFlags    = append([]flag{{"probe-timeout", "MS", "how long to look at the database (default 1500)"}}, briefFlags...)
	offlineFlag   = flag{"no-connect", "", "do not connect"}
	paramFlag     = flag{"param", "NAME=VALUE...", "a saved query's parameter"}
	snapshotFlags = append([]flag{offlineFlag, {"require-schema-cache", "", "fail unless the schema cache is current"}}, probeFlags...)
	rowsFlag      = flag{"format", "FORMAT", "table (default), json or csv"}
)

func sourceFlags(more ...flag) []flag {
	return ledgerFlags(append(slices.Clip(more), flag{"source", "NAME", "the source, if there are several"})...)
}

func commandTable() []command {
	listFlags := ledgerFlags(flag{"state", "STATE", "only this state"}, flag{"tenant", "ID", "only this tenant"}, flag{"capability", "NAME", "only this capability"},
		flag{"object", "KEY", "only this row"}, flag{"search", "TEXT", "only with this in the row's key, the tenant or the capability"}, flag{"since", "WHEN", "only from this date or age on, such as 2027-01-15 or 12h"},
		flag{"limit", "N", "proposals on a page, up to 10000 (default 50)"}, flag{"after", "ID", "the page after this proposal"})
	clientFlags := []flag{{"client", "CLIENT", "claude-desktop (default), claude-code, cursor, vscode, codex, generic or generic-stdio"},
		{"write", "", "merge it into a file, keeping a backup"}, {"destination", "FILE", "that file"}, {"name", "NAME", "the entry's name (default synapsor)"},
		{"env-file", "FILE", "where the server gets its variables (default: a .env beside the config)"}, {"absolute-paths", "", "paths are always absolute"}, yesFlag, configFlag, storeFlag, jsonFlag}
	auditFlags := []flag{{"url", "URL", "a Streamable HTTP server"}, {"stdio", "COMMAND", "a server to start"}, {"mcp-config", "FILE", "start every server in a client's JSON config"},
		{"example", "NAME", "dangerous-db-mcp"}, {"bearer-env", "NAME", "a variable with the URL's token (default SYNAPSOR_MCP_AUDIT_BEARER)"},
		{"pass-env", "NAME...", "a variable to pass to a server that is started"}, {"timeout-ms", "N", "how long to wait (default 5000)"}, jsonFlag}
	sqlFlags := []flag{{"source", "NAME", "only this source"}, configFlag, envFileFlag, jsonFlag}
	return []command{
		{"demo", "", "Run the whole loop on an embedded database", "demo", writesLocally,
			[]flag{{"dir", "DIR", "where to make the workspace (default .synapsor/demo)"}, {"force", "", "replace an earlier demo's workspace (also --reset)"},
				{"quick", "", "print only the result of each step"}}, runDemo},

		{"ui", "", "Review proposals and connect sources in a browser", "ui --tour", writesLocally,
			[]flag{{"tour", "", "open with a short tour"}, {"port", "N", "default: a random one"}, {"host", "ADDRESS", "default 127.0.0.1"},
				{"allow-remote-bind", "", "allow an address that other machines can reach, with no TLS"},
				{"applied-elsewhere", "", "allow approval although this machine cannot check the writer"},
				{"allow-write-credential", "", "let the wizard use a read credential that can write"}, actorFlag, keyFlag, passphraseEnvFlag, configFlag, storeFlag, envFileFlag}, runUI},
		{"onboard db", "", "Go from a database to checked tools: inspect, init, doctor and preview", "onboard db --from-env DATABASE_URL", writesLocally, initFlags, runOnboard},
		{"inspect", "[URL]", "List a database's tables and keys or, given none, take a snapshot of the workspace", "inspect --from-env DATABASE_URL", readsOnly,
			slices.Concat(databaseFlags, snapshotFlags, []flag{{"source", "NAME", "the snapshot's source"}, configFlag, storeFlag}), runInspect},
		{"init", "", "Make the tools for a table, or add them to a config", "init --from-env DATABASE_URL --table invoices --mode review --patch-fixed late_fee_cents=0", writesLocally, initFlags, runInit},
		{"recipes list", "", "List the built-in recipes and read-only starters", "recipes list", readsOnly, []flag{jsonFlag}, runRecipesList},
		{"recipes show", "RECIPE", "Show a recipe, by its id or its file", "recipes show billing.late_fee_waiver", readsOnly, []flag{jsonFlag}, runRecipesShow},
		{"recipes init", "RECIPE", "Run init from a recipe", "recipes init billing.late_fee_waiver --from-env DATABASE_URL", writesLocally, specFlags, runRecipesInit},
		{"doctor", "", "Check all that a first read, proposal and apply will need", "doctor --env-file .env", readsOnly,
			ledgerFlags(flag{"allow-write-credential", "", "accept a reader that can write"}, flag{"allow-shared-credential", "", "accept one user for reading and writing"},
				flag{"verbose", "", "list every column"}, flag{"format", "FORMAT", "text (default) or json"}), runDoctor},
		{"writeback migration", "", "Print the SQL that creates the receipts table", "writeback migration", readsOnly,
			append([]flag{{"engine", "ENGINE", "for this engine, with no config"}, {"schema", "NAME", "and this schema"}}, sqlFlags...), runWritebackMigration},
		{"writeback grants", "", "Print the least grants for the reader and the writer", "writeback grants --create-users", readsOnly,
			append([]flag{{"reader", "USER", "default: the user in the read URL"}, {"writer", "USER", "default: the user in the write URL"}, {"create-users", "", "create them too"}}, sqlFlags...), runWritebackGrants},

		{"status", "", "Show the permission level and the engine, without connecting", "status", readsOnly, sourceFlags(formatFlag), withSource(runStatus)},
		{"list", "", "List a source's tables", "list", readsOnly, sourceFlags(rowsFlag), withSource(runList)},
		{"schema", "[TABLE]", "Show the schema, and how it has drifted from the cache and the capabilities", "schema --refresh", writesLocally,
			sourceFlags(flag{"refresh", "", "store it in the cache"}, flag{"force", "", "has no effect: --refresh always stores"}, flag{"no-connect", "", "show the cache"}, formatFlag), withSource(runSchema)},
		{"report", "", "Judge a source's health, capacity and performance", "report --format markdown --section health", readsOnly,
			sourceFlags(append([]flag{{"section", "NAMES", "any of health,capacity,perf"}, offlineFlag, {"per-snippet-timeout", "MS", "default 3000"}, {"max-rows-per-evidence", "N", "default 50"}, paramFlag}, probeFlags...)...), runReport},
		{"guide", "[GOAL]", "Plan the commands for a goal", "guide slow-query", readsOnly,
			sourceFlags(append([]flag{{"list", "", "list the goals"}, {"probe", "", "look at the database too"}}, probeFlags...)...), runGuide},
		{"q", "NAME", "Run a saved query, read-only", "q @diag/long-running --param min_seconds=5", readsOnly,
			sourceFlags(paramFlag, flag{"param-file", "FILE", "a JSON object of parameters"}, flag{"dry-run", "", "only print the statement and its values"}, flag{"no-limit", "", "print more than 1000 rows"}, rowsFlag), withSource(runSaved)},
		{"queries list", "", "List the saved queries", "queries list --engine postgres", readsOnly,
			ledgerFlags(flag{"tag", "TAG", "only with this tag"}, flag{"engine", "ENGINE", "only for this engine"}, flag{"source", "LAYER", "only builtin, shared or local ones"}, rowsFlag), runQueries},
		{"queries search", "TEXT", "Find saved queries by their words", "queries search lock", readsOnly, sourceFlags(rowsFlag), runQueries},
		{"queries suggest", "INTENT", "List the saved queries whose intent starts so", "queries suggest perf", readsOnly, sourceFlags(rowsFlag), runQueries},
		{"queries show", "NAME", "Show a saved query", "queries show @diag/locks", readsOnly, sourceFlags(formatFlag), withSource(runQueriesShow)},
		{"blacklist list", "", "List the hidden tables and columns", "blacklist list", readsOnly, []flag{rowsFlag, configFlag, jsonFlag}, runBlacklistList},
		{"blacklist table add", "TABLE", "Hide a table", "blacklist table add api_keys", writesLocally, []flag{configFlag, jsonFlag}, runBlacklistChange},
		{"blacklist table remove", "TABLE", "Stop hiding a table", "blacklist table remove api_keys", writesLocally, []flag{configFlag, jsonFlag}, runBlacklistChange},
		{"blacklist column add", "TABLE.COLUMN", "Hide a column", "blacklist column add users.ssn", writesLocally, []flag{configFlag, jsonFlag}, runBlacklistChange},
		{"blacklist column remove", "TABLE.COLUMN", "Stop hiding a column", "blacklist column remove users.ssn", writesLocally, []flag{configFlag, jsonFlag}, runBlacklistChange},
		{"recovery", "", "Show the plan for a kind of failure", "recovery --code CONN_REFUSED", readsOnly,
			sourceFlags(append([]flag{{"code", "CODE", "the failure"}, {"list", "", "list the codes"}, {"hint", "TEXT", "words to search for"}, {"snippet", "NAME", "the saved query"},
				{"table", "NAME", "the table"}, {"proposal", "ID", "the proposal"}}, briefFlags...)...), runRecovery},
		{"recover", "", "Show, run or step through the last plan that --recovery saved", "recover --apply", writesToSource,
			sourceFlags(flag{"apply", "", "run its steps; none can approve or apply"}, flag{"from", "FILE", "take the plan from this file"},
				flag{"allow-write", "TIER", "readonly-cmd allows local writes, and write-cmd a handler's test too"}, flag{"no-verify", "", "do not check the failure again"},
				flag{"next", "", "print the step that follows one"}, flag{"after-step", "N", "that step"}, flag{"result", "JSON", `how it went, such as {"status":"ok"}, or @FILE`}, formatFlag), runRecover},

		{"config validate", "", "Report every error in the config", "config validate --config synapsor.runner.json", readsOnly,
			[]flag{configFlag, jsonFlag}, runConfigValidate},
		{"config show", "", "Print the config", "config show", readsOnly,
			[]flag{configFlag, {"redacted", "", "also hide the static_dev tenant and principal"}, jsonFlag}, runConfigShow},
		{"config schema", "", "Print the config's JSON Schema, for editors", "config schema > countersign.schema.json", readsOnly,
			[]flag{jsonFlag}, runConfigSchema},

		{"mcp serve", "", "Serve the reviewed tools to an MCP client on stdio", "mcp serve --config synapsor.runner.json", writesLocally,
			[]flag{{"read-only", "", "hide the proposal tools"}, namesFlag, {"ticket", "FILE", "within a task's turn: relay to the server that its scheduler starts"},
				{"task", "ID", "set by a scheduler: the task that proposals belong to"}, {"env-file", "FILE", "take the variables that the server needs, and no write URL, from this file"}, configFlag, storeFlag}, runServe},
		{"mcp config", "[CLIENT]", "Print or install the entry for an MCP client", "mcp config cursor --write --destination .cursor/mcp.json", writesLocally, clientFlags, runClientConfig},
		{"mcp configure", "", "The same, with --client", "mcp configure --client vscode", writesLocally, clientFlags, runClientConfig},
		{"mcp audit", "[TARGET]", "The same as audit", "mcp audit tools.json", startsServers, auditFlags, runAudit},
		{"audit", "[TARGET]", "Find risky tools in a tools list, a config, a URL or stdio:COMMAND, without calling any", "audit synapsor.runner.json", startsServers, auditFlags, runAudit},
		{"tools preview", "", "Show what the model sees, and check the boundary", "tools preview", readsOnly,
			ledgerFlags(namesFlag), runToolsPreview},
		{"mcp smoke", "", "The same as tools preview", "mcp smoke", readsOnly, ledgerFlags(namesFlag), runToolsPreview},
		{"propose", "CAPABILITY", "Call a tool as the model would", `propose billing.propose_late_fee_waiver --json '{"invoice_id": "INV-3001", "reason": "goodwill"}'`, writesLocally,
			[]flag{{"json", "OBJECT", "the arguments; also prints the result as JSON"}, {"input", "FILE", "a file that holds the arguments"},
				{"sample", "", "use made-up arguments"}, configFlag, storeFlag, envFileFlag}, runPropose},

		{"proposals list", "", "List proposals, newest first", "proposals list --state pending_review", readsOnly,
			listFlags, runProposalsList},
		{"proposals show", "ID", "Show a proposal's diff and history", "proposals show latest", readsOnly, ledgerFlags(), runProposalsShow},
		{"proposals check", "ID", "Fail if a proposal's row has changed, or its outcome is unknown", "proposals check latest", readsOnly, ledgerFlags(), runProposalsCheck},
		{"proposals approve", "ID", "Approve exactly the change that is shown", "proposals approve latest --actor dana", writesLocally,
			ledgerFlags(actorFlag, flag{"reason", "TEXT", "why"}, flag{"hash", "HASH", "refuse unless the proposal has this hash"}, keyFlag, passphraseEnvFlag, yesFlag), runApprove},
		{"proposals reject", "ID", "Reject a proposal", `proposals reject latest --reason "fee is correct"`, writesLocally,
			ledgerFlags(actorFlag, flag{"reason", "TEXT", "why (required); the agent can read it"}, flag{"request-changes", "", "invite a new proposal"}, yesFlag), runReject},
		{"proposals review", "", "Step through the queue in a terminal", "proposals review", writesLocally,
			[]flag{actorFlag, keyFlag, passphraseEnvFlag, {"tenant", "ID", "only this tenant"}, {"capability", "NAME", "only this capability"}, configFlag, storeFlag, envFileFlag}, runReview},
		{"proposals cancel", "ID", "Withdraw a proposal that has not been applied", "proposals cancel latest", writesLocally,
			ledgerFlags(actorFlag, flag{"reason", "TEXT", "why; the agent can read it"}, yesFlag), runCancel},
		{"proposals auto-approve", "[ID]", "Approve what a capability's policy allows", "proposals auto-approve", writesLocally,
			ledgerFlags(keyFlag, passphraseEnvFlag), runAutoApprove},
		{"proposals resolve", "ID", "Record what became of a write whose outcome is unknown", `proposals resolve latest --outcome applied --reason "in the billing log"`, writesLocally,
			ledgerFlags(flag{"outcome", "STATUS", "applied, not_applied (the approval stands), conflict or failed"}, flag{"reason", "TEXT", "how you know (required); the agent can read it"}, actorFlag, yesFlag), runResolve},
		{"proposals writeback-job", "ID", "Export an approved change as a job", "proposals writeback-job latest --output job.json", writesLocally,
			ledgerFlags(outputFlag, projectFlag, runnerFlag, leaseFlag), runWritebackJob},

		{"apply", "[ID]", "Write an approved change, exactly once", "apply latest --dry-run", writesToSource,
			ledgerFlags(flag{"proposal", "ID", "the same as giving the ID"}, flag{"job", "FILE", "apply an exported job"},
				flag{"dry-run", "", "check every guard and change nothing (also SYNAPSOR_DRY_RUN=true)"},
				flag{"retry", "", "send a handler the same request again, after an unknown outcome"},
				flag{"trust-job", "", "apply a job that this ledger does not know, with no check of its approval"},
				flag{"result", "FILE", `also save the receipt as a "1.0" result`}, runnerFlag,
				flag{"project", "ID", "has no effect"}, flag{"lease-seconds", "N", "has no effect"}), runApply},
		{"worker", "", "Evaluate the green lane, apply approved changes and notify, unattended", "worker --once", writesToSource,
			append([]flag{unsignedFlag, {"no-apply", "", "only evaluate and notify"}, {"key", "FILE", "the policy's key, when the config lists reviewers"}, passphraseEnvFlag, storeFlag}, workerFlags...), runWorker},
		{"start", "", "Apply jobs from a control plane", "start --env-file runner.env", writesToSource, workerFlags, runStart},
		{"runner start", "", "The same as start", "runner start", writesToSource, workerFlags, runStart},
		{"control-plane serve", "", "Hand the ledger's approved changes to runners, over HTTP", "control-plane serve --listen 8470", writesLocally,
			[]flag{{"listen", "[HOST:]PORT", "default: a random port on loopback"}, {"tls-cert", "FILE", "required off loopback"}, {"tls-key", "FILE", "its key"},
				unsignedFlag, {"metrics", "HOST:PORT", "serve /healthz and /metrics"}, configFlag, storeFlag, envFileFlag}, runPlaneServe},
		{"control-plane token", "NAME", "Make a runner's token, and its entry for the config", "control-plane token billing_runner --source app", readsOnly,
			[]flag{{"source", "NAME", "the one source whose jobs it may take"}, configFlag, jsonFlag}, runPlaneToken},
		{"revert", "ID", "Propose to restore the values that an applied change replaced", "revert latest --actor sam", writesLocally,
			ledgerFlags(actorFlag, keyFlag, passphraseEnvFlag), runRevert},
		{"handler test", "[NAME]", "Call a capability's or an executor's handler, and say what is wrong with its reply", "handler test", writesToSource,
			[]flag{{"request", "FILE", "send this in place of the dry-run sample; a real one is sent twice"}, {"print-request", "", "only print the sample"}, configFlag, envFileFlag, jsonFlag}, runHandlerTest},
		{"reviewers keygen", "[NAME]", "Make a reviewer's signing key", "reviewers keygen dana --role billing_lead --passphrase", writesLocally,
			[]flag{{"name", "NAME", "the reviewer (default $USER)"}, {"role", "ROLE...", "a role that they hold"}, {"output", "FILE", "where the private key goes (default: your config folder)"},
				{"passphrase", "", "ask for a passphrase"}, passphraseEnvFlag, jsonFlag}, runKeygen},
		{"validate", "[FILE]", "Check a job or any other protocol document", "validate --job job.json", readsOnly,
			[]flag{{"job", "FILE", "a job, in either shape"}, jsonFlag}, runValidate},

		{"replay show", "ID", "Show a proposal's timeline, from evidence to receipt", "replay show latest", readsOnly, ledgerFlags(), runReplayShow},
		{"replay export", "ID", "Save a proposal's timeline as JSON", "replay export latest --output replay.json", writesLocally,
			ledgerFlags(outputFlag), runReplayExport},

		{"tasks run", "", "Have agents work through the task queue", "tasks run --concurrency 4", writesLocally, taskFlags(schedulerFlags...), runTasks},
		{"tasks mcp", "", "Serve the task queue to an MCP client, and run it meanwhile", "tasks mcp --workspace .", writesLocally, taskFlags(append(slices.Clip(schedulerFlags), namesFlag)...), runTasksMCP},
		{"tasks agent", "PROGRAM [ARG...]", "Within a turn, run codex or claude with only that turn's MCP server",
			"tasks agent -- codex exec --sandbox read-only", writesLocally, []flag{jsonFlag}, runTasksAgent},
		{"tasks add", "[TITLE]", "Add a task, or a file of them", `tasks add "Review the late fee on INV-3001" --tenant acme`, writesLocally,
			taskFlags(flag{"title", "TEXT", "the same as giving the TITLE"}, flag{"description", "TEXT", "what to do"}, flag{"id", "ID", "default LOCAL-n"}, flag{"priority", "N", "lower runs first (default 1)"},
				flag{"label", "LABEL...", "a label"}, flag{"path", "PATH...", "a file that it is about"}, flag{"blocked-by", "ID...", "a task that must be done first"}, flag{"max-attempts", "N", "default: the scheduler's"},
				flag{"tenant", "ID", "whose rows its agents get (default: this shell's)"}, flag{"principal", "NAME", "who they propose as (default: this shell's)"}, flag{"file", "FILE", "a JSON list of tasks, for which the other flags are defaults"}), runTasksAdd},
		{"tasks list", "", "List tasks, oldest first", "tasks list --state blocked", readsOnly, taskFlags(flag{"state", "STATE", "only this state"}, flag{"category", "NAME", "only this category"}), runTasksList},
		{"tasks show", "ID", "Show a task, with its proposals and history", "tasks show LOCAL-1", readsOnly, taskFlags(), runTasksShow},
		{"tasks cancel", "ID", "Stop a task for good", "tasks cancel LOCAL-1", writesLocally, taskFlags(flag{"reason", "TEXT", "why"}), runTasksMove},
		{"tasks retry", "ID", "Run a task again", "tasks retry LOCAL-1", writesLocally, taskFlags(), runTasksMove},

		{"shadow list", "", "List shadow proposals, newest first", "shadow list", readsOnly, listFlags, runShadowList},
		{"shadow record-human-action", "ID", "Record what a person really did", "shadow record-human-action latest --patch done.json", writesLocally,
			ledgerFlags(flag{"patch", "FILE", "a JSON object of the columns that they set (required)"}, flag{"notes", "TEXT", "remarks"}, actorFlag), runRecordHumanAction},
		{"shadow compare", "ID", "Compare a shadow proposal with what the person did", "shadow compare latest", readsOnly, ledgerFlags(), runShadowCompare},
		{"shadow report", "", "Count how often the agent and people agreed", "shadow report", readsOnly, ledgerFlags(), runShadowReport},

		{"checkpoints list", "", "List the latest and the kept filters, objects and event lists", "checkpoints list", readsOnly,
			ledgerFlags(contextFlag, flag{"all", "", "their ancestors too"}), runCheckpointsList},
		{"checkpoints show", "ID", "Show a checkpoint, and a filter's real SQL", "checkpoints show main", readsOnly, ledgerFlags(contextFlag), runCheckpointsShow},
		{"checkpoints export", "", "Write the checkpoints as JSONL", "checkpoints export --output drafts.jsonl", writesLocally, ledgerFlags(contextFlag, outputFlag), runCheckpointsExport},
		{"checkpoints import", "FILE", "Add the checkpoints of a JSONL file", "checkpoints import drafts.jsonl", writesLocally, ledgerFlags(contextFlag), runCheckpointsImport},

		{"ledger verify", "", "Find edited, removed or reordered records, and print a digest", "ledger verify", readsOnly,
			ledgerFlags(flag{"digest", "DIGEST", "an earlier digest, whose records must all still be there"}), runLedgerVerify},
		{"store stats", "", "Show the ledger's size and what it holds", "store stats", readsOnly, ledgerFlags(), runStoreStats},
		{"store init", "", "Make an empty ledger, or bring one up to this version", "store init --store env:LEDGER_URL", writesLocally, ledgerFlags(), runStoreInit},
		{"store copy", "[STORE]", "Copy the whole ledger into an empty one, and verify it there", "store copy --to env:LEDGER_URL", writesLocally,
			ledgerFlags(flag{"to", "STORE", "env:NAME, or a file"}, flag{"from", "STORE", "the same as --store"}), runStoreCopy},
		{"store backup", "[FILE]", "Copy the ledger, even while it is in use", "store backup --output backup.db", writesLocally,
			ledgerFlags(outputFlag), runStoreBackup},
		{"store prune", "", "Remove old evidence that no proposal cites", "store prune --older-than 90d", writesLocally,
			ledgerFlags(flag{"older-than", "WHEN", "an age such as 90d, or a date (required)"}, flag{"dry-run", "", "only count"}, yesFlag), runStorePrune},

		{"benchmark mcp-efficiency", "", "Measure how much of a model's context the included fixture takes", "benchmark mcp-efficiency", readsOnly,
			[]flag{jsonFlag}, runEfficiencyBenchmark},
		{"benchmark speed", "", "Measure start-up, latency, throughput and memory, beside other servers", "benchmark speed --database-env BENCH_URL", writesToSource,
			[]flag{{"database-env", "NAME", "a variable with the URL of a database for the scratch table (default: an embedded one)"},
				{"table", "NAME", "the scratch table, which must not exist (default countersign_bench)"},
				{"rounds", "N", "interleaved rounds (default 5)"}, {"calls", "N", "calls in each throughput phase (default 20000)"},
				{"rows", "N", "rows in the table (default 100000)"}, {"columns", "N", "columns in a row (default 7)"},
				{"row-bytes", "N", "extra text in each row (default 0)"}, {"capabilities", "N", "tools in the config (default 2)"},
				{"ledger-evidence", "N", "also run on a ledger with this much evidence"}, {"ledger-proposals", "N", "and this many proposals"},
				{"peer", "COMMAND...", "another stdio MCP server that reads the same table"},
				{"peer-tool", "NAME", "its tool (default inspect_invoice)"}, {"peer-arg", "NAME", "that tool's key argument (default invoice_id)"},
				{"peer-env", "NAME...", "a variable to pass to it"}, jsonFlag}, runSpeedBenchmark},

		{"version", "", "Print the version, the commit and the modules", "version", readsOnly, []flag{jsonFlag}, runVersion},
		{"completion", "[SHELL]", "Print the completion script for bash, zsh or fish", "completion bash", readsOnly, []flag{{"line", "TEXT", "used by that script: print what could finish this line"}}, runCompletion},
	}
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(runCommandLine(ctx, os.Args[1:]))
}

// archivedCommit is filled in by `git archive`, for a build that has no repository to ask.
const archivedCommit = "$Format:%H$"

func runVersion(inv *invocation) error {
	type module struct {
		Path    string `json:"path"`
		Version string `json:"version"`
	}
	about := struct {
		Version  string   `json:"version"`
		Commit   string   `json:"commit"`
		Go       string   `json:"go"`
		Platform string   `json:"platform"`
		Tags     string   `json:"tags"`
		Modules  []module `json:"modules"`
	}{Version: productVersion, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	built, settings := cmp.Or(valueOf(debug.ReadBuildInfo()), new(debug.BuildInfo)), map[string]string{}
	for _, setting := range built.Settings {
		settings[setting.Key] = setting.Value
	}
	about.Commit, about.Tags = cmp.Or(settings["vcs.revision"], "unknown"), settings["-tags"]
	if archivedCommit[0] != '$' {
		about.Commit = archivedCommit
	} else if settings["vcs.modified"] == "true" {
		about.Commit += "-modified"
	}
	rows := [][]string{{"commit", about.Commit}, {"go", about.Go + " " + about.Platform + " " + about.Tags}}
	for _, dependency := range built.Deps {
		about.Modules, rows = append(about.Modules, module{dependency.Path, dependency.Version}), append(rows, []string{dependency.Path, dependency.Version})
	}
	if inv.has("json") {
		inv.printJSON(about)
		return nil
	}
	inv.say("%s %s", productName, productVersion)
	inv.table(rows)
	return nil
}

// Each script hands the line so far back to this program, so it never goes out of date. Where that offers nothing, the shell offers files.
var completionScripts = map[string]string{
	"bash": `_countersign() { COMPREPLY=($("$1" completion --line "${COMP_LINE:0:COMP_POINT}")); }
complete -o default -F _countersign countersign`,
	"zsh": `_countersign() { compadd -- $("$words[1]" completion --line "$words[1,CURRENT]") || _files; }
compdef _countersign countersign`,
	"fish": `complete -c countersign -a '(countersign completion --line (commandline -cp))'`,
}

func runCompletion(inv *invocation) error {
	if inv.has("line") {
		for _, word := range completions(commandTable(), inv.value("line")) {
			inv.say("%s", word)
		}
		return nil
	}
	script := completionScripts[cmp.Or(inv.operands...)]
	if script == "" {
		return errUsage.saying("completion needs one of: %s", joinNames(sortedKeys(completionScripts)))
	}
	fmt.Fprintln(inv.out, script)
	return nil
}

// completions gives the commands' words, or the command's flags, that could finish a line.
func completions(table []command, line string) (offers []string) {
	args := strings.Fields(line + ".")
	args, begun := args[min(1, len(args)-1):len(args)-1], strings.TrimSuffix(args[len(args)-1], ".")
	typed := new(invocation)
	if typed.findCommand(table, args); typed.command != nil && strings.HasPrefix(begun, "-") {
		for _, f := range slices.Concat(typed.command.flags, everyCommandsFlags) {
			offers = append(offers, "--"+f.name)
		}
	}
	for _, c := range table {
		if name := strings.Fields(c.name); len(name) > len(args) && slices.Equal(name[:len(args)], args) {
			offers = append(offers, name[len(args)])
		}
	}
	return slices.DeleteFunc(uniqueNames(offers), func(offer string) bool { return !strings.HasPrefix(offer, begun) })
}

// runCommandLine returns the exit status.
func runCommandLine(ctx context.Context, args []string) int {
	inv := &invocation{console: newConsole(), ctx: ctx}
	if len(args) > 0 && args[0] == "help" {
		args = append(slices.Clone(args[1:]), "--help")
	}
	table := commandTable()
	err := cmp.Or(inv.findCommand(table, args), inv.refuseURLs())
	if inv.has("recovery") { // held back, so that after a failure the envelope is all that is printed
		inv.out = bufio.NewWriterSize(os.Stdout, 16<<20)
	}
	switch {
	case !hasSQLite:
		err = errNoCgo
	case inv.command == nil:
		err = inv.noCommand(table, args)
	case inv.has("help"):
		err = inv.commandHelp()
	case err == nil:
		if inv.value("format") == formatJSON && !inv.has("json") {
			inv.values["json"] = []string{""}
		}
		if err = inv.checkOperands(); err == nil && inv.has("env-file") && slices.Contains(inv.command.flags, envFileFlag) {
			err = loadEnvFile(inv.value("env-file"), nil)
		}
		if err == nil {
			err = inv.command.run(inv)
		}
	}
	for _, cleanup := range slices.Backward(inv.cleanups) {
		cleanup()
	}
	explained := err != nil && inv.has("recovery") && inv.printRecovery(asFault(err))
	if unwritten := inv.out.Flush(); err == nil && unwritten != nil {
		err = errFile.because("%v", unwritten)
	}
	if err == nil {
		return 0
	}
	failure := asFault(err)
	if explained {
		return failure.exit
	} else if failure.Is(errUsage) && inv.command != nil && failure.next == errUsage.next {
		failure = failure.advising("See `%s %s --help`.", productName, inv.command.name)
	}
	if _, printed := errors.AsType[reported](err); !printed && !inv.has("recovery") && (inv.has("json") || inv.has("for-agent") || slices.Contains(args, "--json")) {
		inv.printJSON(struct {
			OK    bool   `json:"ok"`
			Error *fault `json:"error"`
		}{false, failure})
		inv.out.Flush()
	}
	inv.note("%s: %s [%s]\n%s", inv.paint(red, "error"), failure, failure.code, failure.next)
	return failure.exit
}

// reported wraps a failure whose JSON the command has printed itself.
type reported struct{ *fault }

func (r reported) Unwrap() error { return r.fault }

// noCommand lists the commands, or those of one group.
func (inv *invocation) noCommand(table []command, args []string) error {
	words, values, err := parseArguments([]flag{{name: "version"}, jsonFlag, configFlag, storeFlag}, args)
	var names []string
	for _, c := range table {
		names = append(names, c.name)
	}
	if len(words) > 0 {
		table = slices.DeleteFunc(table, func(c command) bool { return !strings.HasPrefix(c.name, words[0]+" ") })
	}
	switch {
	case len(words) == 0 && err != nil:
		return err
	case values["version"] != nil:
		inv.values = values
		return runVersion(inv)
	case len(table) == 0 || len(words) > 1:
		given := strings.Join(words[:min(len(words), 1+min(len(table), 1))], " ")
		return errUsage.saying("there is no command %s%s", quoteName(given), suggestion(given, names)).advising("List the commands with `%s help`.", productName)
	case len(words) == 1 && values["help"] == nil:
		var subcommands []string
		for _, c := range table {
			subcommands = append(subcommands, strings.TrimPrefix(c.name, words[0]+" "))
		}
		return errUsage.saying("%s needs one of: %s", words[0], joinNames(subcommands)).advising("See `%s %s --help`.", productName, words[0])
	}
	inv.say("Agents read and propose, a person approves, and exactly that is written, once.\n\nUsage: %s COMMAND [FLAGS]\n", productName)
	var rows [][]string
	for _, c := range table {
		rows = append(rows, []string{"", strings.TrimSpace(c.name + " " + c.operands), c.summary})
	}
	inv.table(rows)
	inv.say("\nStart with `%s demo`. Every command has --help, and --recovery for a plan if it fails. An ID may be `latest` or a unique prefix.", productName)
	inv.say("Exit status: 0 done, 1 failed, 2 usage, 3 conflict, 4 outcome unknown.")
	return nil
}

func (inv *invocation) commandHelp() error {
	c := inv.command
	inv.say("%s. It %s.\n\nUsage: %s [FLAGS]\n", c.summary, c.risk, strings.TrimSpace(fmt.Sprint(productName, " ", c.name, " ", c.operands)))
	var rows [][]string
	for _, f := range c.flags {
		rows = append(rows, []string{"", "--" + f.name + " " + f.placeholder, f.help})
	}
	inv.table(rows)
	inv.say("\nExample: %s %s", productName, c.example)
	return nil
}
