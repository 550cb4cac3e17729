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
	"unicode/utf8"
)

// flag takes a value when it has a placeholder. One that ends in "..." may be repeated.
type flag struct{ name, placeholder, help string }

var everyCommandsFlags = []flag{{name: "help"}, {name: "recovery"}}

var flagAliases = map[string]string{
	"out": "output", "reset": "force", "database-url-env": "from-env", "h": "help", "y": "yes",
}

// workspaceFlags say what a command works on, and are passed on to the commands that it suggests.
var workspaceFlags = []string{"config", "store", "env-file", "source"}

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

// set gives a flag a value, as if it had been typed.
func (inv *invocation) set(name, value string) { inv.values[name] = []string{value} }

// operand returns the first operand, or "".
func (inv *invocation) operand() string { return cmp.Or(inv.operands...) }

// atExit runs a cleanup when the command has ended, the last first.
func (inv *invocation) atExit(cleanup func()) { inv.cleanups = append(inv.cleanups, cleanup) }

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

// choice takes the first choice as the default. If that is "", the flag has none.
func (inv *invocation) choice(name string, choices ...string) (string, error) {
	value := inv.value(name, choices[0])
	if !slices.Contains(choices, value) {
		listed := strings.TrimPrefix(joinNames(choices), ", ")
		return "", errUsage.saying("--%s takes one of %s%s", name, listed, suggestion(value, choices))
	}
	return value, nil
}

// moment reads a date, a time, or an age such as 12h or 30d.
func (inv *invocation) moment(name string) (time.Time, error) {
	text := inv.value(name)
	if age, ok := parseAge(text); ok {
		return time.Now().Add(-age), nil
	}
	if moment, ok := parseMoment(text); ok {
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

// parseArguments goes on after an error, so that the command and --json are still found. It returns the first.
func parseArguments(flags []flag, args []string) (words []string, values map[string][]string, err error) {
	values = map[string][]string{}
	flags = slices.Concat(flags, everyCommandsFlags)
	for i := 0; i < len(args); i++ {
		if args[i] == "--" {
			return append(words, args[i+1:]...), values, err
		}
		if !strings.HasPrefix(args[i], "-") || args[i] == "-" {
			words = append(words, args[i])
			continue
		}
		name, value, inline := strings.Cut(strings.TrimPrefix(args[i][1:], "-"), "=")
		name = cmp.Or(flagAliases[name], name)
		f, known := findFlag(flags, name)
		if !known {
			err = cmp.Or(err, unknownFlag(flags, name))
			continue
		}
		valueFollows := i+1 < len(args) && !strings.HasPrefix(args[i+1], "--")
		if f.takesValue() && !inline && valueFollows {
			i++
			value = args[i]
		}
		err = cmp.Or(err, f.check(value, inline, values[name] != nil))
		values[name] = append(values[name], value)
	}
	return words, values, err
}

func findFlag(flags []flag, name string) (f flag, found bool) {
	at := slices.IndexFunc(flags, func(f flag) bool { return f.name == name })
	if at < 0 {
		return flag{}, false
	}
	return flags[at], true
}

func unknownFlag(flags []flag, name string) error {
	var known []string
	for _, f := range flags {
		known = append(known, "--"+f.name)
	}
	return errUsage.saying("there is no flag %s%s", quoteName("--"+name), suggestion(name, known))
}

func (f flag) takesValue() bool { return f.placeholder != "" }

// check judges one use of the flag. An inline value is one that follows an equals sign.
func (f flag) check(value string, inline, repeated bool) error {
	switch {
	case !f.takesValue() && inline:
		return errUsage.saying("--%s takes no value", f.name)
	case f.takesValue() && strings.TrimSpace(value) == "":
		return errUsage.saying("--%s needs a value: %s", f.name, f.placeholder)
	case f.takesValue() && repeated && !strings.HasSuffix(f.placeholder, "..."):
		return errUsage.saying("--%s is given twice", f.name)
	case !utf8.ValidString(value):
		return errUsage.saying("--%s is not UTF-8", f.name)
	}
	return nil
}

// findCommand takes the longest name that fits. It tries each command's own flags, since only they tell
// a flag's value from a word.
func (inv *invocation) findCommand(table []command, args []string) (err error) {
	longest := 0
	for i := range table {
		name := strings.Fields(table[i].name)
		if len(name) <= longest || !slices.Contains(args, name[0]) {
			continue
		}
		words, values, flaw := parseArguments(table[i].flags, args)
		if len(words) == 2 && words[0] == "replay" && words[1] != "show" && words[1] != "export" {
			words = []string{"replay", "show", words[1]} // `replay ID` is short for it
		}
		if !startsWith(words, name) {
			continue
		}
		longest = len(name)
		inv.command = &table[i]
		inv.operands = words[len(name):]
		inv.values = values
		err = flaw
	}
	return err
}

func startsWith(words, start []string) bool {
	return len(words) >= len(start) && slices.Equal(words[:len(start)], start)
}

func (inv *invocation) checkOperands() error {
	name, operands := inv.command.name, strings.Fields(inv.command.operands)
	takesAnyNumber := strings.HasSuffix(inv.command.operands, "...]")
	if len(inv.operands) > len(operands) && takesAnyNumber {
		return nil
	}
	if len(inv.operands) > len(operands) { // not quoted: it may be a URL in the wrong place
		return errUsage.saying("%s takes %s, and got %d", name, plural(len(operands), "argument"), len(inv.operands))
	}
	if missing := operands[len(inv.operands):]; len(missing) > 0 && missing[0][0] != '[' {
		return errUsage.saying("%s needs its %s", name, missing[0])
	}
	return nil
}

// refuseURLs forgets a URL that stands in place of a file, since its password would be passed on to files
// and suggested commands.
func (inv *invocation) refuseURLs() (err error) {
	for _, name := range workspaceFlags {
		if strings.Contains(inv.value(name), "://") {
			delete(inv.values, name)
			err = errUsage.saying(
				"--%s takes no URL; a ledger in PostgreSQL is env:NAME, for a variable that holds its URL", name)
		}
	}
	if strings.Contains(os.Getenv("SYNAPSOR_LOCAL_STORE"), "://") {
		return errUsage.saying("SYNAPSOR_LOCAL_STORE is a file, or env:NAME for a variable that holds a PostgreSQL URL")
	}
	return err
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

// chosenStore is "" unless the operator has named another store than the config's.
func (inv *invocation) chosenStore() string {
	return inv.value("store", os.Getenv("SYNAPSOR_LOCAL_STORE"))
}

func (inv *invocation) storePath(cfg *config) string { return storePathOf(cfg, inv.chosenStore()) }

// openStore opens an existing ledger until the command ends.
func (inv *invocation) openStore(cfg *config) (*ledger, error) {
	store, err := openLedger(inv.storePath(cfg))
	if err != nil {
		return nil, err
	}
	inv.atExit(func() { store.close() })
	return store, nil
}

// openStoreAlone reads a config only if it needs it to find the ledger.
func (inv *invocation) openStoreAlone() (*ledger, error) {
	if inv.value("store", os.Getenv("SYNAPSOR_LOCAL_STORE")) != "" {
		return inv.openStore(new(config))
	}
	cfg, err := inv.optionalConfig()
	if err != nil {
		return nil, err
	}
	return inv.openStore(cfg)
}

// openWorkspace opens the ledger, and the config if there is one.
func (inv *invocation) openWorkspace() (*config, *ledger, error) {
	cfg, err := inv.optionalConfig()
	// A broken config that merely lies in this folder must not lock anyone out of a store that they name.
	if errors.Is(err, errConfigInvalid) && !inv.has("config") && inv.has("store") {
		inv.note("Going on without the config, since %s.", asFault(err).message)
		cfg = &config{dir: "."}
	} else if err != nil {
		return nil, nil, err
	}
	store, err := inv.openStore(cfg)
	return cfg, store, err
}

// openProposal also loads the proposal that the first operand names.
func (inv *invocation) openProposal() (*config, *ledger, *proposal, error) {
	cfg, store, err := inv.openWorkspace()
	if err != nil {
		return nil, nil, nil, err
	}
	p, err := store.findProposal(inv.operands[0])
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
	words, err = splitCommand(text)
	if err != nil || words[0] != productName {
		return step, nil, errUsage.saying("it is not a %s command", productName)
	}
	words = words[1:]
	err = step.findCommand(commandTable(), words)
	if step.command == nil {
		return step, nil, errUsage.saying("there is no such command")
	}
	if err != nil {
		return step, words, err
	}
	return step, words, step.checkOperands()
}

// layerPlaceholder marks the one --source that names no source database, that of `queries list`.
const layerPlaceholder = "LAYER"

// lacking gives those of this run's workspace flags that a step takes and does not have.
func (inv *invocation) lacking(step *invocation) (words []string) {
	if step.command == nil {
		return nil
	}
	for _, name := range workspaceFlags {
		f, takesIt := findFlag(step.command.flags, name)
		if takesIt && f.placeholder != layerPlaceholder && inv.has(name) && !step.has(name) {
			words = append(words, "--"+name, inv.value(name))
		}
	}
	return words
}

// keepWorkspace adds this run's workspace flags to a suggested command.
func (inv *invocation) keepWorkspace(command *string) {
	step, _, _ := parseStep(*command) // one with placeholders may be faulty, and is still found
	for _, word := range inv.lacking(step) {
		*command += " " + shellWord(word)
	}
}

var (
	configFlag = flag{"config", "FILE", "the config (default synapsor.runner.json)"}
	storeFlag  = flag{"store", "FILE", "the ledger, or env:NAME for one in PostgreSQL " +
		"(default $SYNAPSOR_LOCAL_STORE, the config's storage, .synapsor/local.db)"}
	jsonFlag    = flag{"json", "", "print JSON, errors included"}
	yesFlag     = flag{"yes", "", "do not ask for confirmation"}
	actorFlag   = flag{"actor", "NAME", "who is deciding (default $USER)"}
	outputFlag  = flag{"output", "FILE", "write to this file, readable only by you (also --out)"}
	runnerFlag  = flag{"runner", "ID", "the runner's name (default $SYNAPSOR_RUNNER_ID, local_runner)"}
	projectFlag = flag{"project", "ID", "the project named in an exported job (default local)"}
	leaseFlag   = flag{"lease-seconds", "N", "how long an exported job stays valid, 15 to 3600 (default 300)"}
	keyFlag     = flag{"key", "FILE",
		"your reviewer key (default $COUNTERSIGN_REVIEWER_KEY, or where keygen puts it)"}
	passphraseEnvFlag = flag{"passphrase-env", "NAME", "a variable that holds the key's passphrase"}
	envFileFlag       = flag{"env-file", "FILE", "take unset variables from this file"}
	contextFlag       = flag{"context", "NAME",
		"the context whose tenant and principal they belong to, if there are several"}
	namesFlag = flag{"tool-names", "STYLE", "dot (default), or underscore for clients that reject dots"}
)

func ledgerFlags(more ...flag) []flag {
	return append(more, configFlag, storeFlag, envFileFlag, jsonFlag)
}
