//go:build !minimal

package main

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// This file is `mcp config`.

var clientFlags = []flag{
	{"client", "CLIENT", "claude-desktop (default), claude-code, cursor, vscode, codex, generic or generic-stdio"},
	{"write", "", "merge it into a file, keeping a backup"},
	{"destination", "FILE", "that file"},
	{"name", "NAME", "the entry's name (default synapsor)"},
	{"env-file", "FILE", "where the server gets its variables (default: a .env beside the config)"},
	{"url", "URL", "a server over HTTP, in place of one that the client starts (default: session_auth.resource)"},
	{"token-env", "NAME", "the client's variable with its token; without it, the client signs in by itself"},
	{"absolute-paths", "", "paths are always absolute"},
	yesFlag, configFlag, storeFlag, jsonFlag,
}

func runClientConfig(inv *invocation) error {
	client, err := inv.chosenClient()
	if err != nil {
		return err
	}
	name := inv.value("name", serverEntryName)
	switch {
	case inv.has("write") != inv.has("destination"):
		return errUsage.saying("--write and --destination go together")
	case !isIdentifier(strings.ReplaceAll(name, "-", "_")):
		return errUsage.saying("--name takes letters, digits, _ and -")
	}
	entry, err := inv.clientEntry(client)
	if err != nil {
		return err
	}
	if entry.URL != "" && client.onlyStdio {
		return inv.printConnector(client, entry)
	}
	existing, err := inv.readDestination()
	if err != nil {
		return err
	}
	merged, err := client.merge(existing, name, entry)
	if err != nil {
		return err
	}
	if inv.has("destination") {
		return inv.saveDestination(merged, existing != nil)
	}
	inv.out.Write(merged)
	if client.usualPlace != "" {
		inv.note("This belongs in %s. To merge it in, add --write --destination FILE.", client.usualPlace)
	}
	return nil
}

func (inv *invocation) chosenClient() (clientFormat, error) {
	var names []string
	for _, client := range mcpClients {
		names = append(names, client.name)
	}
	wanted := inv.value("client", inv.operand(), "claude-desktop")
	at := slices.Index(names, wanted)
	if at < 0 {
		return clientFormat{},
			errUsage.saying("the client must be one of %s%s", joinNames(names), suggestion(wanted, names))
	}
	return mcpClients[at], nil
}

// clientEntry needs no config where it is given a URL, since the server's may be on another machine.
func (inv *invocation) clientEntry(client clientFormat) (serverEntry, error) {
	if inv.has("url") {
		return inv.remoteEntry(client, inv.value("url"))
	}
	cfg, err := loadConfig(inv.configPath())
	if err != nil {
		return serverEntry{}, err
	}
	switch {
	case !cfg.servesOnlyTokens() && !inv.has("token-env"):
		return inv.localEntry(client, cfg)
	case cfg.SessionAuth.Resource == "":
		return serverEntry{}, errUsage.saying("a client with a token needs the URL of a server over HTTP").
			advising("Add --url https://HOST/mcp, or set session_auth.resource in the config.")
	}
	return inv.remoteEntry(client, cfg.SessionAuth.Resource)
}

func (inv *invocation) localEntry(client clientFormat, cfg *config) (serverEntry, error) {
	if _, err := readFile(inv.value("env-file", inv.configPath())); err != nil {
		return serverEntry{}, fileFault(err)
	}
	entry := client.entry(inv.configPath(), inv.storePath(cfg), inv.value("env-file"))
	if !slices.Contains(entry.Args, "--env-file") {
		inv.note("A desktop client passes on none of your shell's variables. Put %s in a .env beside the config, "+
			"or name a file with --env-file, and run this again.", joinNames(variablesToSet(cfg)))
	}
	if !filepath.IsAbs(entry.Command) {
		inv.note("This binary is a temporary one. " +
			"Run `go install .`, and then this command again, to get a path that lasts.")
	}
	return entry, nil
}

// remoteEntry lets no token into the client's file: neither in the URL, nor in place of a variable's name.
func (inv *invocation) remoteEntry(client clientFormat, address string) (serverEntry, error) {
	at, isWebURL := parseWebURL(address)
	tokenName := inv.value("token-env")
	switch {
	case !isWebURL || at.RawQuery != "":
		return serverEntry{}, errUsage.saying("--url takes an https:// URL, or an http:// one on this machine, " +
			"with no password and no query")
	case inv.has("token-env") && (!isIdentifier(tokenName) || isValueOfAVariable(tokenName)):
		return serverEntry{}, errUsage.saying("--token-env takes the name of a variable, not its value")
	case inv.has("env-file") || inv.has("store"):
		return serverEntry{}, errUsage.saying("--env-file and --store are for a server that the client starts")
	}
	if at.Path == "" {
		at.Path = mcpPath
	}
	if client.underscores {
		inv.note("For this client, start the server with --tool-names underscore.")
	}
	return client.remoteEntry(at.String(), tokenName), nil
}

// isValueOfAVariable catches $TOKEN typed for TOKEN, where the token is of letters and digits and so looks like a name.
func isValueOfAVariable(text string) bool {
	_, isName := os.LookupEnv(text)
	return !isName && slices.ContainsFunc(os.Environ(), func(pair string) bool {
		return strings.HasSuffix(pair, "="+text)
	})
}

// printConnector is for a client that takes a server's URL in its settings, and not in its file.
func (inv *invocation) printConnector(client clientFormat, entry serverEntry) error {
	const place = "Add the URL under Settings, Connectors, Add custom connector. It signs in with your provider, " +
		"and must be able to reach the server from the internet."
	switch {
	case client.section == "":
		return errUsage.saying("%s is for a server that the client starts", client.name).advising("Choose generic.")
	case inv.has("destination") || entry.tokenName != "":
		return errUsage.saying("the file of %s takes neither a URL nor a token", client.name).advising(place)
	case inv.has("json"):
		inv.printJSON(entry)
	default:
		inv.say("%s", entry.URL)
	}
	inv.note(place)
	return nil
}

// readDestination gives nil where there is no file to merge into.
func (inv *invocation) readDestination() ([]byte, error) {
	if !inv.has("destination") {
		return nil, nil
	}
	existing, err := readFile(inv.value("destination"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fileFault(err)
	}
	if ours, unread := readFile(inv.configPath()); unread == nil && bytes.Equal(existing, ours) {
		return nil, errUsage.saying("--destination is the client's file, not our own config")
	}
	return existing, nil
}

func (inv *invocation) saveDestination(content []byte, exists bool) error {
	path := inv.value("destination")
	if exists {
		if err := inv.confirm("Change " + path + ", keeping a backup?"); err != nil {
			return err
		}
	}
	written, err := saveFiles([]plannedFile{{path, content, true}})
	switch {
	case err != nil:
		return err
	case inv.has("json"):
		inv.printJSON(map[string]any{"ok": true, "written": written})
	case len(written) == 0:
		inv.say("%s is up to date", path)
	default:
		inv.say("wrote %s", joinNames(written))
	}
	return nil
}
