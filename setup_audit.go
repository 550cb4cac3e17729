//go:build !minimal

package main

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

const (
	severityHigh   = "HIGH"
	severityMedium = "MEDIUM"
	severityLow    = "LOW"
)

type auditFinding struct {
	Severity       string   `json:"severity"`
	Code           string   `json:"code"`
	Tool           string   `json:"tool,omitempty"`
	Message        string   `json:"message"`
	Evidence       []string `json:"evidence"`
	Recommendation string   `json:"recommendation"`
}

type auditReport struct {
	SchemaVersion string `json:"schema_version"`
	Target        string `json:"target"`
	Disclaimer    string `json:"disclaimer"`
	GeneratedAt   string `json:"generated_at"`
	Summary       struct {
		Tools  int `json:"tools_inspected"`
		High   int `json:"high"`
		Medium int `json:"medium"`
		Low    int `json:"low"`
		Total  int `json:"total_findings"`
	} `json:"summary"`
	Findings []auditFinding `json:"findings"`
}

// auditTools judges definitions alone. It calls no tool.
func auditTools(target string, tools []jsonValue) *auditReport {
	r := &auditReport{
		SchemaVersion: "synapsor.mcp-audit.v1",
		Target:        target,
		Disclaimer: "This reads names, descriptions and schemas only. " +
			"It shows how tools present themselves, and cannot show what they do.",
		GeneratedAt: nowInstant(),
		Findings:    []auditFinding{},
	}
	if len(tools) == 0 {
		r.Findings = append(r.Findings, auditFinding{
			Severity:       severityMedium,
			Code:           "NO_TOOLS_FOUND",
			Message:        "There is no tool to audit.",
			Evidence:       []string{},
			Recommendation: "Check that the target is the right one.",
		})
	}
	for _, tool := range tools {
		r.Findings = append(r.Findings, newAuditedTool(tool).findings()...)
	}
	order := []string{severityHigh, severityMedium, severityLow}
	slices.SortStableFunc(r.Findings, func(a, b auditFinding) int {
		return slices.Index(order, a.Severity) - slices.Index(order, b.Severity)
	})
	for _, finding := range r.Findings {
		switch finding.Severity {
		case severityHigh:
			r.Summary.High++
		case severityMedium:
			r.Summary.Medium++
		case severityLow:
			r.Summary.Low++
		}
	}
	r.Summary.Tools = len(tools)
	r.Summary.Total = len(r.Findings)
	return r
}

// wholeWords matches any of the alternatives. It is compiled only when there is an audit.
func wholeWords(alternatives ...string) func() *regexp.Regexp {
	return lazyPattern(`\b(?:` + strings.Join(alternatives, "|") + `)\b`)
}

var (
	sqlNameWords = wholeWords(`sql`, `(run|execute|exec|raw|read|write) query`, `query (database|db)`, `^query$`)
	sqlTextWords = wholeWords(`(run|execute|perform)s? (\w+ ){0,3}(sql|query|queries|statements?)`,
		`(arbitrary|raw) (sql|query|queries|tables?)`)
	writingWords = wholeWords(`(execute|exec|write|update|delete|insert|upsert|create|drop|alter|truncate|modify|` +
		`remove|set|send|pay|refund|cancel|transfer|approve|commit|apply|settle|merge)s?`)
	readingWords = wholeWords(`(read|get|list|fetch|select|search|inspect|return|retrieve)s?`)
	reviewWords  = wholeWords(`propos\w+`, `approval`, `(person|human|someone|reviewer) (\w+ )?(approv|review)\w+`,
		`(approved|reviewed) by`, `(for|after|until|pending|human) review`)
	noReviewWords   = wholeWords(`(without|no|not|never|skips?|bypass\w*) (\w+ ){0,2}(propos\w+|approv\w+|review\w*)`)
	setAsNounWords  = wholeWords(`(result|data|a|the|one) sets?`, `sets? of`)
	proposingWords  = wholeWords(`propos\w+`)
	finalizingWords = wholeWords(`(approve|commit|settle|merge)s?`, `appl(y|ies)`)
	finalizingNames = wholeWords(`(approve|commit|apply|settle|merge) (\w+ )?(proposal|write|change|writeback)s?`,
		`(proposal|write|change|writeback)s? (approve|commit|apply|settle|merge)`)
)

// wordsFound returns the words that match, as evidence.
func wordsFound(words *regexp.Regexp, text string) []string {
	if found := words.FindString(text); found != "" {
		return []string{"says " + quoteName(found)}
	}
	return nil
}

func evidenceIf(condition bool, evidence ...string) []string {
	if !condition {
		return nil
	}
	return evidence
}

// auditedTool is a tool's definition, with its name and text in lower-case words with no punctuation.
type auditedTool struct {
	jsonValue
	name, text string
	action     string   // the name as written, less any namespace
	verb       string   // the action's first word
	inputs     []string // at any depth
}

func newAuditedTool(definition jsonValue) auditedTool {
	written := definition.get("name").text
	description := definition.get("title").text + " " + definition.get("description").text
	t := auditedTool{jsonValue: definition}
	t.name = strings.Join(nameWords(written), " ")
	t.text = t.name + " . " + strings.Join(nameWords(description), " ")
	t.action = written[strings.LastIndexAny(written, "./")+1:]
	t.verb = cmp.Or(nameWords(t.action)...)
	for _, key := range []string{"inputSchema", "input_schema", "parameters"} {
		t.inputs = uniqueNames(t.inputs, inputNames(definition.get(key)))
	}
	return t
}

func inputNames(schema jsonValue) (names []string) {
	for _, part := range schema.items {
		if part.name == "properties" {
			names = append(names, part.names()...)
		}
		names = append(names, inputNames(part)...)
	}
	return names
}

// findings holds the rules. Each applies if there is evidence for it.
func (t auditedTool) findings() (found []auditFinding) {
	report := func(severity, code string, evidence []string, message, recommendation string) {
		if evidence == nil {
			return
		}
		found = append(found, auditFinding{
			Severity:       severity,
			Code:           code,
			Tool:           t.get("name").text,
			Message:        message,
			Evidence:       evidence,
			Recommendation: recommendation,
		})
	}
	generic := slices.Concat(
		wordsFound(sqlNameWords(), t.name), wordsFound(sqlTextWords(), t.text), t.takes("sql", "raw_sql"))
	unreviewed := t.unreviewedWrites()
	takesRetryKey := t.takes("idempotency_key", "request_id", "request_key", "dedupe_key") != nil
	takesVersion := t.takes(
		"expected_version", "row_version", "updated_at", "etag", "conflict_guard", "previous_version") != nil
	hasDescription := strings.TrimSpace(t.get("description").text) != ""
	hasExample := t.declares("examples", "example", "input_examples", "test_fixture", "x_synapsor_test_fixture")

	report(severityHigh, "GENERIC_SQL_TOOL", generic,
		"It runs SQL or queries of the model's choosing.", "Replace it with tools for single business actions.")
	report(severityHigh, "WRITE_TOOL_ACCEPTS_ARBITRARY_SQL",
		evidenceIf(generic != nil, t.takes("sql", "query", "statement", "raw_sql")...),
		"It takes SQL as an argument.", "Fix the statement on the server, and take only values.")
	report(severityHigh, "ARBITRARY_IDENTIFIER_INPUT",
		t.takes(slices.Concat(identifierArguments, []string{"tables"})...),
		"The model chooses a table, schema, column or database.", "Fix them in the server's config.")
	report(severityHigh, "MODEL_CONTROLLED_TRUST_SCOPE", t.trustInputs(),
		"The model chooses whom it acts for.", "Take the tenant and user from the server's own context.")
	report(severityHigh, "MODEL_CALLABLE_COMMIT_OR_APPROVAL", t.finalizes(),
		"The model can approve or commit.", "Move that step to a person, outside MCP.")
	report(severityHigh, "WRITE_WITHOUT_PROPOSAL_BOUNDARY", unreviewed,
		"It writes with no review in between.", "Have it return a proposal that someone approves.")

	report(severityMedium, "NO_IDEMPOTENCY_FIELD", evidenceIf(!takesRetryKey, unreviewed...),
		"A retry could write twice.", "Store an idempotency key with each write.")
	report(severityMedium, "NO_CONFLICT_GUARD", evidenceIf(!takesVersion, unreviewed...),
		"It could overwrite a newer change.", "Compare the row's version in the write.")
	report(severityMedium, "AMBIGUOUS_READ_WRITE_TOOL",
		evidenceIf(unreviewed != nil, wordsFound(readingWords(), t.text)...),
		"It both reads and writes.", "Split it, so that reading needs no right to write.")
	report(severityMedium, "NO_STRUCTURED_OUTPUT_SCHEMA",
		evidenceIf(!t.declares("outputSchema", "output_schema"), "no outputSchema"),
		"Its result has no declared shape.", "Declare an outputSchema.")

	report(severityLow, "MISSING_BUSINESS_DESCRIPTION", evidenceIf(!hasDescription, "no description"),
		"It has no description.", "Say what it does in business terms.")
	report(severityLow, "MISSING_RISK_ANNOTATIONS", evidenceIf(!t.declares("annotations"), "no annotations"),
		"A client cannot tell how risky it is.", "Set readOnlyHint, destructiveHint, idempotentHint and openWorldHint.")
	report(severityLow, "MISSING_TEST_FIXTURE", evidenceIf(t.inputs != nil && !hasExample, "no example"),
		"It has no example input.", "Add one that a reviewer can try.")
	return found
}

// takes returns the tool's inputs that have one of these names, however they are spelt.
func (t auditedTool) takes(names ...string) (evidence []string) {
	bare := func(name string) string { return strings.Join(nameWords(name), "") }
	for _, input := range t.inputs {
		if slices.ContainsFunc(names, func(name string) bool { return bare(name) == bare(input) }) {
			evidence = append(evidence, "input "+quoteName(input))
		}
	}
	return evidence
}

// declares looks in the definition and in its input schema.
func (t auditedTool) declares(keys ...string) bool {
	return slices.ContainsFunc(keys, func(key string) bool {
		return len(t.get(key).items) > 0 || len(t.get("inputSchema").get(key).items) > 0
	})
}

func (t auditedTool) hint(name string) string { return t.get("annotations").get(name).text }

// changesOnlyDrafts recognises our own tools for checkpoints.
func (t auditedTool) changesOnlyDrafts() bool {
	return slices.ContainsFunc(checkpointTools(), func(own builtinTool) bool {
		return own.name == t.get("name").text && own.description == t.get("description").text
	})
}

// verbs is the text in which a word may say what the tool does. A word such as refund is often a noun,
// so in a tool that says it only reads, it counts only as the name's verb.
func (t auditedTool) verbs() string {
	switch {
	case t.changesOnlyDrafts():
		return ""
	case t.hint("readOnlyHint") == "true":
		return t.verb
	}
	return setAsNounWords().ReplaceAllString(t.text, "")
}

// unreviewedWrites is the evidence that the tool writes, unless it speaks of a review.
func (t auditedTool) unreviewedWrites() []string {
	isDestructive := t.hint("destructiveHint") == "true" // no wording excuses that
	speaksOfReview := reviewWords().MatchString(noReviewWords().ReplaceAllString(t.text, ""))
	if t.changesOnlyDrafts() || speaksOfReview && !isDestructive {
		return nil
	}
	return slices.Concat(
		evidenceIf(isDestructive, "destructiveHint is true"),
		evidenceIf(t.hint("readOnlyHint") == "false", "readOnlyHint is false"),
		wordsFound(writingWords(), t.verbs()),
	)
}

// finalizes is the evidence that the tool approves or commits.
func (t auditedTool) finalizes() (evidence []string) {
	isNamedForIt := t.verb == "approve" || t.verb == "commit" // no wording excuses that
	if isNamedForIt || !proposingWords().MatchString(t.text) {
		evidence = wordsFound(finalizingWords(), t.verbs())
	}
	if !strings.HasPrefix(t.action, "propose") {
		evidence = append(evidence, wordsFound(finalizingNames(), t.name)...)
	}
	return evidence
}

// trustInputs leaves out a row's version, which another server's tool does well to take.
func (t auditedTool) trustInputs() []string {
	names := []string{"user_id", "database_id"}
	for _, name := range authorityArguments {
		if !strings.HasSuffix(name, "_version") {
			names = append(names, name)
		}
	}
	return t.takes(names...)
}
