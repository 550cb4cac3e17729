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
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// This file gets a tool list from a file or a server. It sends nothing but the handshake and tools/list.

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
	var cursor jsonValue
	isListed, isFollowed := map[string]bool{}, map[scalar]bool{}
	for range maxPages {
		params := meta
		if !cursor.isNull() {
			params += `"cursor":` + string(marshal(cursor))
		}
		page, err := request("tools/list", "{"+strings.TrimSuffix(params, ",")+"}")
		switch {
		case refused == nil && cursor.isNull() && isRefusalWith(err, rpcMethodNotFound): // it has only resources, say
			return nil, nil
		case cursor.scalar == stringScalar("") && isRefusalWith(err, rpcInvalidParams): // it meant that as the end
			return tools, nil
		case err != nil:
			return nil, cmp.Or(refused, err) // the first failure says more
		case page.member("tools") == nil || page.get("tools").kind != jsonArray && !page.get("tools").isNull():
			return nil, errServer.because("its answer holds no list of tools")
		}
		for _, tool := range page.get("tools").items {
			if hash := tool.canonicalHash(); !isListed[hash] {
				isListed[hash] = true
				tools = append(tools, tool)
			}
		}
		// "" is a cursor like any other. A server that means the end by it starts again, and so repeats one.
		cursor = page.get("nextCursor")
		if cursor.isNull() || isFollowed[cursor.scalar] && isFollowed[stringScalar("")] {
			return tools, nil
		}
		isFollowed[cursor.scalar] = true
	}
	return nil, errServer.because("its list is over the limit of %d pages", maxPages)
}

// isRefusalWith recognises the error that resultOf makes of a JSON-RPC error.
func isRefusalWith(err error, code int) bool {
	return err != nil && asFault(err).detail == refusalWith("tools/list", fmt.Sprint(code)).detail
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

func newHTTPSession(ctx context.Context, at *url.URL, timeout time.Duration) *httpSession {
	s := &httpSession{ctx: ctx, url: at, timeout: timeout, header: http.Header{}}
	s.header.Set("Content-Type", "application/json")
	s.header.Set("Accept", "application/json, text/event-stream")
	return s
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
	s := newHTTPSession(ctx, at, timeout)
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
// If some of them fail, it gives the others' tools as well as an error.
func listClientTools(ctx context.Context, path string, passEnv []string, timeout time.Duration) ([]jsonValue, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, fileFault(err)
	}
	document, err := parseJSON(withoutComments(data))
	if err != nil {
		return nil, fileFault(fmt.Errorf("%s is not valid JSON: %w", path, err))
	}
	servers := serversIn(document)
	if len(servers) == 0 {
		return nil, errFile.because("%s lists no server under mcpServers or servers", path)
	}
	var all []jsonValue
	var failed, causes []string
	var first *fault
	for _, server := range servers {
		tools, err := listServerTools(ctx, expandClientVariables(server, path), passEnv, timeout)
		all = append(all, tools...)
		if err == nil {
			continue
		}
		cause := asFault(err)
		first = cmp.Or(first, cause)
		failed = append(failed, quoteName(server.name))
		causes = append(causes, cmp.Or(cause.detail, cause.message))
	}
	if first == nil {
		return all, nil
	}
	return all, first.saying("these servers did not list their tools: %s", joinNames(failed)).
		because("%s", strings.Join(causes, "; "))
}

// serversIn also knows VS Code's settings.json, and the projects in Claude Code's own file.
func serversIn(document jsonValue) (servers []jsonValue) {
	if document.member("command") != nil {
		servers = append(servers, document)
	}
	for _, place := range append([]jsonValue{document, document.get("mcp")}, document.get("projects").items...) {
		servers = slices.Concat(servers, place.get("mcpServers").items, place.get("servers").items)
	}
	return servers
}

// clientVariable is ${NAME} or ${NAME:-default}, as Claude Code has them, or ${env:NAME}, as the editors do.
var clientVariable = lazyPattern(`\$\{(?:env:)?(\w+|/)(:-[^}]*)?\}`)

// expandClientVariables leaves as it is one that has no value, such as VS Code's ${input:token}.
// A server seldom needs its secret to list its tools.
func expandClientVariables(v jsonValue, configPath string) jsonValue {
	v.text = clientVariable().ReplaceAllStringFunc(v.text, func(mention string) string {
		parts := clientVariable().FindStringSubmatch(mention)
		value := clientValue(parts[1], configPath)
		if fallback, hasFallback := strings.CutPrefix(parts[2], ":-"); hasFallback {
			return cmp.Or(value, fallback)
		}
		return cmp.Or(value, mention)
	})
	return v.mapItems(func(item jsonValue) jsonValue { return expandClientVariables(item, configPath) })
}

func clientValue(name, configPath string) string {
	workspace, _ := filepath.Abs(filepath.Dir(configPath))
	if folder := filepath.Base(workspace); folder == ".vscode" || folder == ".cursor" {
		workspace = filepath.Dir(workspace)
	}
	switch name {
	case "workspaceFolder":
		return workspace
	case "workspaceFolderBasename":
		return filepath.Base(workspace)
	case "userHome":
		return valueOf(os.UserHomeDir())
	case "pathSeparator", "/":
		return string(filepath.Separator)
	}
	return os.Getenv(name)
}

func listServerTools(ctx context.Context, server jsonValue, passEnv []string, timeout time.Duration) (
	[]jsonValue, error) {
	address := cmp.Or(server.get("url").text, server.get("httpUrl").text, server.get("serverUrl").text)
	if address != "" {
		return listHTTPTools(ctx, address, server.get("headers").items, timeout)
	}
	env := childEnvironment(passEnv...)
	for _, variable := range server.get("env").items {
		env = append(env, variable.name+"="+variable.text)
	}
	argv := append([]string{server.get("command").text}, server.get("args").texts()...)
	return listStdioTools(ctx, argv, env, timeout)
}
