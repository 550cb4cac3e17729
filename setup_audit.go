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

// This file gets a tool list from a file or a server. It sends nothing but the handshake and tools/list.

// listTools follows every page. A server that refuses the handshake is asked in the stateless way.
func listTools(handshake func() error, request func(method, params string) (jsonValue, error)) (tools []jsonValue, err error) {
	meta := ""
	refused := handshake()
	if refused != nil {
		meta = `"_meta":{"` + metaPrefix + `protocolVersion":"` + statelessEra + `","` + metaPrefix + `clientCapabilities":{},"` + metaPrefix + `clientInfo":` + productInfo + `},`
	}
	for cursor, pages := "", 0; pages < 1000; pages++ {
		page, err := request("tools/list", "{"+strings.TrimSuffix(meta+cursor, ",")+"}")
		if err != nil {
			return nil, cmp.Or(refused, err)
		} else if page.get("tools").kind != jsonArray {
			return nil, errServer.because("its answer holds no list of tools")
		} else if tools = append(tools, page.get("tools").items...); page.get("nextCursor").text == "" {
			return tools, nil
		}
		cursor = `"cursor":` + string(marshal(page.get("nextCursor")))
	}
	return nil, errServer.because("its list is over the limit of 1000 pages")
}

func listStdioTools(ctx context.Context, argv, env []string, timeout time.Duration) ([]jsonValue, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	client, err := spawnMCPClient(ctx, argv, env)
	if err != nil {
		return nil, err
	}
	tools, err := listTools(client.handshake, client.request)
	if client.close(); err != nil && ctx.Err() != nil {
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

func listHTTPTools(ctx context.Context, address string, headers []jsonValue, timeout time.Duration) ([]jsonValue, error) {
	at, err := url.Parse(address)
	if err != nil || at.Host == "" {
		return nil, errUsage.saying("that is not a well-formed URL")
	} else if len(headers) > 0 && at.Scheme != "https" && !isLocalHost(at.Hostname()) {
		return nil, errUsage.saying("a token or header goes only to an https:// URL, or an http:// one on this machine")
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, errTooSlow)
	defer cancel()
	s := &httpSession{ctx: ctx, url: at, timeout: timeout, header: http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}}
	for _, header := range headers {
		s.header.Set(header.name, header.text)
	}
	return listTools(s.handshake, s.request)
}

func (s *httpSession) handshake() error {
	result, err := s.request("initialize", handshakeParams)
	if s.header.Set("Mcp-Protocol-Version", cmp.Or(result.get("protocolVersion").text, statelessEra)); err == nil {
		s.post("notifications/initialized", `{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	}
	return err
}

func (s *httpSession) post(method, message string) exchange {
	s.header.Set("Mcp-Method", method)
	answer := callEndpoint(s.ctx, newConnections(), http.MethodPost, s.url, s.header.Clone(), []byte(message), s.timeout, maxMessageBytes, s.readUntilReply)
	if session := answer.header.Get("Mcp-Session-Id"); session != "" {
		s.header.Set("Mcp-Session-Id", session)
	}
	return answer
}

// readUntilReply stops at the event that answers, since a server may keep its stream open.
func (s *httpSession) readUntilReply(body io.Reader) (all []byte, err error) {
	for lines, event := bufio.NewReader(body), 0; ; {
		line, err := lines.ReadBytes('\n')
		if all = append(all, line...); err != nil {
			return all, ignoring(err, io.EOF)
		} else if len(bytes.TrimSpace(line)) == 0 {
			if _, err := resultOf("", s.lastID, []byte(eventData(string(all[event:]))[0])); !errors.Is(err, errNotTheReply) {
				return all, nil
			}
			event = len(all)
		}
	}
}

func (s *httpSession) request(method, params string) (jsonValue, error) {
	s.lastID++
	answer := s.post(method, fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":%q,"params":%s}`, s.lastID, method, params))
	messages := []string{string(answer.output)}
	if strings.HasPrefix(answer.header.Get("Content-Type"), "text/event-stream") {
		messages = eventData(messages[0])
	}
	for _, message := range messages {
		if result, err := resultOf(method, s.lastID, []byte(message)); !errors.Is(err, errNotTheReply) {
			return result, err
		}
	}
	if answer.err != nil {
		return jsonValue{}, errServer.because("%v", answer.err).advising("Check the URL, and that the server is running.")
	}
	return jsonValue{}, errServer.because("it answered %s with HTTP %d and no result", method, answer.status).advising("Check the URL, and the token in --bearer-env or the client's headers. Redirects are not followed.")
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
	} else if document.get("capabilities").kind == jsonArray {
		cfg, err := loadConfig(path)
		if err != nil {
			return nil, err
		}
		return toJSON(toolDefinitions(cfg, false)).items, nil
	}
	for _, list := range []jsonValue{document, document.get("tools"), document.get("result").get("tools")} {
		if list.kind == jsonArray && !slices.ContainsFunc(list.items, func(tool jsonValue) bool { return tool.get("name").kind != jsonString }) {
			return list.items, nil
		}
	}
	return nil, errFile.because("%s is neither a list of named tools nor a config", path).advising("To start the servers in a client's config and audit them, use --mcp-config.")
}

// listClientTools starts or calls each server in a client's JSON config, as the client would.
func listClientTools(ctx context.Context, path string, passEnv []string, timeout time.Duration) (all []jsonValue, err error) {
	document, err := readJSONFile(path)
	if err != nil {
		return nil, fileFault(err)
	}
	servers := slices.Concat(document.get("mcpServers").items, document.get("servers").items)
	if document.member("command") != nil {
		servers = append(servers, document)
	} else if len(servers) == 0 {
		return nil, errFile.because("%s lists no server under mcpServers or servers", path)
	}
	for _, server := range servers {
		var tools []jsonValue
		if address := server.get("url").text; address != "" {
			tools, err = listHTTPTools(ctx, address, server.get("headers").items, timeout)
		} else {
			env := childEnvironment(passEnv...)
			for _, variable := range server.get("env").items {
				env = append(env, variable.name+"="+variable.text)
			}
			tools, err = listStdioTools(ctx, append([]string{server.get("command").text}, server.get("args").texts()...), env, timeout)
		}
		if all = append(all, tools...); err != nil {
			return nil, asFault(err).saying("the server %s did not list its tools", quoteName(server.name))
		}
	}
	return all, nil
}
