package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// flag takes a value when it has a placeholder. One that ends in "..." may be repeated.
type flag struct{ name, placeholder, help string }

var everyCommandsFlags = []flag{{name: "help"}, {name: "recovery"}}

var flagAliases = map[string]string{"out": "output", "reset": "force", "database-url-env": "from-env", "h": "help", "y": "yes"}

// invocation is one run of a command.
type invocation struct {
	*console
	ctx      context.Context
	command  *command
	operands []string
	values   map[string][]string
	cleanups []func()
}

func (inv *invocation) has(name string) bool { return inv.values[name] != nil }

// value returns the flag's value, or else the first fallback that is not empty.
func (inv *invocation) value(name string, fallbacks ...string) string {
	return cmp.Or(slices.Concat(inv.values[name], fallbacks)...)
}

func (inv *invocation) number(name string, fallback, least, most int) (int, error) {
	number, err := strconv.Atoi(inv.value(name, strconv.Itoa(fallback)))
	if err != nil || number < least || number > most {
		return 0, errUsage.saying("--%s takes a whole number from %d to %d", name, least, most)
	}
	return number, nil
}

func (inv *invocation) choice(name string, choices ...string) (string, error) {
	if value := inv.value(name, choices[0]); !slices.Contains(choices, value) {
		return "", errUsage.saying("--%s takes one of %s%s", name, strings.TrimPrefix(joinNames(choices), ", "), suggestion(value, choices))
	}
	return inv.value(name, choices[0]), nil
}

// moment reads a date, a time, or an age such as 12h or 30d.
func (inv *invocation) moment(name string) (time.Time, error) {
	text := inv.value(name)
	if age, ok := parseAge(text); ok {
		return time.Now().Add(-age), nil
	} else if moment, ok := parseMoment(text); ok {
		return moment.Time, nil
	}
	return time.Time{}, errUsage.saying("--%s takes an age such as 12h or 30d, or a UTC date such as 2027-01-15", name)
}

// exactlyOne returns the one of these flags that was given.
func (inv *invocation) exactlyOne(names ...string) (string, error) {
	given := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !inv.has(name) })
	if len(given) != 1 {
		return "", errUsage.saying("give exactly one of --%s", strings.Join(names, ", --"))
	}
	return given[0], nil
}

// parseArguments goes on after an error, so that the command and --json are still found.
func parseArguments(flags []flag, args []string) (words []string, values map[string][]string, err error) {
	values = map[string][]string{}
	flags = slices.Concat(flags, everyCommandsFlags)
	fail := func(format string, args ...any) { err = cmp.Or(err, error(errUsage.saying(format, args...))) }
	for i := 0; i < len(args); i++ {
		if args[i] == "--" {
			return append(words, args[i+1:]...), values, err
		} else if !strings.HasPrefix(args[i], "-") || args[i] == "-" {
			words = append(words, args[i])
			continue
		}
		name, value, inline := strings.Cut(strings.TrimPrefix(args[i][1:], "-"), "=")
		name = cmp.Or(flagAliases[name], name)
		at := slices.IndexFunc(flags, func(f flag) bool { return f.name == name })
		if at < 0 {
			var known []string
			for _, f := range flags {
				known = append(known, "--"+f.name)
			}
			fail("there is no flag %s%s", quoteName("--"+name), suggestion(name, known))
			continue
		}
		takesValue := flags[at].placeholder != ""
		if takesValue && !inline && i+1 < len(args) && !strings.HasPrefix(args[i+1], "--") {
			i++
			value = args[i]
		}
		switch {
		case !takesValue && inline:
			fail("--%s takes no value", name)
		case takesValue && strings.TrimSpace(value) == "":
			fail("--%s needs a value: %s", name, flags[at].placeholder)
		case takesValue && values[name] != nil && !strings.HasSuffix(flags[at].placeholder, "..."):
			fail("--%s is given twice", name)
		case strings.ToValidUTF8(value, "") != value:
			fail("--%s is not UTF-8", name)
		}
		values[name] = append(values[name], value)
	}
	return words, values, err
}

// findCommand tries each command's own flags, since only they tell a flag's value from a word.
func (inv *invocation) findCommand(table []command, args []string) (err error) {
	longest := 0
	for i := range table {
		name := strings.Fields(table[i].name)
		if len(name) <= longest || !slices.Contains(args, name[0]) {
			continue
		}
		words, values, flaw := parseArguments(table[i].flags, args)
		if len(words) == 2 && words[0] == "replay" && !slices.Contains([]string{"show", "export"}, words[1]) {
			words = []string{"replay", "show", words[1]} // `replay ID` is short for it
		}
		if len(words) >= len(name) && slices.Equal(words[:len(name)], name) {
			longest, inv.command, inv.operands, inv.values, err = len(name), &table[i], words[len(name):], values, flaw
		}
	}
	return err
}

func (inv *invocation) checkOperands() error {
	operands := strings.Fields(inv.command.operands)
	takesAnyNumber := strings.HasSuffix(inv.command.operands, "...]")
	if len(inv.operands) > len(operands) && takesAnyNumber {
		return nil
	}
	if len(inv.operands) > len(operands) { // not quoted: it may be a URL in the wrong place
		return errUsage.saying("%s takes %s, and got %d", inv.command.name, plural(len(operands), "argument"), len(inv.operands))
	}
	if missing := operands[len(inv.operands):]; len(missing) > 0 && missing[0][0] != '[' {
		return errUsage.saying("%s needs its %s", inv.command.name, missing[0])
	}
	return nil
}

// refuseURLs forgets a URL that stands in place of a file, since its password would be passed on to files and suggested commands.
func (inv *invocation) refuseURLs() (err error) {
	for _, name := range workspaceFlags {
		if strings.Contains(inv.value(name), "://") {
			delete(inv.values, name)
			err = errUsage.saying("--%s takes no URL; a ledger in PostgreSQL is env:NAME, for a variable that holds its URL", name)
		}
	}
	if strings.Contains(os.Getenv("SYNAPSOR_LOCAL_STORE"), "://") {
		return errUsage.saying("SYNAPSOR_LOCAL_STORE is a file, or env:NAME for a variable that holds a PostgreSQL URL")
	}
	return err
}

// runCommandLine returns the exit status.
func runCommandLine(ctx context.Context, args []string) int {
	inv := &invocation{console: newConsole(), ctx: ctx}
	if len(args) > 0 && args[0] == "help" {
		args = append(slices.Clone(args[1:]), "--help")
	}
	table := commandTable()
	err := cmp.Or(inv.findCommand(table, args), inv.refuseURLs())
	if inv.has("recovery") { // held back, so that after a failure the envelope is all that is printed
		inv.out = bufio.NewWriterSize(os.Stdout, 16<<20)
	}
	switch {
	case !hasSQLite:
		err = errNoCgo
	case inv.command == nil:
		err = inv.noCommand(table, args)
	case inv.has("help"):
		err = inv.commandHelp()
	case err == nil:
		if inv.value("format") == formatJSON && !inv.has("json") {
			inv.values["json"] = []string{""}
		}
		if err = inv.checkOperands(); err == nil && inv.has("env-file") && slices.Contains(inv.command.flags, envFileFlag) {
			err = loadEnvFile(inv.value("env-file"), nil)
		}
		if err == nil {
			err = inv.command.run(inv)
		}
	}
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
	failure := asFault(err)
	if explained {
		return failure.exit
	} else if failure.Is(errUsage) && inv.command != nil && failure.next == errUsage.next {
		failure = failure.advising("See `%s %s --help`.", productName, inv.command.name)
	}
	if _, printed := errors.AsType[reported](err); !printed && !inv.has("recovery") && (inv.has("json") || inv.has("for-agent") || slices.Contains(args, "--json")) {
		inv.printJSON(struct {
			OK    bool   `json:"ok"`
			Error *fault `json:"error"`
		}{false, failure})
		inv.out.Flush()
	}
	inv.note("%s: %s [%s]\n%s", inv.paint(red, "error"), failure, failure.code, failure.next)
	return failure.exit
}

// reported wraps a failure whose JSON the command has printed itself.
type reported struct{ *fault }

func (r reported) Unwrap() error { return r.fault }

// noCommand lists the commands, or those of one group.
func (inv *invocation) noCommand(table []command, args []string) error {
	words, values, err := parseArguments([]flag{{name: "version"}, jsonFlag, configFlag, storeFlag}, args)
	var names []string
	for _, c := range table {
		names = append(names, c.name)
	}
	if len(words) > 0 {
		table = slices.DeleteFunc(table, func(c command) bool { return !strings.HasPrefix(c.name, words[0]+" ") })
	}
	switch {
	case len(words) == 0 && err != nil:
		return err
	case values["version"] != nil:
		inv.values = values
		return runVersion(inv)
	case len(table) == 0 || len(words) > 1:
		given := strings.Join(words[:min(len(words), 1+min(len(table), 1))], " ")
		return errUsage.saying("there is no command %s%s", quoteName(given), suggestion(given, names)).advising("List the commands with `%s help`.", productName)
	case len(words) == 1 && values["help"] == nil:
		var subcommands []string
		for _, c := range table {
			subcommands = append(subcommands, strings.TrimPrefix(c.name, words[0]+" "))
		}
		return errUsage.saying("%s needs one of: %s", words[0], joinNames(subcommands)).advising("See `%s %s --help`.", productName, words[0])
	}
	inv.say("Agents read and propose, a person approves, and exactly that is written, once.\n\nUsage: %s COMMAND [FLAGS]\n", productName)
	var rows [][]string
	for _, c := range table {
		rows = append(rows, []string{"", strings.TrimSpace(c.name + " " + c.operands), c.summary})
	}
	inv.table(rows)
	inv.say("\nStart with `%s demo`. Every command has --help, and --recovery for a plan if it fails. An ID may be `latest` or a unique prefix.", productName)
	inv.say("Exit status: 0 done, 1 failed, 2 usage, 3 conflict, 4 outcome unknown.")
	return nil
}

func (inv *invocation) commandHelp() error {
	c := inv.command
	inv.say("%s. It %s.\n\nUsage: %s [FLAGS]\n", c.summary, c.risk, strings.TrimSpace(fmt.Sprint(productName, " ", c.name, " ", c.operands)))
	var rows [][]string
	for _, f := range c.flags {
		rows = append(rows, []string{"", "--" + f.name + " " + f.placeholder, f.help})
	}
	inv.table(rows)
	inv.say("\nExample: %s %s", productName, c.example)
	return nil
}

// list joins a flag's comma-separated values.
func (inv *invocation) list(name string) []string {
	return splitList(strings.Join(inv.values[name], ","), ",")
}
