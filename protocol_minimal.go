//go:build minimal

package main

var errNeedsFullBuild = define("NEEDS_FULL_BUILD", exitFailed, permanent,
	"this is the minimal build, which has no set-up, diagnostics, tasks, drafts or benchmarks",
	"Use the full countersign binary; docs/install.md says what each build has.")
