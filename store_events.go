package main

import (
	"cmp"
	"slices"
)

type proposalState string

const (
	statePending  proposalState = "pending_review"
	stateApproved proposalState = "approved"
	stateRejected proposalState = "rejected"
	stateCanceled proposalState = "canceled"
	stateExpired  proposalState = "expired"         // see expire
	stateIssued   proposalState = "pending_worker"  // exported as a job
	stateUnknown  proposalState = "outcome_unknown" // a write may have taken effect
	stateApplied  proposalState = "applied"
	stateConflict proposalState = "conflict"
	stateFailed   proposalState = "failed"
)

var proposalStates = []proposalState{
	statePending, stateApproved, stateRejected, stateCanceled, stateExpired,
	stateIssued, stateUnknown, stateApplied, stateConflict, stateFailed,
}

const (
	eventCreated        = "proposal_created"
	eventApproved       = "proposal_approved"
	eventRejected       = "proposal_rejected"
	eventChangesAsked   = "changes_requested" // a rejection that invites a new proposal
	eventCanceled       = "proposal_canceled"
	eventCosigned       = "approval_recorded" // an approval that changes no state, such as the first of two
	eventHumanAction    = "human_action_recorded"
	eventJobIssued      = "writeback_job_recorded"
	eventLateWrite      = "late_write_reported" // only older stores hold it, and it changed no state
	eventAppliedLate    = "late_write_applied"  // it was written, although the ledger had been told otherwise
	eventStarted        = "writeback_started"
	eventPrepared       = "writeback_prepared" // by a runner, with the results of its attempt
	eventNotApplied     = "writeback_" + statusNotApplied
	eventUnknown        = "writeback_" + statusUnknown
	eventApplied        = "writeback_" + statusApplied
	eventAlreadyApplied = "writeback_" + statusAlreadyApplied
	eventConflict       = "writeback_" + statusConflict
	eventFailed         = "writeback_" + statusFailed
)

// appliable are the states in which apply may go to the source.
var appliable = []proposalState{stateApproved, stateIssued, stateUnknown}

// unwritten are the states after approval which say that nothing has been written.
var unwritten = []proposalState{stateApproved, stateExpired, stateRejected, stateCanceled, stateConflict, stateFailed}

// transitions is the whole state machine. A proposal's state is the result of its events, and of nothing else.
var transitions = map[string]struct {
	from []proposalState
	to   proposalState // "" leaves it as it is
}{
	eventCreated:      {[]proposalState{""}, statePending},
	eventApproved:     {[]proposalState{statePending}, stateApproved},
	eventRejected:     {[]proposalState{statePending, stateApproved}, stateRejected},
	eventChangesAsked: {[]proposalState{statePending, stateApproved}, stateRejected},
	eventCanceled:     {[]proposalState{statePending, stateApproved}, stateCanceled},
	eventCosigned:     {append([]proposalState{statePending}, appliable...), ""},
	eventHumanAction:  {[]proposalState{statePending, stateRejected, stateCanceled}, ""},
	eventJobIssued:    {[]proposalState{stateApproved, stateIssued}, stateIssued},
	eventPrepared:     {[]proposalState{stateIssued}, ""},
	eventLateWrite:    {unwritten, ""},
	eventAppliedLate:  {unwritten, stateApplied},
	// The intent is recorded before COMMIT, so a crash at any later point leaves the truth behind.
	eventStarted:    {appliable, stateUnknown},
	eventNotApplied: {[]proposalState{stateUnknown, stateIssued}, stateApproved},
	eventUnknown:    {[]proposalState{stateUnknown}, stateUnknown},
	// A rival may find the writer's receipt in the source before the writer records its own.
	eventApplied:        {[]proposalState{stateUnknown, stateIssued, stateApplied}, stateApplied},
	eventAlreadyApplied: {appliable, stateApplied},
	eventConflict:       {appliable, stateConflict},
	eventFailed:         {appliable, stateFailed},
}

// after is told whether a write has ever begun, since nothing else can end in a late one.
func (s proposalState) after(kind string, attempted bool) (proposalState, bool) {
	rule := transitions[kind]
	if kind == eventAppliedLate && !attempted {
		return s, false
	}
	return cmp.Or(rule.to, s), slices.Contains(rule.from, s)
}

// wasAttempted reports whether a write has ever begun, or a job been out. If not, nothing can have been written.
func (p *proposal) wasAttempted() bool {
	return slices.ContainsFunc(p.Events, event.beginsAttempt)
}

func (e event) beginsAttempt() bool { return e.Kind == eventStarted || e.Kind == eventJobIssued }

// wasDispatched reports whether its writer is a handler, which leaves no receipt in the source.
func (p *proposal) wasDispatched() bool {
	return slices.ContainsFunc(p.Events, func(e event) bool { return e.Payload.Dispatch != nil })
}

// wasResolved reports whether an operator has said that it was not written, which is a word and no proof.
func (p *proposal) wasResolved() bool {
	return slices.ContainsFunc(p.Events, func(e event) bool {
		saysUnwritten := e.Kind == eventNotApplied || e.Kind == eventConflict || e.Kind == eventFailed
		return saysUnwritten && e.Payload.Identity != ""
	})
}

// mayBeWrittenLate reports whether the ledger says "not written" of a change that was once on its way.
func (p *proposal) mayBeWrittenLate() bool {
	return slices.Contains(unwritten, p.State) && p.wasAttempted()
}

type event struct {
	ID         int64        `json:"event_id"`
	ProposalID string       `json:"proposal_id"`
	Kind       string       `json:"kind"`
	Actor      string       `json:"actor"`
	Payload    eventPayload `json:"payload"`
	CreatedAt  string       `json:"created_at"`
	Hash       string       `json:"hash"`

	payloadText, usageKey string
	proposalSeq           int64
}

type eventPayload struct {
	ProposalHash string            `json:"proposal_hash,omitempty"` // what a decision was about
	Identity     string            `json:"identity,omitempty"`      // how far the actor's name can be trusted
	Reason       string            `json:"reason,omitempty"`
	Project      string            `json:"project_id,omitempty"`
	Lease        *jobLease         `json:"lease,omitempty"`
	ErrorCode    string            `json:"safe_error_code,omitempty"`
	Receipt      *executionReceipt `json:"receipt,omitempty"`
	Results      *writeResults     `json:"results,omitempty"` // of an attempt that is about to commit
	Signature    string            `json:"signature,omitempty"`
	Passkey      *passkeyProof     `json:"passkey,omitempty"` // where a passkey made the signature
	Usage        *policyUsage      `json:"policy_usage,omitempty"`
	Dispatch     *dispatchClaim    `json:"dispatch,omitempty"`
	Details      jsonText          `json:"details,omitempty"` // from a handler
	Patch        cells             `json:"patch,omitzero"`    // what a person did, in shadow mode
	Rows         []humanRow        `json:"rows,omitzero"`     // the same, row by row
	Notes        string            `json:"notes,omitempty"`
}

// passkeyProof is what it takes to check a passkey's signature again.
type passkeyProof struct {
	passkeyAnswer
	batchPlace
}

// passkeyAnswer is a WebAuthn assertion without its signature, in base64url.
type passkeyAnswer struct {
	CredentialID      string `json:"credential_id"`
	ClientData        string `json:"client_data"`
	AuthenticatorData string `json:"authenticator_data"`
}

// batchPlace leads from one approval to the challenge that was signed for several.
type batchPlace struct {
	Salt string   `json:"salt"`
	Path []string `json:"path,omitempty"`
}

// humanRow is what a person did to one row, in shadow mode.
type humanRow struct {
	Kind  string    `json:"kind"`
	Table string    `json:"table"`
	Key   jsonValue `json:"key,omitzero"` // as in a receipt's keys; an insert has none
	Patch cells     `json:"patch,omitempty"`
	Add   cells     `json:"add,omitempty"`
}

// policyUsage is the running total of one capability, tenant and day. It lives in the approval that
// reached it, so it is under the hash chain.
type policyUsage struct {
	Key   string `json:"key"`
	Count int    `json:"count"`
	Sums  cells  `json:"sums"`
}

func (p *eventPayload) usageKey() string {
	if p.Usage == nil {
		return ""
	}
	return p.Usage.Key
}

// dispatchClaim says who is waiting for a handler, and until when at the latest.
type dispatchClaim struct {
	Host  string `json:"host"`
	PID   int    `json:"pid"`
	Until string `json:"until"`
}

// link chains the event to the one before it. The first is chained to the proposal's hash.
func (e *event) link(previous string) {
	e.payloadText = string(marshal(e.Payload))
	e.Hash = e.hashAfter(previous)
}

func (e *event) hashAfter(previous string) string {
	return hashFields(previous, e.Kind, e.Actor, e.payloadText, e.CreatedAt)
}

func (e *event) fields() []any {
	return []any{&e.proposalSeq, &e.ID, &e.Kind, &e.Actor, &e.payloadText, &e.CreatedAt, &e.Hash, &e.usageKey}
}

func (e *event) insert(tx querier, proposalID string) error {
	return execute(tx, sqlInsertEvent,
		proposalID, e.Kind, e.Actor, e.payloadText, e.CreatedAt, e.Hash, e.Payload.usageKey())
}

func (e *event) errorCode() string {
	if e.Payload.Receipt != nil {
		return e.Payload.Receipt.SafeErrorCode
	}
	return e.Payload.ErrorCode
}
