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
		table := c.steps()[0].Target.Table
		request := jsonRecord(textMember("toolName", c.Name), textMember("tableName", table), subject)
		reply, _, err = at.fetch(ctx, where, request.appendTo(nil, false))
	case locatorScript:
		reply, err = at.runScript(ctx, where, subject)
	default:
		return at.consultSchema(ctx, c.Validator, subject)
	}
	if err != nil {
		return err
	}
	return validatorVerdict(reply)
}

func (at checkpointScope) consultSchema(ctx context.Context, written, subject jsonValue) error {
	schema, err := at.schemaAt(ctx, written)
	if err != nil {
		return err
	}
	if found := schema.validate(&subject); found != nil {
		return errNotValid.saying("%s", joinViolations(found))
	}
	return nil
}

func validatorVerdict(reply jsonValue) error {
	const longestReason = 2000
	valid := reply.get("valid").scalar
	if valid == boolScalar(true) {
		return nil
	}
	if valid != boolScalar(false) {
		return errValidator.because(`its reply has no "valid" that is true or false`)
	}
	var reasons []string
	for _, reason := range reply.get("errors").items {
		reasons = append(reasons, cmp.Or(reason.text, reason.get("message").text))
	}
	message := cmp.Or(strings.Join(reasons, "; "), "the validator refused that")
	return errNotValid.saying("%s", stringScalar(message).cut(longestReason).text)
}

func (at checkpointScope) schemaAt(ctx context.Context, written jsonValue) (*jsonSchema, error) {
	if where := locatorOf(written); where.Type != "" {
		_, schema, err := at.fetch(ctx, where, nil)
		return schema, err
	}
	key := hashBytes(written.appendTo(nil, false))
	if asset, isKept := at.keptAsset(key); isKept {
		return asset.schema, nil
	}
	schema, err := compileSchema(written) // which the config's check has tried
	if err == nil {
		at.keepAsset(key, fetchedAsset{schema: schema}, forever)
	}
	return schema, err
}

type fetchedAsset struct {
	document jsonValue
	schema   *jsonSchema
	until    time.Time
}

// fetch reads a schema or, given a request, posts it.
// With no ttl_ms a schema is kept for good, and a verdict not at all.
func (at checkpointScope) fetch(ctx context.Context, where locator, request []byte) (jsonValue, *jsonSchema, error) {
	template := where.URL
	if where.Type == locatorFile {
		template = where.Path
	}
	address, err := at.expandAddress(template)
	if err != nil {
		return jsonValue{}, nil, err
	}
	key := hashFields(address, string(marshal(where)), string(request))
	asset, isKept := at.keptAsset(key)
	if isKept {
		return asset.document, asset.schema, nil
	}

	asset, err = at.fetchAfresh(ctx, where, address, request)
	if err != nil {
		return jsonValue{}, nil, errValidator.because("%s: %v", cmp.Or(where.Path, "its URL"), err)
	}
	switch {
	case where.TTLMS != nil:
		at.keepAsset(key, asset, time.Duration(*where.TTLMS)*time.Millisecond)
	case request == nil:
		at.keepAsset(key, asset, forever)
	}
	return asset.document, asset.schema, nil
}

func (at checkpointScope) fetchAfresh(
	ctx context.Context, where locator, address string, request []byte,
) (asset fetchedAsset, err error) {
	var data []byte
	if where.Type == locatorFile {
		data, err = at.readInWorkspace(address)
	} else {
		data, err = at.call(ctx, where, address, request)
	}
	if err != nil {
		return asset, err
	}
	asset.document, err = parseJSON(data)
	if err != nil || request != nil {
		return asset, err
	}
	asset.schema, err = compileSchema(asset.document)
	return asset, err
}

func (b *searchService) keptAsset(key string) (asset fetchedAsset, isKept bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	asset = b.fetched[key]
	return asset, time.Now().Before(asset.until)
}

func (b *searchService) keepAsset(key string, asset fetchedAsset, life time.Duration) {
	const mostAssets = 256
	if life <= 0 {
		return
	}
	asset.until = time.Now().Add(life)
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.fetched) >= mostAssets || b.fetched == nil {
		b.fetched = map[string]fetchedAsset{}
	}
	b.fetched[key] = asset
}

// expandEnvMentions fills in each env:NAME.
func expandEnvMentions(template string) (text string, err error) {
	text = envMention().ReplaceAllStringFunc(template, func(mention string) string {
		name := strings.TrimPrefix(mention, "env:")
		value := os.Getenv(name)
		if !usableBinding(value) {
			err = errValidator.because("%s is empty or unset", name)
		}
		return value
	})
	return text, err
}

// expandAddress also fills in each {name}. A trusted value is escaped, and is never expanded itself.
func (at checkpointScope) expandAddress(template string) (string, error) {
	address, err := expandEnvMentions(template)
	if strings.Contains(address, "://") && placeholderInHost(address) {
		return "", errValidator.because("a {name} could choose the host")
	}
	address = placeholder().ReplaceAllStringFunc(address, func(name string) string {
		value := at.trusted[strings.Trim(name, "{}")].text
		if !usableBinding(value) || strings.Trim(value, ".") == "" {
			err = errValidator.because("the trusted value %s is unset, or only dots", name)
		}
		return strings.ReplaceAll(url.QueryEscape(value), "+", "%20")
	})
	return address, err
}

// openInWorkspace follows no path or link out of the config's folder.
func (at checkpointScope) openInWorkspace(path string) (*os.File, error) {
	within, err := filepath.Rel(at.cfg.dir, resolvePath(at.cfg.dir, path))
	if err != nil {
		return nil, err
	}
	file, err := os.OpenInRoot(at.cfg.dir, within)
	if cause := errors.Unwrap(err); cause != nil {
		return nil, cause // the outer error quotes a path that may hold a variable's value
	}
	return file, err
}

func (at checkpointScope) readInWorkspace(path string) ([]byte, error) {
	file, err := at.openInWorkspace(path)
	if err != nil {
		return nil, err
	}
	return readAndClose(file)
}

func (at checkpointScope) call(ctx context.Context, where locator, address string, request []byte) ([]byte, error) {
	to, err := url.Parse(address)
	if err != nil || to.Host == "" || to.Scheme != "http" && to.Scheme != "https" {
		return nil, errors.New("it is not an http:// or https:// URL")
	}
	method := http.MethodGet
	header := http.Header{"Accept": {"application/json"}}
	if request != nil {
		method = http.MethodPost
		header.Set("Content-Type", "application/json")
	}
	for name, template := range where.Headers {
		value, err := expandEnvMentions(template)
		if err != nil {
			return nil, errors.New(asFault(err).detail)
		}
		header.Set(name, value)
	}
	timeout := timeoutOf(where.TimeoutMS)
	answer := callEndpoint(ctx, newConnections(), method, to, header, request, timeout, maxReplyBytes, io.ReadAll)
	if answer.err != nil {
		return nil, answer.err
	}
	// A refusal may come with a status of 4xx. A pass may not, and nor may what is not JSON.
	reply, _ := parseJSON(answer.output)
	isRefusal := answer.status/100 == 4 && reply.get("valid").scalar == boolScalar(false)
	if answer.status/100 != 2 && !isRefusal {
		return nil, fmt.Errorf("it answered with status %d", answer.status)
	}
	return withoutBOM(answer.output), nil
}

// identityVariables are where a validator may look for whom a call is for, with the value that each holds.
var identityVariables = map[string]string{"SYNAPSOR_TENANT_ID": tenantValue, "SYNAPSOR_PRINCIPAL": principalValue}

// scriptEnvironment describes a caller who has signed in, and not the process that serves it.
func (at checkpointScope) scriptEnvironment(pass []string) []string {
	env := childEnvironment(pass...)
	for _, name := range pass {
		if value := identityVariables[name]; value != "" && at.caller.signedIn() {
			env = append(env, name+"="+at.trusted[value].text) // of two with one name, the last holds
		}
	}
	return env
}

func (at checkpointScope) runScript(ctx context.Context, where locator, subject jsonValue) (jsonValue, error) {
	failed := func(cause any) (jsonValue, error) {
		return jsonValue{}, errValidator.because("%s: %v", where.Options.Script, cause)
	}
	runtime, err := expandEnvMentions(cmp.Or(where.Options.Runtime, "node"))
	if err != nil {
		return jsonValue{}, err
	}
	if filepath.Base(runtime) != runtime {
		runtime = resolvePath(at.cfg.dir, runtime)
	}
	script, err := expandEnvMentions(where.Options.Script)
	if err != nil {
		return jsonValue{}, err
	}
	file, err := at.openInWorkspace(script) // only to see that it is inside
	if err != nil {
		return failed(err)
	}
	file.Close()

	answer := runCommand(ctx, child{
		argv:    []string{runtime, resolvePath(at.cfg.dir, script)},
		env:     at.scriptEnvironment(where.Options.PassEnv),
		stdin:   bytes.NewReader(subject.appendTo(nil, false)),
		timeout: timeoutOf(where.TimeoutMS),
	})
	if answer.err != nil {
		return failed(answer.err)
	}
	if answer.status != 0 {
		return failed(fmt.Errorf("it exited with status %d", answer.status))
	}
	reply, err := parseJSON(withoutBOM(answer.output))
	if err != nil {
		return failed(err)
	}
	return reply, nil
}

// argumentsFor gives a tool's arguments from the call or, for a proposal, from an object, once every check has passed.
// An object becomes the proposal's evidence.
func (b *searchService) argumentsFor(
	ctx context.Context, t *toolCall, given jsonValue,
) (jsonValue, []evidenceItem, error) {
	if !t.AcceptsObject && t.Validator.isNull() {
		arguments, err := t.checkArguments(given)
		return arguments, nil, err
	}
	at := b.scopeOf(t.caller, t.who)
	var arguments jsonValue
	var cited []evidenceItem
	var err error
	if t.AcceptsObject {
		arguments, cited, err = at.draftedArguments(ctx, t, given)
	} else {
		arguments, err = t.checkArguments(given)
	}
	if err == nil && !t.Validator.isNull() {
		_, judged := t.withoutRationale(arguments)
		err = at.consult(ctx, t.capability, judged.sorted().named("arguments"))
	}
	if err == nil && cited != nil {
		err = at.cite(cited[0].ID)
	}
	return arguments, cited, err
}
