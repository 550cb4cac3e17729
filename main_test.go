package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func emptyWorkspace(t testing.TB) *workspace {
	return &workspace{TB: t, dir: t.TempDir(), env: map[string]string{}}
}

// shell runs a script in which `countersign` is the product.
func (w *workspace) shell(script string) (string, error) {
	output, err := w.shellCommand(script).CombinedOutput()
	return string(output), err
}

func (w *workspace) shellCommand(script string) *exec.Cmd {
	product := w.command("help")
	bin := w.TempDir()
	os.Symlink(product.Path, filepath.Join(bin, productName))
	command := exec.CommandContext(w.Context(), "sh", "-ec", script)
	command.Dir, command.Env = w.dir, append(product.Env, "PATH="+bin+":"+os.Getenv("PATH"))
	return command
}

func TestEveryCommandHasHelpAndRefusesUnknownFlags(t *testing.T) {
	t.Parallel()
	w := emptyWorkspace(t)
	manual, _ := os.ReadFile("docs/commands.md")
	for _, c := range commandTable() {
		name := strings.Fields(c.name)
		contains(t, w.ok(append(name, "--help")...).out, "Example: countersign "+c.name)
		contains(t, w.ok("help").out, c.name)
		contains(t, string(manual), "`"+c.name)
		equal(t, c.name, w.fails(errUsage, append(name, "--no-such-flag", "--json")...).json().get("error").get("code").text, errUsage.code)
		example := new(invocation)
		if words := strings.Fields(strings.Split(c.example, " > ")[0]); !strings.ContainsAny(c.example, `'"`) {
			equal(t, c.example, example.findCommand(commandTable(), words), nil)
			equal(t, c.example, example.checkOperands(), nil)
		}
	}
	contains(t, w.fails(errUsage, "proposals", "aprove").err, `did you mean "proposals approve"`)
	contains(t, w.fails(errUsage, "apply", "x", "--dryrun").err, `did you mean "--dry-run"`)
	for _, args := range list("proposals", "proposals show", "apply", "apply a --job b", "apply a --store", "proposals list --limit 0",
		"proposals list --state done", "apply a --dry-run=false", "proposals reject a", "SYNAPSOR_DRY_RUN=yes apply a") {
		w.fails(errUsage, strings.Fields(args)...)
	}
}

func TestReadingCommandsCreateNoStore(t *testing.T) {
	onEngines(t, func(w *workspace) {
		equal(w, "list", text(w.ok("proposals", "list", "--json").json()), `{"proposals":[]}`)
		w.ok("tools", "preview")
		for _, args := range list("proposals show latest", "replay latest", "apply latest", "proposals approve latest --yes") {
			w.fails(errNoStore, strings.Fields(args)...)
		}
		_, err := os.Stat(w.path(".synapsor"))
		equal(w, "no store", os.IsNotExist(err), true)
	}, "sqlite")
}

func TestReviewFromTheCommandLine(t *testing.T) {
	onEngines(t, func(w *workspace) {
		contains(w, w.ok("propose", "app_fee", "--input", w.save("in.json", "\uFEFF{\"id\": \"A\",\r\n\"value\": 0}")).out, "- 55", "+ 0")
		contains(w, w.fails(errRowNotFound, "propose", "app.fee", "--sample").err, `{"id":"1","value":1}`)
		contains(w, w.fails(errNotConfirmed, "proposals", "approve", "latest").err, "- 55")
		decided := w.ok("--json", "proposals", "--yes", "approve", "--actor=dana", "latest", "--reason", "goodwill")
		equal(w, "state", decided.json().get("state").text, "approved")
		w.fails(errState, "proposals", "approve", "latest", "--yes")

		w.fails(errFile, "proposals", "writeback-job", "latest", "--out", defaultStorePath)
		w.fails(errFile, "proposals", "writeback-job", "latest", "--out", "no/such/folder.json")
		w.wantState("latest", stateApproved)
		w.ok("proposals", "writeback-job", "latest")
		w.fails(errState, "proposals", "reject", "latest", "--yes", "--reason", "a job is out")
		w.applies("latest", statusApplied)
		contains(w, w.ok("replay", "show", "latest").out, "agent read 1 row", `dana (unverified) approved it: "goodwill"`, "1 row written")
		w.ok("replay", "export", "latest", "--output", "replay.json")
		equal(w, "keys", joinNames(mustParse(w, w.load("replay.json")).names()), "replay_id, proposal, events, receipts, query_audit, evidence, generated_at")
		w.editLedger(`UPDATE evidence SET data = replace(data, '55', '56')`)
		w.fails(errTampered, "replay", "latest")
		w.fails(errTampered, "apply", "latest")
	}, "sqlite")
}

// onTerminal runs a command line on a real pseudo-terminal, and types one line of the input at each prompt.
func (w *workspace) onTerminal(input, commandLine string) (string, error) {
	return w.answerPrompts(commandLine, slices.Collect(strings.Lines(input))...)
}

// answerPrompts types each answer once a prompt has appeared, and ends the input at the prompt after the last.
func (w *workspace) answerPrompts(commandLine string, answers ...string) (string, error) {
	if version, _ := exec.Command("script", "--version").Output(); !strings.Contains(string(version), "util-linux") {
		skipOutsideCI(w, "util-linux's script is not installed")
	}
	command := w.shellCommand("SHELL=/bin/sh exec script -qec " + shellWord(commandLine) + " /dev/null 2>&1")
	keyboard, _ := command.StdinPipe()
	display, _ := command.StdoutPipe()
	if err := command.Start(); err != nil {
		return "", err
	}
	screen, chunk := "", make([]byte, 1<<16)
	for {
		length, err := display.Read(chunk)
		screen += string(chunk[:length])
		switch {
		case err != nil:
			return screen, command.Wait()
		case !strings.HasSuffix(screen, ": ") && !strings.HasSuffix(screen, "? "):
		case len(answers) == 0:
			keyboard.Close()
		default:
			keyboard.Write([]byte(answers[0]))
			answers = answers[1:]
		}
	}
}

func TestWhatIsTypedAheadDecidesNothing(t *testing.T) {
	onEngines(t, func(w *workspace) {
		first, second, third := w.propose("app.fee", "A", 0), w.propose("app.fee", "B", 0), w.propose("app.fee", "B", 1)
		// The second "a" is a whole line, and the third is one that the next Enter would finish.
		screen, _ := w.answerPrompts("countersign proposals review --actor dana", "a\na\na", "\n", "q\n")
		contains(w, screen, "1 approved, 0 rejected, 0 skipped")
		w.wantState(first, stateApproved)
		w.wantState(second, statePending)

		for _, decision := range list("approve", "reject --reason no", "cancel") {
			// The shell's read takes one line, and leaves the other waiting for the next command.
			commandLine := "printf 'Ready? '; read answer; countersign proposals " + decision + " --actor dana " + third
			screen, _ = w.answerPrompts(commandLine, "go\nyes\n", "no\n")
			contains(w, screen, errNotConfirmed.code)
			w.wantState(third, statePending)
		}
	}, fileLedger)
}

func TestApprovalOnATerminal(t *testing.T) {
	onEngines(t, func(w *workspace) {
		id := w.propose("app.fee", "A", 0)
		screen, _ := w.onTerminal("y\n", "NO_COLOR=1 countersign proposals approve latest")
		contains(w, screen, "- 55", "Type yes", errNotConfirmed.code)
		lacks(w, screen, "\x1b")
		screen, _ = w.onTerminal("yes\n", "countersign proposals approve latest")
		contains(w, screen, "\x1b[31m- 55")
		w.wantState(id, stateApproved)
	}, "sqlite")
}

func FuzzParseArguments(f *testing.F) {
	f.Add("--store x proposals --json list --limit=5")
	f.Add("replay latest -- --x")
	f.Fuzz(func(t *testing.T, line string) {
		inv := new(invocation)
		if err := inv.findCommand(commandTable(), strings.Split(line, " ")); err == nil && inv.command != nil {
			for _, f := range inv.command.flags {
				equal(t, "--"+f.name+" has a value", inv.value(f.name) != "", inv.has(f.name) && f.placeholder != "")
			}
		}
	})
}

func TestEveryPromiseTestIsInTheThreatModel(t *testing.T) {
	model, _ := os.ReadFile("docs/security.md")
	files, _ := filepath.Glob("*_test.go")
	var inCode, inModel []string
	for _, file := range files {
		source, _ := os.ReadFile(file)
		for _, match := range regexp.MustCompile(`func TestPromise(\d+\w+)`).FindAllStringSubmatch(string(source), -1) {
			inCode = append(inCode, match[1])
		}
	}
	for _, row := range regexp.MustCompile(`(?m)^\| (\d+) \|.*\| (.*) \|$`).FindAllStringSubmatch(string(model), -1) {
		for _, name := range strings.Split(row[2], ", ") {
			inModel = append(inModel, row[1]+strings.Trim(name, "`"))
		}
	}
	slices.Sort(inCode)
	slices.Sort(inModel)
	equal(t, "tests", joinNames(inModel), joinNames(inCode))
}

func TestCompletionInEachShell(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]string{"": joinNames(completions(commandTable(), "x ")), "x prop": "propose, proposals", "x replay ": "show, export",
		"x apply latest --dr": "--dry-run", "x --store a proposals list --sta": "--state", "x apply ": "", "x nonsense --": ""} {
		equal(t, line, joinNames(completions(commandTable(), line)), want)
	}
	w := emptyWorkspace(t)
	for shell, script := range map[string]string{
		"bash": `source <(countersign completion bash); COMP_LINE='countersign proposals app x' COMP_POINT=25 _countersign countersign; echo "${COMPREPLY[@]}"`,
		"zsh":  `autoload compinit; compinit -u; source <(countersign completion zsh); compadd() { echo $2; }; words=(countersign proposals app x) CURRENT=3; $_comps[countersign]`,
		"fish": `countersign completion fish | source; complete -C 'countersign proposals app'`,
	} {
		t.Run(shell, func(t *testing.T) {
			needProgram(t, shell)
			equal(t, "offered", valueOf(w.shell(shell+" -c "+shellWord(script))), "approve\n")
		})
	}
}

func TestOnlyAServerAndItsEntryLeaveTheEnvFileUnloaded(t *testing.T) {
	for _, c := range commandTable() {
		want := slices.Contains(list("mcp serve", "mcp config", "mcp configure"), c.name)
		equal(t, c.name, c.neverLoadsWholeEnvFile, want)
	}
	onEngines(t, func(w *workspace) {
		// Were the whole file loaded, the server would look for that config.
		env := w.save("shared.env", "SYNAPSOR_MCP_CONFIG=elsewhere.json\n")
		w.fails(errConfigMissing, "tools", "preview", "--env-file", env)
		w.ok("mcp", "serve", "--env-file", env)
	}, fileLedger)
}

func TestARunnersEntryIsPrintedAsJSON(t *testing.T) {
	onEngines(t, func(w *workspace) {
		contains(w, w.ok("control-plane", "token", "billing_runner").out, `{"name":"billing_runner",`)
	}, fileLedger)
}

func TestVersionNamesTheBuild(t *testing.T) {
	t.Parallel()
	hasDemo := slices.ContainsFunc(commandTable(), func(c command) bool { return c.name == "demo" })
	about := emptyWorkspace(t).ok("version", "--json").json()
	equal(t, "build", about.get("build").text, choose(hasDemo, "full", "minimal"))
}
