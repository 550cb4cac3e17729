package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

const taskActor = "the task "

// withdrawSuperseded leaves a reviewer only a task's last word on each row, so that work which was sent back cannot win.
func (q queue) withdrawSuperseded(t *task) error {
	ids, err := q.superseded(t.ID)
	for i := 0; i < len(ids) && err == nil; i++ {
		_, err = q.ledger.decide(ids[i], func(d *decision) error {
			if d.State != statePending {
				return nil
			}
			return d.add(eventCanceled, taskActor+t.ID, eventPayload{Reason: "it has proposed another change to that row"})
		})
	}
	return err
}

// withdrawPolicyApproved keeps a cancelled task's work from being written with no person's consent.
func (q queue) withdrawPolicyApproved(t *task) error {
	approved, err := q.policyApproved(t.ID)
	if len(approved) == 0 || err != nil {
		return err
	}
	for _, p := range approved {
		if err := q.cancelProposal(p, taskActor+t.ID, "its task was cancelled before it was applied"); err != nil {
			return err
		}
		t.note("info", "%s is withdrawn, since only the policy had approved it", p.ID)
	}
	return q.save(t)
}

// refuseIfPolicyApproved is for a model, which can withdraw nothing, and so could not stop the write.
func (q queue) refuseIfPolicyApproved(t *task) error {
	approved, err := q.policyApproved(t.ID)
	if len(approved) == 0 {
		return err
	}
	return errTaskState.saying("the policy has approved %s, so only an operator can cancel %s", approved[0].ID, t.ID)
}

// conclude decides what becomes of a task whose agents have finished, by what has become of its proposals.
func (q queue) conclude(t *task) error {
	proposals, err := q.proposalsOf(t.ID)
	if err != nil {
		return err
	}
	proposals = slices.DeleteFunc(proposals, func(p *proposal) bool { return p.Change.Mode == changeInShadow })
	isApplied := map[[2]string]bool{}
	open := 0
	for _, p := range proposals {
		if p.flaw != nil {
			t.become(taskBlocked, "error", p.flaw.Error())
			return nil
		} else if p.State == stateApplied {
			isApplied[[2]string{p.Change.Action, p.Change.Scope.ObjectID}] = true
		} else if p.State == statePending || slices.Contains(appliable, p.State) {
			open++
		}
	}
	if open > 0 {
		if t.State != taskInReview {
			t.become(taskInReview, "state", "it waits for "+plural(open, "proposal"))
		}
		return nil
	}
	var again, refused []string
	for _, p := range proposals {
		last := p.Events[len(p.Events)-1]
		if isApplied[[2]string{p.Change.Action, p.Change.Scope.ObjectID}] || slices.Contains(t.Answered, p.ID) || last.Actor == taskActor+t.ID {
			continue
		}
		ending := fmt.Sprintf("%s, from %s, ended as %s", p.ID, p.Change.Action, choose(last.Kind == eventChangesAsked, "a request for changes", string(p.State)))
		if reason := cmp.Or(last.Payload.Reason, last.errorCode()); reason != "" && p.State != stateExpired {
			ending += ": " + reason
		}
		if t.Answered = append(t.Answered, p.ID); last.Kind == eventRejected || last.Kind == eventCanceled && !strings.HasPrefix(last.Actor, taskActor) {
			refused = append(refused, ending)
		} else {
			again = append(again, ending)
		}
	}
	switch {
	case again != nil:
		t.Feedback = "These proposals were not applied. Read each row again before you propose anew.\n" + strings.Join(again, "\n")
		if refused != nil {
			t.Feedback += "\nThese were turned down, so do not propose them again.\n" + strings.Join(refused, "\n")
		}
		q.fail(t, again[0], false)
	case refused != nil && len(isApplied) == 0:
		t.LastError = refused[0]
		t.become(taskCancelled, "state", refused[0])
	default:
		t.LastError = ""
		t.become(taskDone, "state", choose(len(proposals) == 0, "its agents have finished", "its proposals are settled"))
	}
	return nil
}

// concludeSettled looks at the tasks that are in review, a page at a time.
func (q queue) concludeSettled() error {
	for {
		rows, err := q.settled()
		moved := false
		for _, row := range rows {
			_, failed := q.edit(row.id, func(q queue, t *task) error {
				if t.row.awaits == "" {
					return nil
				}
				err := q.conclude(t)
				moved = moved || t.State != taskInReview
				return err
			})
			err = cmp.Or(err, failed)
		}
		if !moved || err != nil {
			return err
		}
	}
}
