//go:build !cgo

package main

// Without cgo the driver is a stub that has no error type, and every command refuses to run.
const hasSQLite = false

func classifySQLite(error) *fault { return nil }
