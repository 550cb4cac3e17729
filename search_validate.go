package main

import (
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
	"strings"
	"time"
)

// This file is all that an MCP server has of child processes and HTTP calls. The program, the host
// and the variables come from the config alone; the model's text goes only into the request's body.

// consult has a capability's validator judge the rules or the arguments. No answer is a refusal.
func (at checkpointScope) consult(ctx context.Context, c *capability, subject jsonValue) error {
	var reply jsonValue
	var err error
	switch where := locatorOf(c.Validator); where.Type {
	case locatorURL:
		request := jsonRecord(textMember("toolName", c.Name), textMember("tableName", c.Target.Table), subject)
		reply, _, err = at.fetch(ctx, where, request.appendTo(nil, false))
	case locatorScript:
		reply, err = at.runScript(ctx, where, subject)
	default:
		schema, err := at.schemaAt(ctx, c.Validator)
		if err != nil {
			return err
		} else if found := schema.validate(&subject); found != nil {
			return errNotValid.saying("%s", joinViolations(found))
		}
		return nil
	}
	switch verdict := reply.get("valid").scalar; {
	case err != nil:
		return err
	case verdict == boolScalar(true):
		return nil
	case verdict != boolScalar(false):
		return errValidator.because(`its reply has no "valid" that is true or false`)
	}
	var reasons []string
	for _, reason := range reply.get("errors").items {
		reasons = append(reasons, cmp.Or(reason.text, reason.get("message").text))
	}
	return errNotValid.saying("%s", stringScalar(cmp.Or(strings.Join(reasons, "; "), "the validator refused that")).cut(2000).text)
}

func (at checkpointScope) schemaAt(ctx context.Context, written jsonValue) (*jsonSchema, error) {
	if where := locatorOf(written); where.Type != "" {
		_, schema, err := at.fetch(ctx, where, nil)
		return schema, err
	}
	return compileSchema(written) // which the config's check has tried
}

type fetchedAsset struct {
	document jsonValue
	schema   *jsonSchema
	until    time.Time
}

// fetch reads a schema or, given a request, posts it. With no ttl_ms a schema is kept for good, and a verdict not at all.
func (at checkpointScope) fetch(ctx context.Context, where locator, request []byte) (jsonValue, *jsonSchema, error) {
	address, err := at.expand(cmp.Or(map[string]string{locatorFile: where.Path}[where.Type], where.URL), true)
	if err != nil {
		return jsonValue{}, nil, err
	}
	key := hashFields(address, string(marshal(where)), string(request))
	at.mu.Lock()
	asset := at.fetched[key]
	at.mu.Unlock()
	if time.Now().Before(asset.until) {
		return asset.document, asset.schema, nil
	}
	var data []byte
	if where.Type == locatorFile {
		data, err = at.readInWorkspace(address)
	} else {
		data, err = at.call(ctx, where, address, request)
	}
	if err == nil {
		asset.document, err = parseJSON(data)
	}
	if err == nil && request == nil {
		asset.schema, err = compileSchema(asset.document)
	}
	if err != nil {
		return jsonValue{}, nil, errValidator.because("%s: %v", cmp.Or(where.Path, "its URL"), err)
	}
	life := choose(request == nil, forever, 0)
	if where.TTLMS != nil {
		life = time.Duration(*where.TTLMS) * time.Millisecond
	}
	if asset.until = time.Now().Add(life); life > 0 {
		at.mu.Lock()
		defer at.mu.Unlock()
		if len(at.fetched) >= 256 || at.fetched == nil {
			at.fetched = map[string]fetchedAsset{}
		}
		at.fetched[key] = asset
	}
	return asset.document, asset.schema, nil
}

// expand fills in env:NAME and, in an address, each {name}. A trusted value is escaped, and is never expanded itself.
func (at checkpointScope) expand(template string, isAddress bool) (text string, err error) {
	text = envMention().ReplaceAllStringFunc(template, func(mention string) string {
		value := os.Getenv(mention[len("env:"):])
		if !usableBinding(value) {
			err = errValidator.because("%s is empty or unset", mention[len("env:"):])
		}
		return value
	})
	if !isAddress {
		return text, err
	} else if strings.Contains(text, "://") && placeholderInHost(text) {
		return "", errValidator.because("a {name} could choose the host")
	}
	return placeholder().ReplaceAllStringFunc(text, func(name string) string {
		value := at.trusted[strings.Trim(name, "{}")].text
		if !usableBinding(value) || strings.Trim(value, ".") == "" {
			err = errValidator.because("the trusted value %s is unset, or only dots", name)
		}
		return strings.ReplaceAll(url.QueryEscape(value), "+", "%20")
	}), err
}

// openInWorkspace follows no path or link out of the config's folder.
func (at checkpointScope) openInWorkspace(path string) (*os.File, error) {
	within, err := filepath.Rel(at.cfg.dir, resolvePath(at.cfg.dir, path))
	if err != nil {
		return nil, err
	}
	return os.OpenInRoot(at.cfg.dir, within)
}

func (at checkpointScope) readInWorkspace(path string) ([]byte, error) {
	file, err := at.openInWorkspace(path)
	if err != nil {
		return nil, cmp.Or(errors.Unwrap(err), err) // the outer error quotes a path that may hold a variable's value
	}
	return readAndClose(file)
}

func (at checkpointScope) call(ctx context.Context, where locator, address string, request []byte) ([]byte, error) {
	to, err := url.Parse(address)
	if err != nil || to.Host == "" || to.Scheme != "http" && to.Scheme != "https" {
		return nil, errors.New("it is not an http:// or https:// URL")
	}
	method, header := http.MethodGet, http.Header{"Accept": {"application/json"}}
	if request != nil {
		method, header["Content-Type"] = http.MethodPost, []string{"application/json"}
	}
	for name, template := range where.Headers {
		value, err := at.expand(template, false)
		if header.Set(name, value); err != nil {
			return nil, errors.New(asFault(err).detail)
		}
	}
	answer := callEndpoint(ctx, newConnections(), method, to, header, request, timeoutOf(where.TimeoutMS), maxReplyBytes, io.ReadAll)
	// A refusal may come with a status of 4xx. A pass may not.
	if refused := valueOf(parseJSON(answer.output)).get("valid").scalar == boolScalar(false); answer.err == nil && answer.status/100 != 2 && !(refused && answer.status/100 == 4) {
		return nil, fmt.Errorf("it answered with status %d", answer.status)
	}
	return withoutBOM(answer.output), answer.err
}

func (at checkpointScope) runScript(ctx context.Context, where locator, subject jsonValue) (jsonValue, error) {
	runtime, unset := at.expand(cmp.Or(where.Options.Runtime, "node"), false)
	script, err := at.expand(where.Options.Script, false)
	if err = cmp.Or(unset, err); err != nil {
		return jsonValue{}, err
	}
	file, err := at.openInWorkspace(script)
	if err != nil {
		return jsonValue{}, errValidator.because("%s: %v", where.Options.Script, cmp.Or(errors.Unwrap(err), err))
	} else if file.Close(); filepath.Base(runtime) != runtime {
		runtime = resolvePath(at.cfg.dir, runtime)
	}
	answer := runCommand(ctx, child{
		argv: []string{runtime, resolvePath(at.cfg.dir, script)}, env: childEnvironment(where.Options.PassEnv...),
		stdin: bytes.NewReader(subject.appendTo(nil, false)), timeout: timeoutOf(where.TimeoutMS),
	})
	reply, err := parseJSON(withoutBOM(answer.output))
	if answer.err == nil && answer.status != 0 {
		err = fmt.Errorf("it exited with status %d", answer.status)
	}
	if err = cmp.Or(answer.err, err); err != nil {
		return reply, errValidator.because("%s: %v", where.Options.Script, err)
	}
	return reply, nil
}

// argumentsFor gives a tool's arguments from the call or, for a proposal, from an object, once every check has passed.
// An object becomes the proposal's evidence.
func (b *searchService) argumentsFor(ctx context.Context, t *toolCall, given jsonValue) (cells, []evidenceItem, error) {
	if !t.AcceptsObject && t.Validator.isNull() {
		arguments, err := t.checkArguments(given)
		return arguments, nil, err
	}
	at := b.scopeOf(t.caller, t.who)
	var arguments cells
	var cited []evidenceItem
	var err error
	if t.AcceptsObject {
		arguments, cited, err = at.draftedArguments(ctx, t, given)
	} else {
		arguments, err = t.checkArguments(given)
	}
	if err == nil && !t.Validator.isNull() {
		err = at.consult(ctx, t.capability, toJSON(arguments).named("arguments"))
	}
	if err == nil && cited != nil {
		err = at.cite(cited[0].ID)
	}
	return arguments, cited, err
}
