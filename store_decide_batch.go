package main

// Fail is for a decision whose batch ended in a panic, perhaps after it was marked as saved and before its commit.
// The ledger calls it through an interface, since what opens a ledger must not name a decision.
func (d *decision) Fail(err error) { d.saved, d.err = false, err }
