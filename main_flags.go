package main

import (
	"cmp"
	"context"
	"errors"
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

// list joins a flag's comma-separated values.
func (inv *invocation) list(name string) []string {
	return splitList(strings.Join(inv.values[name], ","), ",")
}

func (inv *invocation) configPath() string {
	return inv.value("config", os.Getenv("SYNAPSOR_MCP_CONFIG"), defaultConfigPath)
}

// optionalConfig gives an empty config when none was named and the usual one is not there.
func (inv *invocation) optionalConfig() (*config, error) {
	cfg, err := loadConfig(inv.configPath())
	if errors.Is(err, errConfigMissing) && !inv.has("config") && inv.configPath() == defaultConfigPath {
		return &config{dir: "."}, nil
	}
	return cfg, err
}

func (inv *invocation) storePath(cfg *config) string {
	configured := resolvePath(cfg.dir, cmp.Or(cfg.Storage.SQLitePath, defaultStorePath))
	if cfg.Storage.PostgresURLEnv != "" {
		configured = sharedStorePrefix + cfg.Storage.PostgresURLEnv
	}
	return inv.value("store", os.Getenv("SYNAPSOR_LOCAL_STORE"), configured)
}

// openStore opens an existing ledger until the command ends. Given no config, it reads one only if it needs it to find the store.
func (inv *invocation) openStore(cfg *config) (store *ledger, err error) {
	if cfg == nil && inv.value("store", os.Getenv("SYNAPSOR_LOCAL_STORE")) != "" {
		cfg = new(config)
	} else if cfg == nil {
		if cfg, err = inv.optionalConfig(); err != nil {
			return nil, err
		}
	}
	if store, err = openLedger(inv.storePath(cfg)); err == nil {
		inv.cleanups = append(inv.cleanups, func() { store.close() })
	}
	return store, err
}

// openWorkspace opens the ledger, and the config if there is one.
func (inv *invocation) openWorkspace() (cfg *config, store *ledger, err error) {
	// A broken config that merely lies in this folder must not lock anyone out of a store that they name.
	if cfg, err = inv.optionalConfig(); errors.Is(err, errConfigInvalid) && !inv.has("config") && inv.has("store") {
		inv.note("Going on without the config, since %s.", asFault(err).message)
		cfg, err = &config{dir: "."}, nil
	}
	if err == nil {
		store, err = inv.openStore(cfg)
	}
	return cfg, store, err
}

// openProposal also loads the proposal that the first operand names.
func (inv *invocation) openProposal() (cfg *config, store *ledger, p *proposal, err error) {
	if cfg, store, err = inv.openWorkspace(); err == nil {
		p, err = store.findProposal(inv.operands[0])
	}
	return cfg, store, p, err
}

// again spells a follow-up command in the same workspace.
func (inv *invocation) again(words string) string {
	words = productName + " " + words
	inv.keepWorkspace(&words)
	return words
}

// parseStep reads a step as the command line itself would.
func parseStep(text string) (step *invocation, words []string, err error) {
	step = new(invocation)
	if words, err = splitCommand(text); err != nil || words[0] != productName {
		return step, nil, errUsage.saying("it is not a %s command", productName)
	} else if err = step.findCommand(commandTable(), words[1:]); step.command == nil {
		return step, nil, errUsage.saying("there is no such command")
	}
	return step, words[1:], cmp.Or(err, step.checkOperands())
}

// lacking gives those of this run's workspace flags that a step takes and does not have.
func (inv *invocation) lacking(step *invocation) (words []string) {
	for _, name := range workspaceFlags {
		if inv.has(name) && !step.has(name) && step.command != nil && slices.ContainsFunc(step.command.flags, func(f flag) bool { return f.name == name && f.placeholder != "LAYER" }) {
			words = append(words, "--"+name, inv.value(name))
		}
	}
	return words
}

func (inv *invocation) keepWorkspace(command *string) {
	step, _, _ := parseStep(*command)
	for _, word := range inv.lacking(step) {
		*command += " " + shellWord(word)
	}
}
