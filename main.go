// Countersign lets an AI agent work on a real database without SQL or the right
// to commit. docs/architecture.md gives a reading order.
//
// The main family is the command table, flags and printing. It holds no business logic.
package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
)

// risk says what a command can change.
type risk string

const (
	readsOnly      risk = "changes nothing"
	writesLocally  risk = "writes local files or the ledger, never a source database"
	startsServers  risk = "starts or calls the servers that you name, and changes nothing itself"
	writesToSource risk = "can write to a source database"
)

// command is a row of the command table, which drives parsing, help, completion and the recovery gate.
// Each main_*.go file opens with the rows of its own commands.
type command struct {
	name     string
	operands string // [ ] marks an optional one
	summary  string
	example  string
	risk     risk
	flags    []flag
	// neverLoadsWholeEnvFile is a safety rule. Other commands get every variable of --env-file before they run.
	// The file may be shared with apply, so a command that a model talks to must pick from it, or the write URL
	// would be in its process.
	neverLoadsWholeEnvFile bool
	run                    func(*invocation) error
}

// coreCommands are in every build.
func coreCommands() []command {
	return slices.Concat(
		toolCommands(), proposalCommands(), reviewCommands(), applyCommands(), fleetCommands(),
		shadowCommands(), checkpointCommands(), recordCommands(), storeCommands(), aboutCommands(),
	)
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(runCommandLine(ctx, os.Args[1:]))
}

func aboutCommands() []command {
	return []command{
		{
			name:    "version",
			summary: "Print the version, the commit and the modules",
			example: "version",
			risk:    readsOnly,
			flags:   []flag{jsonFlag},
			run:     runVersion,
		},
		{
			name:     "completion",
			operands: "[SHELL]",
			summary:  "Print the completion script for bash, zsh or fish",
			example:  "completion bash",
			risk:     readsOnly,
			flags:    []flag{{"line", "TEXT", "used by that script: print what could finish this line"}},
			run:      runCompletion,
		},
	}
}

// archivedCommit is filled in by `git archive`, for a build that has no repository to ask.
const archivedCommit = "$Format:%H$"

type buildReport struct {
	Version  string        `json:"version"`
	Build    string        `json:"build"`
	Commit   string        `json:"commit"`
	Go       string        `json:"go"`
	Platform string        `json:"platform"`
	Tags     string        `json:"tags"`
	Modules  []builtModule `json:"modules"`
}

type builtModule struct {
	Path    string `json:"path"`
	Version string `json:"version"`
}

func describeBuild() buildReport {
	built, known := debug.ReadBuildInfo()
	if !known {
		built = new(debug.BuildInfo)
	}
	settings := map[string]string{}
	for _, setting := range built.Settings {
		settings[setting.Key] = setting.Value
	}
	about := buildReport{
		Version:  productVersion,
		Build:    buildName,
		Commit:   cmp.Or(settings["vcs.revision"], "unknown"),
		Go:       runtime.Version(),
		Platform: runtime.GOOS + "/" + runtime.GOARCH,
		Tags:     settings["-tags"],
	}
	if archivedCommit[0] != '$' {
		about.Commit = archivedCommit
	} else if settings["vcs.modified"] == "true" {
		about.Commit += "-modified"
	}
	for _, dependency := range built.Deps {
		about.Modules = append(about.Modules, builtModule{dependency.Path, dependency.Version})
	}
	return about
}

func runVersion(inv *invocation) error {
	about := describeBuild()
	if inv.has("json") {
		inv.printJSON(about)
		return nil
	}
	rows := [][]string{
		{"build", about.Build},
		{"commit", about.Commit},
		{"go", about.Go + " " + about.Platform + " " + about.Tags},
	}
	for _, module := range about.Modules {
		rows = append(rows, []string{module.Path, module.Version})
	}
	inv.say("%s %s", productName, productVersion)
	inv.table(rows)
	return nil
}

// Each script hands the line so far back to this program, so it never goes out of date.
// Where that offers nothing, the shell offers files.
var completionScripts = map[string]string{
	"bash": `_countersign() { COMPREPLY=($("$1" completion --line "${COMP_LINE:0:COMP_POINT}")); }
complete -o default -F _countersign countersign`,
	"zsh": `_countersign() { compadd -- $("$words[1]" completion --line "$words[1,CURRENT]") || _files; }
compdef _countersign countersign`,
	"fish": `complete -c countersign -a '(countersign completion --line (commandline -cp))'`,
}

func runCompletion(inv *invocation) error {
	if inv.has("line") {
		for _, word := range completions(commandTable(), inv.value("line")) {
			inv.say("%s", word)
		}
		return nil
	}
	script := completionScripts[inv.operand()]
	if script == "" {
		return errUsage.saying("completion needs one of: %s", joinNames(sortedKeys(completionScripts)))
	}
	fmt.Fprintln(inv.out, script)
	return nil
}

// completions gives the commands' words, or the command's flags, that could finish a line.
func completions(table []command, line string) (offers []string) {
	// The dot stands for the cursor, so that the last word is there even if none of it has been typed.
	words := strings.Fields(line + ".")
	begun := strings.TrimSuffix(words[len(words)-1], ".")
	args := words[:len(words)-1]
	if len(args) > 0 {
		args = args[1:] // the first is the program
	}
	typed := new(invocation)
	typed.findCommand(table, args) // an unfinished line may well be faulty
	if typed.command != nil && strings.HasPrefix(begun, "-") {
		for _, f := range slices.Concat(typed.command.flags, everyCommandsFlags) {
			offers = append(offers, "--"+f.name)
		}
	}
	for _, c := range table {
		if name := strings.Fields(c.name); len(name) > len(args) && startsWith(name, args) {
			offers = append(offers, name[len(args)])
		}
	}
	return slices.DeleteFunc(uniqueNames(offers), func(offer string) bool { return !strings.HasPrefix(offer, begun) })
}

// runCommandLine returns the exit status.
func runCommandLine(ctx context.Context, args []string) int {
	inv := &invocation{console: newConsole(), ctx: ctx}
	if len(args) > 0 && args[0] == "help" {
		args = append(slices.Clone(args[1:]), "--help")
	}
	err := inv.dispatch(args)
	for _, cleanup := range slices.Backward(inv.cleanups) {
		cleanup()
	}
	explained := err != nil && inv.has("recovery") && inv.printRecovery(asFault(err))
	if unwritten := inv.out.Flush(); err == nil && unwritten != nil {
		err = errFile.because("%v", unwritten)
	}
	if err == nil {
		return 0
	}
	if !explained {
		inv.printFailure(err, args)
	}
	return asFault(err).exit
}

// dispatch runs the command that the arguments name, or prints help.
func (inv *invocation) dispatch(args []string) error {
	table := commandTable()
	badFlag := inv.findCommand(table, args)
	misplacedURL := inv.refuseURLs()
	if err := inv.checkBuild(args); err != nil {
		return err
	}
	if inv.has("recovery") { // held back, so that after a failure the envelope is all that is printed
		inv.out = bufio.NewWriterSize(os.Stdout, 16<<20)
	}
	switch {
	case !hasSQLite:
		return errNoCgo
	case inv.command == nil:
		return inv.noCommand(table, args)
	case inv.has("help"):
		inv.printCommandHelp()
		return nil
	case badFlag != nil:
		return badFlag
	case misplacedURL != nil:
		return misplacedURL
	}
	if inv.value("format") == "json" && !inv.has("json") {
		inv.set("json", "")
	}
	if err := inv.checkOperands(); err != nil {
		return err
	}
	if inv.has("env-file") && !inv.command.neverLoadsWholeEnvFile {
		if err := loadEnvFile(inv.value("env-file"), nil); err != nil {
			return err
		}
	}
	return inv.command.run(inv)
}

func (inv *invocation) printFailure(err error, args []string) {
	failure := asFault(err)
	if failure.Is(errUsage) && inv.command != nil && failure.next == errUsage.next {
		failure = failure.advising("See `%s %s --help`.", productName, inv.command.name)
	}
	_, isReported := errors.AsType[reported](err)
	wantsJSON := inv.has("json") || inv.has("for-agent") || slices.Contains(args, "--json")
	if wantsJSON && !isReported && !inv.has("recovery") {
		inv.printJSON(struct {
			OK    bool   `json:"ok"`
			Error *fault `json:"error"`
		}{false, failure})
	}
	inv.note("%s: %s [%s]\n%s", inv.paint(red, "error"), failure, failure.code, failure.next)
}

// flagsWithoutCommand may come before a word that is no command.
var flagsWithoutCommand = []flag{{name: "version"}, jsonFlag, configFlag, storeFlag}

// reported wraps a failure whose JSON the command has printed itself.
type reported struct{ *fault }

func (r reported) Unwrap() error { return r.fault }

// noCommand lists the commands, or those of one group.
func (inv *invocation) noCommand(table []command, args []string) error {
	words, values, err := parseArguments(flagsWithoutCommand, args)
	if len(words) == 0 && err != nil {
		return err
	}
	if values["version"] != nil {
		inv.values = values
		return runVersion(inv)
	}
	if len(words) == 0 {
		inv.printCommands(table)
		return nil
	}
	var group []command
	var subcommands []string
	for _, c := range table {
		if subcommand, inGroup := strings.CutPrefix(c.name, words[0]+" "); inGroup {
			group = append(group, c)
			subcommands = append(subcommands, subcommand)
		}
	}
	switch {
	case group == nil:
		return unknownCommand(table, words[0])
	case len(words) > 1:
		return unknownCommand(table, words[0]+" "+words[1])
	case values["help"] == nil:
		return errUsage.saying("%s needs one of: %s", words[0], joinNames(subcommands)).
			advising("See `%s %s --help`.", productName, words[0])
	}
	inv.printCommands(group)
	return nil
}

func unknownCommand(table []command, given string) error {
	var names []string
	for _, c := range table {
		names = append(names, c.name)
	}
	return errUsage.saying("there is no command %s%s", quoteName(given), suggestion(given, names)).
		advising("List the commands with `%s help`.", productName)
}

func (c *command) usage() string { return strings.TrimSpace(c.name + " " + c.operands) }

func (c *console) printCommands(table []command) {
	c.say("Agents read and propose, a person approves, and exactly that is written, once.\n")
	c.say("Usage: %s COMMAND [FLAGS]\n", productName)
	var rows [][]string
	for _, listed := range table {
		rows = append(rows, []string{"", listed.usage(), listed.summary})
	}
	c.table(rows)
	c.say("\n%s Every command has --help%s. An ID may be `latest` or a unique prefix.", firstAdvice, recoveryAdvice)
	c.say("Exit status: 0 done, 1 failed, 2 usage, 3 conflict, 4 outcome unknown.")
}

func (inv *invocation) printCommandHelp() {
	c := inv.command
	inv.say("%s. It %s.\n\nUsage: %s %s [FLAGS]\n", c.summary, c.risk, productName, c.usage())
	var rows [][]string
	for _, f := range c.flags {
		rows = append(rows, []string{"", "--" + f.name + " " + f.placeholder, f.help})
	}
	inv.table(rows)
	inv.say("\nExample: %s %s", productName, c.example)
}
