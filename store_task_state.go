package main

// This file is the core's only look at the task queue. The policy needs it even in a build that runs no tasks, since
// another build may run them on the same ledger.

const (
	taskTodo       = "Todo"
	taskInProgress = "In Progress"
	taskInReview   = "In Review"
	taskBlocked    = "Blocked"
	taskDone       = "Done"
	taskCancelled  = "Cancelled"
)

const sqlTaskState = `SELECT state FROM tasks WHERE id = ?`

// taskState is that of the task which made the proposal, or "" if none did. It holds until the decision ends.
func (d *decision) taskState() (string, error) {
	if d.Change.Evidence.Task == "" {
		return "", nil
	}
	query := sqlTaskState
	if d.store.shared() {
		query += " FOR SHARE"
	}
	states, err := selectValues[string](d.tx, query, d.Change.Evidence.Task)
	if len(states) == 0 {
		return "", err
	}
	return states[0], err
}

// taskColumns are here because every build copies the queue with the rest of a ledger.
const taskColumns = `id, identifier, state, tenant_id, category, place, due, awaits, document`
