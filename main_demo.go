package main

import (
	"fmt"
	"os"
)

func runDemo(inv *invocation) error {
	dir, err := makeDemoDir(inv.value("dir", ".synapsor/demo"), inv.has("force"))
	if err != nil {
		return err
	}
	d := &demo{ctx: inv.ctx, dir: dir}
	defer d.close()
	if err := d.start(); err != nil {
		return err
	}
	for i, step := range d.steps() {
		observed, err := step.run()
		if !inv.has("quick") {
			inv.say("%s", inv.paint(bold, fmt.Sprintf("%2d. %s.", i+1, step.title)))
		}
		if inv.say("    %s", observed); err != nil {
			return err
		}
	}
	program := shellWord(os.Args[0])
	if isTemporaryBuild(os.Args[0]) {
		program = "go run ."
	}
	inv.say("\nThe workspace is in %s. Try these next:\n", dir)
	inv.say("  export %s=%s SYNAPSOR_MCP_CONFIG=%s", demoURLEnv, demoURL, shellWord(d.configPath()))
	for _, next := range []string{
		"proposals list", "proposals approve latest", "apply latest", "replay show latest",
		"propose " + demoPropose + ` --json '{"invoice_id": "INV-3004", "reason": "goodwill"}'`,
	} {
		inv.say("  %s %s", program, next)
	}
	return nil
}
