package main

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
)

func runClientConfig(inv *invocation) error {
	var names []string
	for _, client := range mcpClients {
		names = append(names, client.name)
	}
	wanted, name := inv.value("client", append(inv.operands, "claude-desktop")...), inv.value("name", serverEntryName)
	switch {
	case !slices.Contains(names, wanted):
		return errUsage.saying("the client must be one of %s%s", joinNames(names), suggestion(wanted, names))
	case inv.has("write") != inv.has("destination"):
		return errUsage.saying("--write and --destination go together")
	case !isIdentifier(strings.ReplaceAll(name, "-", "_")):
		return errUsage.saying("--name takes letters, digits, _ and -")
	}
	cfg, err := loadConfig(inv.configPath())
	if err != nil {
		return err
	}
	if _, err := readFile(inv.value("env-file", inv.configPath())); err != nil {
		return fileFault(err)
	}
	client, destination := mcpClients[slices.Index(names, wanted)], inv.value("destination")
	entry := client.entry(inv.configPath(), inv.storePath(cfg), inv.value("env-file"))
	if !slices.Contains(entry.Args, "--env-file") {
		inv.note("A desktop client passes on none of your shell's variables. Put %s in a .env beside the config, or name a file with --env-file, and run this again.", joinNames(cfg.serverVariables()))
	}
	if !filepath.IsAbs(entry.Command) {
		inv.note("This binary is a temporary one. Run `go install .`, and then this command again, to get a path that lasts.")
	}
	var existing []byte
	if destination != "" {
		if existing, err = readFile(destination); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fileFault(err)
		}
	}
	if ours, _ := readFile(inv.configPath()); bytes.Equal(existing, ours) {
		return errUsage.saying("--destination is the client's file, not our own config")
	}
	merged, err := client.merge(existing, name, entry)
	switch {
	case err != nil:
		return err
	case destination == "":
		if inv.out.Write(merged); client.usualPlace != "" {
			inv.note("This belongs in %s. To merge it in, add --write --destination FILE.", client.usualPlace)
		}
		return nil
	case existing != nil:
		if err := inv.confirm("Change " + destination + ", keeping a backup?"); err != nil {
			return err
		}
	}
	written, err := saveFiles([]plannedFile{{destination, merged, true}})
	if err == nil && inv.has("json") {
		inv.printJSON(map[string]any{"ok": true, "written": written})
	} else if err == nil {
		inv.say("%s", cmp.Or(strings.TrimSuffix("wrote "+joinNames(written), "wrote "), destination+" is up to date"))
	}
	return err
}
