package main

import (
	"cmp"
	"errors"
	"fmt"
	"time"
)

const (
	exitFailed   = 1
	exitUsage    = 2
	exitConflict = 3
	exitUnknown  = 4
)

const (
	permanent = false
	transient = true

	fixArguments = "Correct the arguments; `countersign tools preview` shows what each tool takes."
	seeProposal  = "See its state and history with `countersign proposals show ID`."
	proposeAgain = "Nothing was written. Have the change proposed again from the row as it is now."
)

const planBlacklistTable, planBlacklistColumn = "BLACKLIST_TABLE", "BLACKLIST_COLUMN_WRITE"

// The error table. An entry has the code, the exit status and whether a retry may succeed; then what went wrong;
// then what to do next; and last its recovery plan, if that has another code.
// The entries that only the extras use are in protocol_extras.go, and the minimal build has one of its own.
var (
	errUsage = define("USAGE", exitUsage, permanent,
		"the command line is not valid",
		"Add --help to see the command's flags and an example.")
	errInternal = define("INTERNAL_ERROR", exitFailed, permanent,
		"something unexpected went wrong",
		"Run the command again, and report the fault if it stays.")
	errNoCgo = define("BUILT_WITHOUT_CGO", exitFailed, permanent,
		"this binary was built without cgo, so it lacks SQLite, which holds the ledger",
		"Install a C compiler, and build it again with CGO_ENABLED=1.")
	errFile = define("FILE_ERROR", exitFailed, permanent,
		"a file could not be used",
		"Check the file's path, permissions and content.")
	errNotConfirmed = define("NOT_CONFIRMED", exitFailed, permanent,
		"the decision was not confirmed",
		"Type yes at the prompt, or add --yes.")
	errInterrupted = define("INTERRUPTED", exitFailed, transient,
		"the work was cancelled",
		"Run the command again.")
	errCheckFailed = define("CHECK_FAILED", exitFailed, permanent,
		"a check failed",
		"Correct what the report names, and run the command again.")

	errConfigMissing = define("CONFIG_NOT_FOUND", exitFailed, permanent,
		"there is no config",
		"Name one with --config, make one with `countersign onboard db`, or try `countersign demo`.",
		"CONFIG_MISSING")
	errConfigInvalid = define("CONFIG_INVALID", exitFailed, permanent,
		"the config is not valid",
		"Run `countersign config validate` and correct what it lists.")
	errConfigChanged = define("CONFIG_MISMATCH", exitFailed, permanent,
		"today's config does not allow this change",
		"Restore the config, or have the change proposed again.")
	errNoBinding = define("TRUSTED_BINDING_MISSING", exitFailed, permanent,
		"the server was started without a usable tenant, principal or other trusted value",
		"Set the variable to a real value in the server's environment.")
	errNoProvider = define("TRUSTED_CONTEXT_UNSUPPORTED", exitFailed, permanent,
		"this context provider does not work over stdio",
		"Use the environment provider, or serve over HTTP with session_auth.")
	errServeAuth = define("HTTP_AUTH_REQUIRED", exitFailed, permanent,
		"a server over HTTP must be able to tell who is calling",
		"docs/http.md shows both ways: signed tokens, and one shared token.")
	errServerStopped = define("SERVER_CONFIG_UNUSABLE", exitFailed, transient,
		"the server's config has changed and cannot be used, so calls are stopped until it is corrected",
		"The server's log has the reason.")
	errTooManyPending = define("TOO_MANY_PENDING_PROPOSALS", exitFailed, transient,
		"too many of your proposals await review",
		"Have some of them decided, or raise limits.max_pending_proposals.")
	errSetup = define("SETUP_INVALID", exitFailed, permanent,
		"those choices do not make a config",
		"Correct them; --help lists the flags, and docs/onboarding.md describes the files.")
	errTenantMeaning = define("TENANT_MEANING_DIFFERS", exitFailed, permanent,
		"one tenant value would have two meanings",
		"Use a column that means the same, through a view if need be, "+
			"or give these tools a tenant variable of their own (--tenant-env).")
	errNotReady = define("WRITEBACK_NOT_READY", exitFailed, transient,
		"writeback is not ready",
		"Run `countersign doctor`. If another machine applies, start the UI with --applied-elsewhere.")
	errRateLimited = define("RATE_LIMITED", exitFailed, transient,
		"there have been too many calls",
		"Wait a minute, and try again.")
	errWorkflow = define("WORKFLOW_INVALID", exitFailed, permanent,
		"the workflow is not valid",
		"Correct the graph, or start again from a preset.")
	errSession = define("UI_SESSION_REFUSED", exitFailed, permanent,
		"this request is not from the page that countersign opened",
		"Open the URL that `countersign ui` printed.")
	errSignIn = define("SIGN_IN_REQUIRED", exitFailed, permanent,
		"you are not signed in",
		"Sign in with a passkey that the config lists.")

	errTotalAbove = define("AGGREGATE_ABOVE_MAXIMUM", exitFailed, permanent,
		"a total is too large",
		"Propose fewer or smaller changes.")
	errRowRepeated = define("ROW_REPEATED", exitFailed, permanent,
		"a change may touch each row only once",
		fixArguments)
	errColumnRequired = define("REQUIRED_COLUMN_MISSING", exitFailed, permanent,
		"a new row lacks a value that its table requires",
		"Give that argument, or add the column to the capability's patch.")
	errWouldCascade = define("ROW_STILL_REFERENCED", exitConflict, permanent,
		"other rows refer to a row that would be deleted",
		"Nothing was written. Have those rows changed or deleted first, or in an earlier step.")
	errToolNotFound = define("MCP_TOOL_NOT_FOUND", exitFailed, permanent,
		"there is no such tool",
		"List the tools with `countersign tools preview`.")
	errProposalsOff = define("PROPOSALS_DISABLED", exitFailed, permanent,
		"this server is read-only and takes no proposals",
		`Set "mode" to "review" or "shadow", and drop --read-only.`,
		"PERMISSION_DENIED")
	errBindingForged = define("MODEL_CANNOT_OVERRIDE_BINDING", exitFailed, permanent,
		"the server sets that value",
		fixArguments)
	errArgUnknown = define("ARGUMENT_UNKNOWN", exitFailed, permanent,
		"the tool has no such argument",
		fixArguments)
	errArgRequired = define("ARGUMENT_REQUIRED", exitFailed, permanent,
		"an argument is missing",
		fixArguments)
	errArgType = define("ARGUMENT_TYPE_INVALID", exitFailed, permanent,
		"an argument has the wrong type",
		fixArguments)
	errArgTooLong = define("ARGUMENT_TOO_LONG", exitFailed, permanent,
		"an argument is too long",
		fixArguments)
	errArgBelow = define("ARGUMENT_BELOW_MINIMUM", exitFailed, permanent,
		"an argument is too small",
		fixArguments)
	errArgAbove = define("ARGUMENT_ABOVE_MAXIMUM", exitFailed, permanent,
		"an argument is too large",
		fixArguments)
	errArgNotAllowed = define("ARGUMENT_NOT_ALLOWED", exitFailed, permanent,
		"an argument is not one of its allowed values",
		fixArguments)
	errPatchEmpty = define("PATCH_EMPTY", exitFailed, permanent,
		"the call would change no column; give at least one value",
		fixArguments)
	errPatchNotNumber = define("PATCH_NUMERIC_BOUND_TYPE_INVALID", exitFailed, permanent,
		"a bounded column needs a number",
		fixArguments)
	errPatchBelow = define("PATCH_BELOW_MINIMUM", exitFailed, permanent,
		"a proposed value is too small",
		"Propose a value within numeric_bounds.")
	errPatchAbove = define("PATCH_ABOVE_MAXIMUM", exitFailed, permanent,
		"a proposed value is too large",
		"Propose a value within numeric_bounds.")
	errTransition = define("PATCH_TRANSITION_NOT_ALLOWED", exitFailed, permanent,
		"that change of state is not allowed",
		"Propose a change that transition_guards lists.")
	errValueMisfit = define("VALUE_DOES_NOT_FIT", exitFailed, permanent,
		"the column cannot hold that value exactly",
		"Propose a value that the column can hold.")
	errRowNotFound = define("ROW_NOT_FOUND", exitConflict, permanent,
		"no row has that key",
		"Check the key and the tenant.")
	errRowChanged = define("ROW_CHANGED", exitConflict, permanent,
		"the row has changed since it was read",
		"Read the row again, and propose from its present values.")
	errNoReference = define("REFERENCE_NOT_FOUND", exitFailed, permanent,
		"a proposed value refers to no row",
		"Nothing was written. Propose the key of a row in the tenant's scope.")
	errKeyAmbiguous = define("KEY_NOT_UNIQUE", exitFailed, permanent,
		"that key matches more than one row",
		"Make target.primary_key a unique key; a list of columns is allowed.")
	errRowTooLarge = define("ROW_TOO_LARGE", exitFailed, permanent,
		"the row is over the limit of 8 MiB",
		"Leave its largest column out of the capability.")
	errResultTooLarge = define("RESULT_TOO_LARGE", exitFailed, permanent,
		"the result is over the limit of 256 KiB",
		"Shorten visible_columns.")

	errRule = define("RULE_INVALID", exitFailed, permanent,
		"a rule is not valid",
		fixArguments)
	errTooComplex = define("LIMIT_EXCEEDED", exitFailed, permanent,
		"that is over a limit",
		"Ask for less; docs/search.md lists the limits.")
	errPageToken = define("PAGE_TOKEN_INVALID", exitFailed, permanent,
		"the page token is not valid here; start again from the first page",
		"Start again from the first page.")
	errNotValid = define("VALIDATION_FAILED", exitFailed, permanent,
		"validation failed",
		fixArguments)
	errValidator = define("VALIDATOR_UNAVAILABLE", exitFailed, transient,
		"a validator or schema could not be consulted, so the call was refused",
		"Check the validation_engine, or the schema's locator.")
	errCheckpoint = define("CHECKPOINT_NOT_FOUND", exitFailed, permanent,
		"there is no such checkpoint",
		"List them with `countersign checkpoints list`.")
	errAliasMoved = define("ALIAS_MOVED", exitFailed, transient,
		"another call has just moved that alias",
		"Make the call again.")
	errOtherSchema = errSchema.saying("those are of different types").
			advising(fixArguments)

	errNoCredential = define("SOURCE_CREDENTIAL_MISSING", exitFailed, permanent,
		"the database URL is not set",
		"Set the variable to the database's URL.",
		"CONN_UNKNOWN")
	errSourceURL = define("SOURCE_URL_INVALID", exitFailed, permanent,
		"the database URL is not valid",
		"Correct the URL; docs/databases.md lists the forms and parameters.",
		"CONN_UNKNOWN")
	errUnavailable = define("DATABASE_UNAVAILABLE", exitFailed, transient,
		"the database could not be reached",
		"Check the server and the URL, then run the command again.",
		"CONN_UNKNOWN")
	errLogin = define("DATABASE_LOGIN_REFUSED", exitFailed, permanent,
		"the database refused the login",
		"Check the user, password and database name in the URL.",
		"CONN_AUTH_FAILED")
	errTLS = define("DATABASE_TLS_FAILED", exitFailed, permanent,
		"no verified TLS connection to the database could be made",
		"Add sslrootcert=FILE to the URL, or choose a weaker sslmode on purpose.",
		"CONN_UNKNOWN")
	errPasswordCommand = define("PASSWORD_COMMAND_FAILED", exitFailed, transient,
		"the command that gives the database's password failed",
		"Run it yourself to see why, since its output is never shown. "+
			"It gets only PATH, HOME and the like, and the variables that its pass_env lists.",
		"CONN_AUTH_FAILED")
	errReadOnly = define("DATABASE_READ_ONLY", exitFailed, transient,
		"the database is read-only, as a standby or a replica is",
		"Nothing was written. Point the write URL at the primary, or wait until a failover is over, and apply again.",
		"CONN_UNKNOWN")
	errTimeout = define("DATABASE_TIMEOUT", exitFailed, transient,
		"the database did not answer in time",
		"Try again; if it stays, look for locks or a missing index, or raise statement_timeout_ms.")
	errDeadlock = define("DATABASE_DEADLOCK", exitFailed, transient,
		"the database gave way to another transaction",
		"Run the command again.")
	errDenied = define("DATABASE_PERMISSION_DENIED", exitFailed, permanent,
		"the database credential lacks a grant",
		"Give the grants listed in docs/databases.md, "+
			"and any that the table's triggers need, then run the command again.")
	errSchema = define("SCHEMA_MISMATCH", exitFailed, permanent,
		"the table does not match the config",
		"Correct the config's target and columns, or the credential's grants.")
	errRefusedValue = define("DATABASE_REFUSED_VALUE", exitFailed, permanent,
		"a constraint, trigger or column type refused the value",
		"Nothing was written. Propose a value that the table's rules allow.")
	errDatabase = define("TRANSACTION_FAILED", exitFailed, permanent,
		"the database reported an error",
		"Look up the error code in the database's log.")

	errConnRefused = errUnavailable.saying("the database refused the connection").
			recoveredBy("CONN_REFUSED")
	errNoHost = errUnavailable.saying("the database's host name is not known").
			recoveredBy("CONN_HOST_NOT_FOUND")
	errConnTimeout = errTimeout.saying("the database did not accept the connection in time").
			advising("%s", errUnavailable.next).
			recoveredBy("CONN_TIMEOUT")

	errNoTask = define("TASK_NOT_FOUND", exitFailed, permanent,
		"there is no such task",
		"List them with `countersign tasks list`.")
	errTaskInvalid = define("TASK_INVALID", exitFailed, permanent,
		"the task is not valid",
		"docs/tasks.md lists its fields.")
	errTaskRepeat = define("TASK_ALREADY_PROPOSED", exitFailed, permanent,
		"this task has already made that change",
		"Add a new task to change the row again.")
	errWithinTurn = define("NOT_THE_TURNS_SERVER", exitFailed, permanent,
		"a task's agent may use only its turn's server",
		"Run the agent with `countersign tasks agent`, or give it the MCP config in $SYMPHIFO_MCP_CONFIG.")

	errNoRollback = define("TABLE_CANNOT_ROLL_BACK", exitFailed, permanent,
		"the table cannot roll back, so no guarded write is possible",
		"Target a base table with a transactional engine, such as InnoDB.")
	errNoReceipts = define("RECEIPTS_TABLE_UNUSABLE", exitFailed, permanent,
		"the receipts table is missing or unfit",
		"Have an administrator create it as docs/databases.md shows, then apply again.")
	errVersionConflict = define("VERSION_CONFLICT", exitConflict, permanent,
		"the row has changed since the proposal was made",
		proposeAgain)
	errVersionStuck = define("VERSION_NOT_ADVANCED", exitFailed, transient,
		"the version column could not be advanced",
		"Use an integer or timestamp column, add a trigger, or set conflict_guard.advance to false.")
	errManyRows = define("MULTI_ROW_WRITE_BLOCKED", exitFailed, permanent,
		"the key matches more than one row",
		"Nothing was written. Make target.primary_key a unique key.")
	errReadBack = define("READ_BACK_MISMATCH", exitFailed, permanent,
		"the database did not store the approved values",
		"The write was rolled back. Look for a trigger or rule on the table.")
	errKeyReused = define("IDEMPOTENCY_KEY_REUSED", exitFailed, permanent,
		"the database holds a receipt with this job's id or key for a different change",
		"Issue the job again with a new id and idempotency key.")
	errOutcomeUnknown = define("OUTCOME_UNKNOWN", exitUnknown, transient,
		"the change may or may not have been committed",
		"Run the same apply again: the receipt in the database settles it, and nothing is written twice.")

	errHandlerSetup = define("HANDLER_NOT_CONFIGURED", exitFailed, permanent,
		"the handler is not set up",
		"Set the executor's variables, and try them with `countersign handler test`.",
		"HANDLER_UNAVAILABLE")
	errHandlerUnreachable = define("HANDLER_UNAVAILABLE", exitFailed, transient,
		"the handler could not be reached, or turned the request away",
		"The approval stands. Check the handler with `countersign handler test`, and apply again.")
	errHandlerFailed = define("HANDLER_FAILED", exitFailed, permanent,
		"the handler refused the change",
		"See its answer with `countersign replay show ID`.")
	errHandlerUnknown = errOutcomeUnknown.advising(
		"Send the same request again with `countersign apply ID --retry`, " +
			"or find out what happened and record it with `countersign proposals resolve ID`.")

	errStore = define("STORE_UNAVAILABLE", exitFailed, transient,
		"the ledger could not be read or written",
		"Check the store's path, permissions and free space.")
	errNotErased = define("STORE_NOT_ERASED", exitFailed, transient,
		"the evidence was removed, but its values may still be in the store's files",
		"Stop what else uses the store, and prune again.")
	errStoreFormat = define("STORE_FORMAT_UNSUPPORTED", exitFailed, permanent,
		"the store is not in a format that this version reads",
		"Use a newer countersign, or name another file with --store.")
	errNoStore = define("STORE_NOT_FOUND", exitFailed, permanent,
		"there is no store",
		"Name the store that the MCP server uses with --store, or its config with --config.")
	errTampered = define("LEDGER_TAMPERED", exitFailed, permanent,
		"the ledger's record does not match its hashes",
		"Do not trust this proposal. Find out who edited the store, and restore it from a backup.")
	errRecordNotFound = define("RECORD_NOT_FOUND", exitFailed, permanent,
		"there is no such record",
		"Check the id.")
	errProposalNotFound = define("PROPOSAL_NOT_FOUND", exitFailed, permanent,
		"there is no such proposal",
		"List them with `countersign proposals list`.")
	errIDAmbiguous = define("PROPOSAL_ID_AMBIGUOUS", exitFailed, permanent,
		"more than one proposal starts that way",
		"Give more of the id.")
	errState = define("PROPOSAL_STATE_INVALID", exitFailed, permanent,
		"the proposal's state does not allow that",
		seeProposal)
	errNotApproved = define("PROPOSAL_NOT_APPROVED", exitFailed, permanent,
		"the proposal has not been approved",
		"Review it with `countersign proposals approve ID`.")
	errHashChanged = define("PROPOSAL_HASH_MISMATCH", exitFailed, permanent,
		"the proposal is not the one that was reviewed",
		seeProposal)
	errSelfApproval = define("SELF_APPROVAL", exitFailed, permanent,
		"a proposer cannot approve their own proposal",
		"Have someone else approve it.")
	errShadow = define("SHADOW_PROPOSAL", exitFailed, permanent,
		"a shadow proposal can never be approved or applied",
		`Set "mode" to "review" and have the change proposed again.`,
		"PERMISSION_DENIED")
	errDocumentInvalid = define("DOCUMENT_INVALID", exitFailed, permanent,
		"the document is not valid",
		"Compare it with its schema in schemas/.")
	errExpired = define("PROPOSAL_EXPIRED", exitFailed, permanent,
		"the proposal has expired",
		"Have the change proposed again.")
	errNeedsSignature = define("SIGNATURE_REQUIRED", exitFailed, permanent,
		"only a listed reviewer's signature can approve this",
		"Name your key with --key; `countersign reviewers keygen` makes one.")
	errKey = define("REVIEWER_KEY_INVALID", exitFailed, permanent,
		"the reviewer's key cannot be used",
		"Check --key and its passphrase.")
	errNotReviewer = define("REVIEWER_UNKNOWN", exitFailed, permanent,
		"the config does not list that reviewer",
		"Have the name and public key added to reviewers.")
	errBadSignature = define("SIGNATURE_INVALID", exitFailed, permanent,
		"a signature does not verify",
		"Find out who edited the store.")
	errWrongRole = define("REVIEWER_ROLE_MISSING", exitFailed, permanent,
		"the reviewer lacks the required role",
		"Have someone with that role approve it.")
	errOtherTenant = define("REVIEWER_TENANT_MISSING", exitFailed, permanent,
		"the proposal is outside the reviewer's tenants",
		"Have a reviewer of its tenant approve it.")
	errQuorum = define("QUORUM_NOT_MET", exitFailed, permanent,
		"the proposal needs approvals from more people",
		"Have another reviewer approve it.")
	errJobInvalid = define("JOB_INVALID", exitFailed, permanent,
		"the job is not valid",
		"Export it again with `countersign proposals writeback-job ID`.")
	errJobEdited = define("JOB_MISMATCH", exitFailed, permanent,
		"the job differs from the one that the ledger issued",
		"Export it again, or run `countersign apply ID`.")
	errJobUnknown = define("JOB_NOT_IN_LEDGER", exitFailed, permanent,
		"this ledger holds no approval for the job",
		"Name the right store with --store, or add --trust-job if you vouch for the file yourself.")
	errLeaseLost = define("LEASE_LOST", exitFailed, transient,
		"another worker has taken over this proposal",
		"Nothing was written by this one. If it recurs, raise --lease-seconds.")
	errUnsigned = define("APPROVAL_UNSIGNED", exitFailed, permanent,
		"a worker takes only signed or policy approvals",
		"List reviewers in the config, or add --allow-unsigned.")
	errControlPlane = define("CONTROL_PLANE_UNAVAILABLE", exitFailed, transient,
		"the control plane did not answer as it should",
		"Check SYNAPSOR_CONTROL_PLANE_URL, and run `countersign doctor`.")
	errRunnerToken = define("RUNNER_TOKEN_REFUSED", exitFailed, permanent,
		"the runner's token is not one for that source",
		"Check SYNAPSOR_RUNNER_TOKEN and SYNAPSOR_SOURCE_ID; `countersign control-plane token` makes a token.")
	errLeaseExpired = define("JOB_LEASE_EXPIRED", exitFailed, permanent,
		"the job's lease has run out",
		"Export it again, or run `countersign apply ID`.")
)

// fault is an error that is fit to show. No part of it holds a secret or a row's value.
type fault struct {
	code      string
	exit      int
	retryable bool   // the same request may succeed later
	message   string // safe for the model too
	next      string // what the operator should do
	detail    string // names of tables, variables and files: for the operator only
	plan      string // the code of its recovery plan, where that is not its own
	keyHolder string // the table whose foreign key refused a statement, where the server says
	// domainCheck names the check of a PostgreSQL domain that refused a value.
	domainCheck string
	about       faultSubject

	retryAfter int // seconds, where it is known when a retry may succeed
}

// faultSubject names what a fault is about, so that a plan's steps can.
type faultSubject struct {
	Table          string `json:"table,omitempty"`
	Columns        string `json:"columns,omitempty"`
	Permission     string `json:"requiredPermission,omitempty"`
	ConnectionCode string `json:"connectionCode,omitempty"`
	Snippet        string `json:"snippet,omitempty"`
	Param          string `json:"paramName,omitempty"`

	proposal string
	//lint:ignore U1000 only the extras read it
	hint string
	//lint:ignore U1000 only the extras read it
	writing bool // it came from a writer
	//lint:ignore U1000 only the extras read it
	repeatable bool // running the snippet as it is would show whether it is gone
}

var faultsByCode = map[string]*fault{}

// define takes the code of the recovery plan last, where that is not the fault's own.
func define(code string, exit int, retryable bool, message, next string, plan ...string) *fault {
	f := &fault{code: code, exit: exit, retryable: retryable, message: message, next: next, plan: cmp.Or(plan...)}
	faultsByCode[code] = f
	return f
}

func (f *fault) Error() string {
	if f.detail == "" {
		return f.message
	}
	return f.message + ": " + f.detail
}

// Is makes errors.Is compare codes.
func (f *fault) Is(target error) bool {
	other, ok := target.(*fault)
	return ok && other.code == f.code
}

// saying returns the fault with a more exact message. It and the next two are not inlined, since
// their thousand calls would each copy the struct, and add a few hundred KB to the binary.
//
//go:noinline
func (f *fault) saying(format string, args ...any) *fault {
	exact := *f
	exact.message = fmt.Sprintf(format, args...)
	return &exact
}

// because returns the fault with a cause that the model is not told.
//
//go:noinline
func (f *fault) because(format string, args ...any) *fault {
	exact := *f
	exact.detail = fmt.Sprintf(format, args...)
	return &exact
}

// advising returns the fault with another next step.
//
//go:noinline
func (f *fault) advising(format string, args ...any) *fault {
	exact := *f
	exact.next = fmt.Sprintf(format, args...)
	return &exact
}

// retryingAfter returns the fault with a message that also says when to try again.
func (f *fault) retryingAfter(wait time.Duration) *fault {
	seconds := int((wait + time.Second - 1) / time.Second)
	exact := f.saying("%s; try again in %s", f.message, plural(seconds, "second"))
	exact.retryAfter = seconds
	return exact
}

func (f *fault) recoveredBy(plan string) *fault {
	exact := *f
	exact.plan = plan
	return &exact
}

func (f *fault) concerning(about faultSubject) *fault {
	exact := *f
	exact.about = about
	return &exact
}

func asFault(err error) *fault {
	if f, ok := errors.AsType[*fault](err); ok {
		return f
	}
	return errInternal.because("%v", err)
}

func fileFault(err error) error {
	if err == nil {
		return nil
	}
	return errFile.because("%v", err)
}

// MarshalJSON gives the operator's view; the model's is toolRefusal.
func (f *fault) MarshalJSON() ([]byte, error) {
	return marshal(struct {
		Code      string `json:"code"`
		Message   string `json:"message"`
		Retryable bool   `json:"retryable"`
		Next      string `json:"next"`
	}{f.code, f.Error(), f.retryable, f.next}), nil
}

func isAny(err error, kinds ...*fault) bool {
	for _, kind := range kinds {
		if errors.Is(err, kind) {
			return true
		}
	}
	return false
}
