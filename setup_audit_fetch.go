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
	"slices"
	"strings"
	"time"
)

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
