// Drives a server through the official Go SDK. Usage: client REVISION COMMAND... or, with MCP_TOKEN set,
// client REVISION URL
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/exec"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

type payload struct {
	Code, State string
	Data        struct{ Fee int }
	Events      []struct{ Kind string }
	Evidence    string `json:"evidence_resource"`
	Proposal    string `json:"proposal_resource"`
	Replay      string `json:"replay_resource"`
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func decode(data []byte) payload {
	p := new(payload)
	return *must(p, json.Unmarshal(data, p))
}

// bearer adds a token to each request.
type bearer string

func (token bearer) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Set("Authorization", "Bearer "+string(token))
	return http.DefaultTransport.RoundTrip(request)
}

func transportTo(server []string) mcp.Transport {
	token := os.Getenv("MCP_TOKEN")
	if token == "" {
		return &mcp.CommandTransport{Command: exec.Command(server[0], server[1:]...)}
	}
	return &mcp.StreamableClientTransport{Endpoint: server[0], HTTPClient: &http.Client{Transport: bearer(token)}}
}

func main() {
	ctx := context.Background()
	client := mcp.NewClient(&mcp.Implementation{Name: "go-client", Version: "1"}, nil)
	transport := transportTo(os.Args[2:])
	session := must(client.Connect(ctx, transport, &mcp.ClientSessionOptions{ProtocolVersion: os.Args[1]}))
	defer session.Close()
	call := func(name string, arguments map[string]any) payload {
		result := must(session.CallTool(ctx, &mcp.CallToolParams{Name: name, Arguments: arguments}))
		return decode(must(json.Marshal(result.StructuredContent)))
	}
	read := func(uri string) payload {
		return decode([]byte(must(session.ReadResource(ctx, &mcp.ReadResourceParams{URI: uri})).Contents[0].Text))
	}
	fmt.Println(session.InitializeResult().ProtocolVersion)
	fmt.Println("tools", len(must(session.ListTools(ctx, nil)).Tools))
	fmt.Println("templates", len(must(session.ListResourceTemplates(ctx, nil)).ResourceTemplates))
	fmt.Println("fee", call("app.read", map[string]any{"id": "A"}).Data.Fee)
	fmt.Println("refused", call("app.read", map[string]any{"id": "Z"}).Code)
	made := call("app.fee", map[string]any{"id": "A", "value": 0})
	fmt.Println("evidence", read(made.Evidence).Data.Fee)
	fmt.Println("proposal", read(made.Proposal).State)
	fmt.Println("replay", read(made.Replay).Events[0].Kind)
}
