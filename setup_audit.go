package main

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

const severityHigh, severityMedium, severityLow = "HIGH", "MEDIUM", "LOW"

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

// auditedTool is a tool's definition in lower-case words with no punctuation.
type auditedTool struct {
	jsonValue
	name, text string
	inputs     []string // at any depth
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

// auditWords are compiled only when there is an audit.
type auditWords map[string]*regexp.Regexp

func newAuditWords() auditWords {
	words := auditWords{}
	for name, pattern := range map[string]string{
		"sql name":  `sql|(run|execute|exec|raw|read|write) query|query (database|db)|^query$`,
		"sql text":  `(run|execute|perform)s? (\w+ ){0,3}(sql|query|queries|statements?)|(arbitrary|raw) (sql|query|queries|tables?)`,
		"writes":    `(execute|exec|write|update|delete|insert|upsert|create|drop|alter|truncate|modify|remove|set|send|pay|refund|cancel|transfer|approve|commit|apply|settle|merge)s?`,
		"reads":     `(read|get|list|fetch|select|search|inspect|return|retrieve)s?`,
		"boundary":  `propos\w+|approval|(person|human|someone|reviewer) (\w+ )?(approv|review)\w+|(approved|reviewed) by|(for|after|until|pending|human) review`,
		"nouns":     `(result|data|a|the|one) sets?|sets? of`,
		"denial":    `(without|no|not|never|skips?|bypass\w*) (\w+ ){0,2}(propos\w+|approv\w+|review\w*)`,
		"proposal":  `propos\w+`,
		"finalizes": `(approve|commit|settle|merge)s?|appl(y|ies)`,
		"pairs":     `(approve|commit|apply|settle|merge) (\w+ )?(proposal|write|change|writeback)s?|(proposal|write|change|writeback)s? (approve|commit|apply|settle|merge)`,
	} {
		words[name] = regexp.MustCompile(`\b(?:` + pattern + `)\b`)
	}
	return words
}

// says returns the words that match, as evidence.
func (w auditWords) says(kind, text string) []string {
	if found := w[kind].FindString(text); found != "" {
		return []string{"says " + quoteName(found)}
	}
	return nil
}

// auditTools judges definitions alone. It calls no tool.
func auditTools(target string, tools []jsonValue) *auditReport {
	r := &auditReport{SchemaVersion: "synapsor.mcp-audit.v1", Target: target, GeneratedAt: nowInstant(), Findings: []auditFinding{},
		Disclaimer: "This reads names, descriptions and schemas only. It shows how tools present themselves, and cannot show what they do."}
	if len(tools) == 0 {
		r.Findings = append(r.Findings, auditFinding{severityMedium, "NO_TOOLS_FOUND", "", "There is no tool to audit.", []string{}, "Check that the target is the right one."})
	}
	words := newAuditWords()
	for _, tool := range tools {
		name := strings.Join(nameWords(tool.get("name").text), " ")
		text := name + " . " + strings.Join(nameWords(tool.get("title").text+" "+tool.get("description").text), " ")
		inputs := slices.Concat(inputNames(tool.get("inputSchema")), inputNames(tool.get("input_schema")), inputNames(tool.get("parameters")))
		r.Findings = append(r.Findings, words.judge(auditedTool{tool, name, text, uniqueNames(inputs)})...)
	}
	order := []string{severityHigh, severityMedium, severityLow}
	slices.SortStableFunc(r.Findings, func(a, b auditFinding) int { return slices.Index(order, a.Severity) - slices.Index(order, b.Severity) })
	s := &r.Summary
	for _, finding := range r.Findings {
		*map[string]*int{severityHigh: &s.High, severityMedium: &s.Medium, severityLow: &s.Low}[finding.Severity]++
	}
	s.Tools, s.Total = len(tools), len(r.Findings)
	return r
}

func (w auditWords) judge(t auditedTool) (findings []auditFinding) {
	report := func(severity, code string, evidence []string, message, recommendation string) {
		if evidence != nil {
			findings = append(findings, auditFinding{severity, code, t.get("name").text, message, evidence, recommendation})
		}
	}
	when := func(condition bool, evidence ...string) []string { return choose(condition, evidence, nil) }
	lacksAll := func(keys ...string) bool {
		return !slices.ContainsFunc(keys, func(key string) bool { return len(t.get(key).items)+len(t.get("inputSchema").get(key).items) > 0 })
	}
	hints := t.get("annotations")
	// A word such as refund is often a noun. In a tool that says it only reads, it counts only as the name's verb.
	action := t.get("name").text[strings.LastIndexAny(t.get("name").text, "./")+1:]
	verb, verbs := cmp.Or(nameWords(action)...), w["nouns"].ReplaceAllString(t.text, "")
	if hints.get("readOnlyHint").text == "true" {
		verbs = verb
	}
	destructive, approves := hints.get("destructiveHint").text == "true", verb == "approve" || verb == "commit" // no wording excuses these
	writes := slices.Concat(when(destructive, "destructiveHint is true"), when(hints.get("readOnlyHint").text == "false", "readOnlyHint is false"), w.says("writes", verbs))
	if slices.ContainsFunc(checkpointTools(), func(own builtinTool) bool {
		return own.name == t.get("name").text && own.description == t.get("description").text
	}) {
		writes, verbs = nil, "" // it changes only drafts
	}
	unreviewed := when(destructive || w.says("boundary", w["denial"].ReplaceAllString(t.text, "")) == nil, writes...)
	generic := slices.Concat(w.says("sql name", t.name), w.says("sql text", t.text), t.takes("sql", "raw_sql"))

	report(severityHigh, "GENERIC_SQL_TOOL", generic, "It runs SQL or queries of the model's choosing.", "Replace it with tools for single business actions.")
	report(severityHigh, "WRITE_TOOL_ACCEPTS_ARBITRARY_SQL", when(generic != nil, t.takes("sql", "query", "statement", "raw_sql")...),
		"It takes SQL as an argument.", "Fix the statement on the server, and take only values.")
	report(severityHigh, "ARBITRARY_IDENTIFIER_INPUT", t.takes(append(identifierArguments, "tables")...), "The model chooses a table, schema, column or database.", "Fix them in the server's config.")
	report(severityHigh, "MODEL_CONTROLLED_TRUST_SCOPE", t.takes(slices.DeleteFunc(append(authorityArguments, "user_id", "database_id"), func(name string) bool { return strings.HasSuffix(name, "_version") })...),
		"The model chooses whom it acts for.", "Take the tenant and user from the server's own context.")
	report(severityHigh, "MODEL_CALLABLE_COMMIT_OR_APPROVAL", slices.Concat(when(approves || w.says("proposal", t.text) == nil, w.says("finalizes", verbs)...), when(!strings.HasPrefix(action, "propose"), w.says("pairs", t.name)...)),
		"The model can approve or commit.", "Move that step to a person, outside MCP.")
	report(severityHigh, "WRITE_WITHOUT_PROPOSAL_BOUNDARY", unreviewed, "It writes with no review in between.", "Have it return a proposal that someone approves.")
	report(severityMedium, "NO_IDEMPOTENCY_FIELD", when(t.takes("idempotency_key", "request_id", "request_key", "dedupe_key") == nil, unreviewed...),
		"A retry could write twice.", "Store an idempotency key with each write.")
	report(severityMedium, "NO_CONFLICT_GUARD", when(t.takes("expected_version", "row_version", "updated_at", "etag", "conflict_guard", "previous_version") == nil, unreviewed...),
		"It could overwrite a newer change.", "Compare the row's version in the write.")
	report(severityMedium, "AMBIGUOUS_READ_WRITE_TOOL", when(unreviewed != nil, w.says("reads", t.text)...), "It both reads and writes.", "Split it, so that reading needs no right to write.")
	report(severityMedium, "NO_STRUCTURED_OUTPUT_SCHEMA", when(lacksAll("outputSchema", "output_schema"), "no outputSchema"), "Its result has no declared shape.", "Declare an outputSchema.")
	report(severityLow, "MISSING_BUSINESS_DESCRIPTION", when(strings.TrimSpace(t.get("description").text) == "", "no description"), "It has no description.", "Say what it does in business terms.")
	report(severityLow, "MISSING_RISK_ANNOTATIONS", when(lacksAll("annotations"), "no annotations"), "A client cannot tell how risky it is.", "Set readOnlyHint, destructiveHint, idempotentHint and openWorldHint.")
	report(severityLow, "MISSING_TEST_FIXTURE", when(t.inputs != nil && lacksAll("examples", "example", "input_examples", "test_fixture", "x_synapsor_test_fixture"), "no example"), "It has no example input.", "Add one that a reviewer can try.")
	return findings
}
