//go:build !minimal

package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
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

// The rest of this file gets a tool list from a file or a server. It sends nothing but the handshake and tools/list.

// listTools follows every page. A server that refuses the handshake is asked in the stateless way.
func listTools(handshake func() error, request func(method, params string) (jsonValue, error)) ([]jsonValue, error) {
	const maxPages = 1000
	meta := ""
	refused := handshake()
	if refused != nil {
		meta = `"_meta":{"` + metaPrefix + `protocolVersion":"` + statelessEra + `",` +
			`"` + metaPrefix + `clientCapabilities":{},` +
			`"` + metaPrefix + `clientInfo":` + productInfo + `},`
	}
	var tools []jsonValue
	cursor := ""
	for range maxPages {
		page, err := request("tools/list", "{"+strings.TrimSuffix(meta+cursor, ",")+"}")
		if err != nil {
			return nil, cmp.Or(refused, err) // the first failure says more
		}
		if page.get("tools").kind != jsonArray {
			return nil, errServer.because("its answer holds no list of tools")
		}
		tools = append(tools, page.get("tools").items...)
		if page.get("nextCursor").text == "" {
			return tools, nil
		}
		cursor = `"cursor":` + string(marshal(page.get("nextCursor")))
	}
	return nil, errServer.because("its list is over the limit of %d pages", maxPages)
}

func listStdioTools(ctx context.Context, argv, env []string, timeout time.Duration) ([]jsonValue, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	client, err := spawnMCPClient(ctx, argv, env)
	if err != nil {
		return nil, err
	}
	tools, err := listTools(client.handshake, client.request)
	client.close()
	if err != nil && ctx.Err() != nil {
		return nil, errServer.because("it did not answer within %s", timeout).advising("Raise --timeout-ms.")
	}
	return tools, err
}

// httpSession speaks MCP's Streamable HTTP.
type httpSession struct {
	ctx     context.Context
	url     *url.URL
	header  http.Header
	timeout time.Duration
	lastID  int
}

func listHTTPTools(ctx context.Context, address string, headers []jsonValue, timeout time.Duration) (
	[]jsonValue, error) {
	at, err := url.Parse(address)
	if err != nil || at.Host == "" {
		return nil, errUsage.saying("that is not a well-formed URL")
	}
	if len(headers) > 0 && at.Scheme != "https" && !isLocalHost(at.Hostname()) {
		return nil, errUsage.saying("a token or header goes only to an https:// URL, or an http:// one on this machine")
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, errTooSlow)
	defer cancel()
	s := &httpSession{ctx: ctx, url: at, timeout: timeout, header: http.Header{}}
	s.header.Set("Content-Type", "application/json")
	s.header.Set("Accept", "application/json, text/event-stream")
	for _, header := range headers {
		s.header.Set(header.name, header.text)
	}
	return listTools(s.handshake, s.request)
}

func (s *httpSession) handshake() error {
	result, err := s.request("initialize", handshakeParams)
	s.header.Set("Mcp-Protocol-Version", cmp.Or(result.get("protocolVersion").text, statelessEra))
	if err != nil {
		return err
	}
	s.post("notifications/initialized", `{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	return nil
}

func (s *httpSession) post(method, message string) exchange {
	s.header.Set("Mcp-Method", method)
	answer := callEndpoint(s.ctx, newConnections(), http.MethodPost, s.url, s.header.Clone(), []byte(message),
		s.timeout, maxMessageBytes, s.readUntilReply)
	if session := answer.header.Get("Mcp-Session-Id"); session != "" {
		s.header.Set("Mcp-Session-Id", session)
	}
	return answer
}

// readUntilReply stops at the event that answers, since a server may keep its stream open.
func (s *httpSession) readUntilReply(body io.Reader) (all []byte, err error) {
	lines := bufio.NewReader(body)
	eventStart := 0
	for {
		line, err := lines.ReadBytes('\n')
		all = append(all, line...)
		if err != nil {
			return all, ignoring(err, io.EOF)
		}
		if len(bytes.TrimSpace(line)) > 0 { // only a blank line ends an event
			continue
		}
		message := eventData(string(all[eventStart:]))[0]
		if _, err := resultOf("", s.lastID, []byte(message)); !errors.Is(err, errNotTheReply) {
			return all, nil
		}
		eventStart = len(all)
	}
}

func (s *httpSession) request(method, params string) (jsonValue, error) {
	s.lastID++
	sent := fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":%q,"params":%s}`, s.lastID, method, params)
	answer := s.post(method, sent)
	messages := []string{string(answer.output)}
	if strings.HasPrefix(answer.header.Get("Content-Type"), "text/event-stream") {
		messages = eventData(string(answer.output))
	}
	for _, message := range messages {
		if result, err := resultOf(method, s.lastID, []byte(message)); !errors.Is(err, errNotTheReply) {
			return result, err
		}
	}
	if answer.err != nil {
		return jsonValue{}, errServer.because("%v", answer.err).
			advising("Check the URL, and that the server is running.")
	}
	return jsonValue{}, errServer.because("it answered %s with HTTP %d and no result", method, answer.status).
		advising("Check the URL, and the token in --bearer-env or the client's headers. Redirects are not followed.")
}

// eventData returns the data of each server-sent event.
func eventData(stream string) (messages []string) {
	for event := range strings.SplitSeq(strings.ReplaceAll(stream, "\r\n", "\n"), "\n\n") {
		var data strings.Builder
		for line := range strings.Lines(event) {
			if part, isData := strings.CutPrefix(line, "data:"); isData {
				data.WriteString(part)
			}
		}
		messages = append(messages, data.String())
	}
	return messages
}

// readToolsFile takes a list of tools, a tools/list result or response, or one of our configs.
func readToolsFile(path string) ([]jsonValue, error) {
	document, err := readJSONFile(path)
	if err != nil {
		return nil, fileFault(err)
	}
	if document.get("capabilities").kind == jsonArray {
		cfg, err := loadConfig(path)
		if err != nil {
			return nil, err
		}
		return toJSON(toolDefinitions(cfg, false)).items, nil
	}
	lacksName := func(tool jsonValue) bool { return tool.get("name").kind != jsonString }
	for _, list := range []jsonValue{document, document.get("tools"), document.get("result").get("tools")} {
		if list.kind == jsonArray && !slices.ContainsFunc(list.items, lacksName) {
			return list.items, nil
		}
	}
	return nil, errFile.because("%s is neither a list of named tools nor a config", path).
		advising("To start the servers in a client's config and audit them, use --mcp-config.")
}

// listClientTools starts or calls each server in a client's JSON config, as the client would.
func listClientTools(ctx context.Context, path string, passEnv []string, timeout time.Duration) ([]jsonValue, error) {
	document, err := readJSONFile(path)
	if err != nil {
		return nil, fileFault(err)
	}
	servers := slices.Concat(document.get("mcpServers").items, document.get("servers").items)
	if document.member("command") != nil {
		servers = append(servers, document)
	}
	if len(servers) == 0 {
		return nil, errFile.because("%s lists no server under mcpServers or servers", path)
	}
	var all []jsonValue
	for _, server := range servers {
		tools, err := listServerTools(ctx, server, passEnv, timeout)
		if err != nil {
			return nil, asFault(err).saying("the server %s did not list its tools", quoteName(server.name))
		}
		all = append(all, tools...)
	}
	return all, nil
}

func listServerTools(ctx context.Context, server jsonValue, passEnv []string, timeout time.Duration) (
	[]jsonValue, error) {
	if address := server.get("url").text; address != "" {
		return listHTTPTools(ctx, address, server.get("headers").items, timeout)
	}
	env := childEnvironment(passEnv...)
	for _, variable := range server.get("env").items {
		env = append(env, variable.name+"="+variable.text)
	}
	argv := append([]string{server.get("command").text}, server.get("args").texts()...)
	return listStdioTools(ctx, argv, env, timeout)
}
