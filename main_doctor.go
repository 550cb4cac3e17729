package main

import (
	"cmp"
	"os"
	"strings"
)

func (inv *invocation) examine(configPath string) *doctor {
	d := &doctor{ctx: inv.ctx, allowShared: inv.has("allow-shared-credential"), allowWrite: inv.has("allow-write-credential")}
	d.allowShared = d.allowShared || d.allowWrite && inv.command.name != "doctor" // onboarding was told that the database is disposable
	d.ConfigPath = configPath
	d.examine(inv.storePath)
	return d
}

// printDoctor sums up the columns that pass, unless asked for all.
func (inv *invocation) printDoctor(d *doctor) {
	columns := 0
	for _, check := range d.Checks {
		if check.Level == levelPass && strings.Contains(check.Name, ":column:") && !inv.has("verbose") {
			columns++
			continue
		}
		mark := inv.mark(check.OK)
		if check.Level == levelWarn {
			mark = inv.paint(yellow, "warn")
		}
		if inv.say("%s  %s: %s", mark, check.Name, check.Message); check.Fix != "" {
			inv.say("      %s", check.Fix)
		}
	}
	if columns > 0 {
		inv.say("%s  %s", inv.mark(true), plural(columns, "column check"))
	}
	inv.say("")
	for _, source := range d.Sources {
		inv.say("%s is %s", source.Name, inv.paint(bold, source.State))
	}
}

func runDoctor(inv *invocation) error {
	d := &doctor{ctx: inv.ctx}
	if _, err := inv.choice("format", "text", formatJSON); err != nil {
		return err
	} else if os.Getenv(planeURLEnv) == "" {
		d = inv.examine(inv.configPath())
	} else if cfg, err := inv.optionalConfig(); err != nil {
		return err
	} else {
		examineRunner(d, new(worker), cfg)
	}
	if inv.has("json") {
		inv.printJSON(d.doctorReport)
	} else {
		inv.printDoctor(d)
	}
	if !d.OK {
		cause := cmp.Or(d.firstFault, errCheckFailed)
		return reported{errCheckFailed.saying("%s failed", plural(d.failures, "check")).advising("Follow the fix under each, and run doctor again.").
			recoveredBy(cause.recoveryCode()).concerning(faultSubject{Table: cause.about.Table, writing: true})}
	}
	return nil
}
