package main

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	workflowName = "WORKFLOW.md"
	taskFolder   = ".symphifo"
	taskVariable = "SYMPHIFO_"

	rolePlanner, roleExecutor, roleReviewer = "planner", "executor", "reviewer"

	defaultPrompt = "You are working on {{ issue.identifier }}.\n\nTitle: {{ issue.title }}\n\n{{ issue.description }}\n"
)

// stage is one agent of a pipeline.
type stage struct {
	Provider string `json:"provider"`
	Role     string `json:"role"`
	Profile  string `json:"profile,omitzero"`
	Command  string `json:"command,omitzero"`
}

// taskWorkflow is WORKFLOW.md. Its numbers, and each provider's section, are read from the header by their paths.
type taskWorkflow struct {
	Workspace struct {
		Root string `json:"root"`
	} `json:"workspace"`
	Agent struct {
		Provider  string   `json:"provider"`
		Profile   string   `json:"profile"`
		Command   string   `json:"command"`
		Providers []stage  `json:"providers"`
		PassEnv   []string `json:"pass_env"`
	} `json:"agent"`
	Hooks   map[string]string `json:"hooks"`
	Routing struct {
		Enabled    *bool           `json:"enabled"`
		Priorities map[string]int  `json:"priorities"`
		Overrides  []routeOverride `json:"overrides"`
	} `json:"routing"`

	header       jsonValue
	text, prompt string // text is "" where there is no file
	warnings     []violation
}

func parseWorkflow(data []byte) (w taskWorkflow, err error) {
	w.text = plainText(data)
	header, body, err := frontMatter(w.text, "")
	if err != nil {
		return w, err
	} else if header.isNull() {
		header = jsonRecord()
	}
	w.header, w.prompt = mergePatch(jsonRecord(), header), cmp.Or(strings.TrimSpace(body), defaultPrompt)
	found := checkSchema("workflow.v1", &w.header)
	w.warnings = slices.DeleteFunc(slices.Clone(found), func(v violation) bool { return v.Code != codeUnknownField })
	if found = slices.DeleteFunc(found, func(v violation) bool { return v.Code == codeUnknownField }); len(found) > 0 {
		return w, errors.New(joinViolations(found))
	}
	for _, unknown := range w.warnings {
		*unknown.node = jsonValue{name: unknown.node.name}
	}
	fields := toJSON(taskInput{MaxAttempts: 1, Branch: "-", URL: "-", Assignee: "-", Tenant: "-", Principal: "-"}).names()
	for _, tag := range templateTag().FindAllString(w.prompt, 20) {
		if name := templateField().FindStringSubmatch(tag); name == nil || !slices.ContainsFunc(append(fields, toJSON(task{LastError: "-"}).names()...), func(field string) bool { return plainName(field) == plainName(name[1]) }) {
			w.warnings = append(w.warnings, violation{Path: "the prompt", Message: "has " + quoteName(tag) + ", which is not {{ issue.FIELD }} with a task's field"})
		}
	}
	return w, w.header.decodeInto(&w)
}

// taskSettings is the workflow, with the environment and the flags laid over it.
type taskSettings struct {
	taskWorkflow
	root, persistence      string
	tenant, principal      string // for a task that names none
	concurrency, attempts  int
	maxTurns, rework, tail int
	port                   int // -1 for none
	poll, stale            time.Duration
	retryDelay, timeout    time.Duration // timeout is 0 where each provider's own holds
}

func (s *taskSettings) stateRoot() string { return filepath.Join(s.persistence, taskFolder) }

// loadTaskSettings takes the flags that were given, by name.
func loadTaskSettings(root, persistence string, flags map[string][]string) (s *taskSettings, err error) {
	s = &taskSettings{root: root, persistence: persistence}
	data, err := readFile(filepath.Join(root, workflowName))
	if errors.Is(err, fs.ErrNotExist) {
		s.prompt, err = defaultPrompt, nil
	} else if err == nil {
		s.taskWorkflow, err = parseWorkflow(data)
	}
	if err != nil {
		return nil, errTaskWorkflow.because("%s: %v", workflowName, err)
	} else if kind := os.Getenv(taskVariable + "TRACKER_KIND"); kind != "" && kind != "filesystem" {
		return nil, errUsage.saying("%sTRACKER_KIND can only be filesystem", taskVariable)
	}
	number := func(flag, variable, path string, usual, least, most int) int {
		text, origin := cmp.Or(flags[flag]...), "--"+flag
		if text == "" && variable != "" {
			text, origin = strings.TrimSpace(os.Getenv(taskVariable+variable)), taskVariable+variable
		}
		if written := s.header.at("/" + strings.ReplaceAll(path, ".", "/")); text == "" && written != nil {
			text, origin = written.text, path+" in "+workflowName
		}
		value, flaw := strconv.Atoi(text)
		if text == "" {
			return usual
		} else if flaw != nil || value < least || value > most {
			err = cmp.Or(err, error(errUsage.saying("%s takes a whole number from %d to %d", origin, least, most)))
		}
		return value
	}
	milliseconds := func(flag, variable, path string, usual, least int) time.Duration {
		return time.Duration(number(flag, variable, path, usual, least, 86_400_000)) * time.Millisecond
	}
	s.concurrency = number("concurrency", "WORKER_CONCURRENCY", "agent.max_concurrent_agents", 2, 1, 64)
	s.attempts = number("attempts", "MAX_ATTEMPTS", "agent.max_attempts", 3, 1, 100)
	s.maxTurns = number("", "AGENT_MAX_TURNS", "agent.max_turns", 4, 1, 100)
	s.rework = number("", "MAX_REWORK", "agent.max_rework", 2, 0, 100)
	s.tail = number("", "LOG_TAIL_CHARS", "", 12000, 1, 100_000)
	s.port = number("port", "PORT", "server.port", -1, 0, 65535)
	s.poll = milliseconds("poll", "POLL_INTERVAL_MS", "poll.interval_ms", 1200, 10)
	s.stale = milliseconds("", "STALE_IN_PROGRESS_MS", "", 20_000, 300)
	s.retryDelay = milliseconds("", "RETRY_DELAY_MS", "", 3000, 0)
	s.timeout = milliseconds("", "AGENT_TIMEOUT_MS", "", 0, 1)
	s.Agent.PassEnv = slices.Concat(s.Agent.PassEnv, flags["pass-env"])
	return s, err
}

// stagesFor prefers an override's pipeline, and then the workflow's. Routing makes one only where the user has
// given both providers a command and chosen neither.
func (s *taskSettings) stagesFor(t *task) []stage {
	provider, stages := cmp.Or(os.Getenv(taskVariable+"AGENT_PROVIDER"), s.Agent.Provider), slices.Clone(s.Agent.Providers)
	if override := s.overrideFor(t, t.Inferred); override != nil && len(override.Providers) > 0 {
		stages = slices.Clone(override.Providers)
	} else if len(stages) == 0 && s.routes() && provider == "" && s.header.get("codex").get("command").text != "" && s.header.get("claude").get("command").text != "" {
		profile := cmp.Or(s.Agent.Profile, "agency-"+t.Category)
		stages = []stage{{"claude", rolePlanner, profile, ""}, {"codex", roleExecutor, profile, ""}, {"claude", roleReviewer, profile, ""}}
	} else if len(stages) == 0 {
		stages = []stage{{}}
	}
	if provider == "" {
		provider = choose(s.header.get("codex").get("command").text == "" && s.header.get("claude").get("command").text != "", "claude", "codex")
	}
	for i, own := range stages {
		stages[i] = stage{cmp.Or(own.Provider, provider), cmp.Or(own.Role, roleExecutor), cmp.Or(own.Profile, s.Agent.Profile), own.Command}
	}
	return stages
}

// commandFor is "" where the user has written none.
func (s *taskSettings) commandFor(own stage) string {
	return cmp.Or(own.Command, strings.TrimSpace(os.Getenv(taskVariable+"AGENT_COMMAND")), s.header.get(own.Provider).get("command").text, s.Agent.Command)
}

func (s *taskSettings) timeoutFor(own stage) time.Duration {
	written := cmp.Or(s.header.get(own.Provider).get("timeout_ms").count(), s.header.get("codex").get("timeout_ms").count(), 120_000)
	return cmp.Or(s.timeout, time.Duration(written)*time.Millisecond)
}

// checkCommands finds a stage that has nothing to run before a task spends an attempt on it.
func (s *taskSettings) checkCommands() error {
	stages := s.stagesFor(new(task))
	for _, override := range s.Routing.Overrides {
		for _, own := range override.Providers {
			stages = append(stages, stage{Provider: cmp.Or(own.Provider, stages[0].Provider), Command: own.Command})
		}
	}
	for _, own := range stages {
		_, missing := exec.LookPath(own.Provider)
		if s.commandFor(own) == "" && (usualCommand(own.Provider) == "" || missing != nil) {
			return errTaskWorkflow.saying("there is no command to run %s with", own.Provider).advising(
				"Install codex or claude and name it in %[1]sAGENT_PROVIDER, or set %[1]sAGENT_COMMAND, or %s.command in %s.",
				taskVariable, own.Provider, workflowName)
		}
	}
	return nil
}
