package main

import (
	"bufio"
	"bytes"
	"database/sql"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

type object = map[string]any

const hiddenMarker = "HIDDEN-MARKER"

// workspace is a folder with a config and a store, over a new database that holds a few invoices.
// The product runs in it as a child process, as it does for a user.
type workspace struct {
	testing.TB
	engine, dir, schema string
	server              *testServer
	db                  *sql.DB
	shared              *workspace // the ledger's database, if it is not a file
	env                 map[string]string
	config              object
	fee, note           object // two of the capabilities
}

// These two have a SQLite source. One has its ledger in PostgreSQL, and the other is for tests of the ledger as a file.
const sharedLedger, fileLedger = "shared-ledger", "file-ledger"

// onEngines runs one test on each of the engines, or on all. A test on SQLite runs with each kind of ledger.
func onEngines(t *testing.T, test func(w *workspace), engines ...string) {
	t.Parallel()
	if engines == nil {
		engines = allEngines
	}
	if slices.Contains(engines, "sqlite") {
		engines = append(slices.Clip(engines), sharedLedger)
	}
	for _, engine := range engines {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			test(newWorkspace(t, engine))
		})
	}
}

func (w *workspace) family() string {
	return map[string]string{"sqlite": "sqlite", "postgres": "postgres", "pgbouncer": "postgres", "mysql": "mysql", "mariadb": "mysql"}[strings.Split(w.engine, "-")[0]]
}

// pick chooses by family of engine.
func (w *workspace) pick(postgres, mysql, sqlite string) string {
	return map[string]string{"postgres": postgres, "mysql": mysql, "sqlite": sqlite}[w.family()]
}

func newWorkspace(t testing.TB, engine string) *workspace {
	w := &workspace{TB: t, engine: engine, dir: t.TempDir(), env: map[string]string{"SYNAPSOR_TENANT_ID": "acme", "SYNAPSOR_PRINCIPAL": "agent"}}
	if engine == sharedLedger || engine == fileLedger {
		w.engine = "sqlite"
	}
	if w.createDatabase(); engine == sharedLedger {
		w.shareLedger("postgres")
	}
	w.sql(`CREATE TABLE invoices (id varchar(64) PRIMARY KEY, tenant_id varchar(64) NOT NULL, status varchar(20) NOT NULL,
			fee integer NOT NULL, note varchar(500), memo varchar(64), updated_at ` + w.pick("timestamptz", "datetime(6)", "DATETIME") + ` NOT NULL);
		INSERT INTO invoices VALUES ('A', 'acme', 'open', 55, NULL, 'HIDDEN-MARKER', '2026-06-20 14:31:08.920997'),
			('B', 'acme', 'open', 42, NULL, 'HIDDEN-MARKER', '2026-06-20 14:31:08'), ('Z', 'other', 'open', 99, NULL, 'HIDDEN-MARKER', '2026-06-20 14:31:08')`)
	w.config = object{
		"version": 1, "mode": "review", "trusted_context": object{"provider": "environment"}, "capabilities": []object{},
		"sources": object{"app": object{"engine": w.family(), "read_url_env": "READ_URL", "write_url_env": "WRITE_URL", "statement_timeout_ms": 20000}},
	}
	const visible = "id status fee note updated_at"
	w.add("app.read", "invoices", visible, "")
	w.fee, w.note = w.add("app.fee", "invoices", visible, "fee"), w.add("app.note", "invoices", visible, "note")
	w.fee["args"].(object)["value"] = object{"type": "number"}
	return w
}

func (w *workspace) createDatabase() {
	if w.engine == "sqlite" {
		path := filepath.Join(w.dir, "app.db")
		w.db, _ = sql.Open("sqlite3", path+"?_sync=off")
		w.schema, w.env["READ_URL"], w.env["WRITE_URL"] = "main", "sqlite://"+path, "sqlite://"+path
		w.Cleanup(func() { w.db.Close() })
		return
	}
	name := "countersign_" + randomHex(6)
	w.server = needServer(w, w.engine)
	admin := w.server.open("")
	w.db = admin
	w.sql("CREATE DATABASE " + name)
	w.db, w.schema = w.server.open(name), w.pick("public", name, "")
	w.Cleanup(func() {
		w.db.Close()
		admin.Exec("DROP DATABASE " + name + w.pick(" WITH (FORCE)", "", ""))
		admin.Close()
	})
	w.sql(strings.NewReplacer("READER", readerName, "WRITER", writerName, "NAME", name).Replace(w.pick(
		"GRANT CREATE ON SCHEMA public TO WRITER; ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO READER; ALTER DEFAULT PRIVILEGES GRANT SELECT, UPDATE ON TABLES TO WRITER",
		"GRANT SELECT ON NAME.* TO READER; GRANT SELECT, INSERT, UPDATE, CREATE ON NAME.* TO WRITER", "")))
	w.env["READ_URL"] = fmt.Sprintf("%s://%s:%s@%s/%s", w.family(), readerName, readerPassword, w.server.host, name)
	w.env["WRITE_URL"] = fmt.Sprintf("%s://%s:%s@%s/%s", w.family(), writerName, writerPassword, w.server.host, name)
}

// shareLedger puts the ledger in a new PostgreSQL database, whose writer owns it.
func (w *workspace) shareLedger(engine string) {
	w.shared = &workspace{TB: w.TB, engine: engine, env: map[string]string{}}
	w.shared.createDatabase()
	w.env["LEDGER_URL"], w.env["SYNAPSOR_LOCAL_STORE"] = w.shared.env["WRITE_URL"], "env:LEDGER_URL"
}

// export gives this process one of the workspace's variables, under a name that no parallel test uses.
func (w *workspace) export(name string) string {
	unique := strings.ToUpper(name + "_" + randomHex(6))
	os.Setenv(unique, w.env[name])
	return unique
}

// store opens the ledger in this process.
func (w *workspace) store() *ledger {
	path := w.path(defaultStorePath)
	if w.shared != nil {
		path = sharedStorePrefix + w.export("LEDGER_URL")
	}
	store, err := createLedger(path)
	equal(w, "opening the ledger", err, nil)
	w.Cleanup(func() { store.close() })
	return store
}

// add declares a capability that takes `id` and, given a column, proposes `value` for it.
func (w *workspace) add(name, table, visible, column string) object {
	c := object{
		"name": name, "kind": "read", "source": "app", "args": object{"id": object{"type": "string"}}, "lookup": object{"id_from_arg": "id"},
		"target": object{"schema": w.schema, "table": table, "primary_key": "id", "tenant_key": "tenant_id"}, "visible_columns": strings.Fields(visible),
	}
	if column != "" {
		c["args"].(object)["value"] = object{"type": "string"}
		c["kind"], c["patch"], c["allowed_columns"] = "proposal", object{column: object{"from_arg": "value"}}, []string{column}
		if c["conflict_guard"] = (object{"column": "version"}); table == "invoices" {
			c["conflict_guard"] = object{"column": "updated_at"}
		}
	}
	w.config["capabilities"] = append(w.config["capabilities"].([]object), c)
	return c
}

// addCounters makes a table whose version counts its updates, and a tool that sets n.
func (w *workspace) addCounters(rows int) object {
	values := make([]string, rows)
	for i := range values {
		values[i] = fmt.Sprintf("(%d, 'acme', %d, 0)", i, i)
	}
	w.sql("CREATE TABLE counters (id integer PRIMARY KEY, tenant_id varchar(9), n integer, version integer); INSERT INTO counters VALUES " + strings.Join(values, ","))
	return w.add("app.count", "counters", "id n version", "n")
}

func (w *workspace) setTimeout(milliseconds int) {
	w.config["sources"].(object)["app"].(object)["statement_timeout_ms"] = milliseconds
}

func (w *workspace) sql(statements string) {
	w.Helper()
	if _, err := w.db.Exec(statements); err != nil {
		w.Fatalf("%v in %s", err, statements)
	}
}

// rows gives a query's result as text: cells joined by spaces, rows by semicolons.
func (w *workspace) rows(query string) string { w.Helper(); return queryText(w, w.db, query) }

func queryText(t testing.TB, db *sql.DB, query string) string {
	t.Helper()
	rows, err := db.Query(query)
	if err != nil {
		t.Fatalf("%v in %s", err, query)
	}
	defer rows.Close()
	names, _ := rows.Columns()
	var lines []string
	for rows.Next() {
		values, targets, texts := make([]sql.NullString, len(names)), make([]any, len(names)), make([]string, len(names))
		for i := range values {
			targets[i] = &values[i]
		}
		rows.Scan(targets...)
		for i, value := range values {
			if texts[i] = value.String; !value.Valid {
				texts[i] = "NULL"
			}
		}
		lines = append(lines, strings.Join(texts, " "))
	}
	return strings.Join(lines, "; ")
}

func (w *workspace) wantRows(query, want string) { w.Helper(); equal(w, query, w.rows(query), want) }

func (w *workspace) wantFees(want string) {
	w.Helper()
	w.wantRows("SELECT fee FROM invoices ORDER BY id", want)
}

func (w *workspace) path(name string) string { return filepath.Join(w.dir, name) }

func (w *workspace) save(name, content string) string {
	w.Helper()
	if err := writeFile(w.path(name), []byte(content), 0o700); err != nil {
		w.Fatal(err)
	}
	return w.path(name)
}

func (w *workspace) load(name string) string {
	w.Helper()
	data, err := os.ReadFile(w.path(name))
	if err != nil {
		w.Fatal(err)
	}
	return string(data)
}

// ledgerDB opens the store behind the product's back.
func (w *workspace) ledgerDB() *sql.DB {
	if w.shared != nil {
		return w.store().db
	}
	db, _ := sql.Open("sqlite3", w.path(defaultStorePath))
	w.Cleanup(func() { db.Close() })
	return db
}

func (w *workspace) editLedger(statement string, args ...any) {
	w.Helper()
	if changed, err := executeCounting(w.ledgerDB(), statement, args...); err != nil || changed == 0 {
		w.Fatalf("%s changed %d rows: %v", statement, changed, err)
	}
}

// command saves the config and prepares a run. Leading NAME=value arguments are variables.
func (w *workspace) command(args ...string) *exec.Cmd {
	if old, _ := os.ReadFile(w.path(defaultConfigPath)); w.config != nil && !bytes.Equal(old, marshal(w.config)) {
		w.save(defaultConfigPath, string(marshal(w.config)))
	}
	env := []string{"PATH=" + os.Getenv("PATH"), "HOME=" + w.dir, "GORACE=atexit_sleep_ms=0 halt_on_error=1", "GOCOVERDIR=" + os.Getenv("GOCOVERDIR")}
	for name, value := range w.env {
		env = append(env, name+"="+value)
	}
	for ; strings.Contains(args[0], "=") && args[0][0] != '-'; args = args[1:] {
		env = append(env, args[0])
	}
	self, _ := os.Executable()
	command := exec.CommandContext(w.Context(), self, args...)
	command.Dir, command.Env = w.dir, env
	return command
}

type finished struct {
	t        testing.TB
	exit     int
	out, err string
}

// json fails the test unless the whole output is one JSON document.
func (f finished) json() jsonValue {
	f.t.Helper()
	value, err := parseJSON([]byte(f.out))
	if err != nil {
		f.t.Fatalf("the output is not JSON: %v\n%s%s", err, f.out, f.err)
	}
	return value
}

// start returns the command and a function that waits for it.
func (w *workspace) start(args ...string) (*exec.Cmd, func() finished) {
	var out, errs bytes.Buffer
	command := w.command(args...)
	command.Stdout, command.Stderr = &out, &errs
	if err := command.Start(); err != nil {
		w.Fatal(err)
	}
	return command, func() finished {
		command.Wait()
		return finished{t: w.TB, exit: command.ProcessState.ExitCode(), out: out.String(), err: errs.String()}
	}
}

func (w *workspace) run(args ...string) finished {
	_, wait := w.start(args...)
	return wait()
}

func (w *workspace) ok(args ...string) finished {
	w.Helper()
	done := w.run(args...)
	if done.exit != 0 {
		w.Fatalf("%v exited %d:\n%s%s", args, done.exit, done.out, done.err)
	}
	return done
}

// fails requires the error's code, and the exit status that the error table gives it.
func (w *workspace) fails(want *fault, args ...string) finished {
	w.Helper()
	done := w.run(args...)
	if done.exit != want.exit || !strings.Contains(done.err, "["+want.code+"]") {
		w.Fatalf("%v: want %s and exit %d, got exit %d:\n%s%s", args, want.code, want.exit, done.exit, done.out, done.err)
	}
	return done
}

func (w *workspace) propose(tool string, id, value any) string {
	w.Helper()
	return w.ok("propose", tool, "--json", string(marshal(object{"id": id, "value": value}))).json().get("proposal_id").text
}

func (w *workspace) approve(id string) string {
	w.Helper()
	w.ok("proposals", "approve", id, "--actor", "dana", "--yes")
	return id
}

func (w *workspace) approved(tool string, id, value any) string {
	w.Helper()
	return w.approve(w.propose(tool, id, value))
}

func (w *workspace) applies(id, status string) {
	w.Helper()
	equal(w, "status", w.ok("apply", id, "--json").json().get("status").text, status)
}

func (w *workspace) state(id string) proposalState {
	w.Helper()
	return proposalState(w.ok("proposals", "show", id, "--json").json().get("proposal").get("state").text)
}

func (w *workspace) wantState(id string, want proposalState) {
	w.Helper()
	equal(w, "state", w.state(id), want)
}

// session is a running `mcp serve`.
type session struct {
	testing.TB
	child      *exec.Cmd
	stdin      io.WriteCloser
	lines      chan string
	stderr     bytes.Buffer
	transcript strings.Builder
	lastID     int
}

// serve keeps the config as it is now, whatever the test changes next. A server from session takes up changes.
func (w *workspace) serve(variables ...string) *session {
	if w.config != nil {
		own := w.save("served-"+randomHex(4)+".json", string(marshal(w.config)))
		variables = append([]string{"SYNAPSOR_MCP_CONFIG=" + own}, variables...)
	}
	return w.session(append(variables, "mcp", "serve")...)
}

func (w *workspace) session(args ...string) *session {
	s := &session{TB: w, child: w.command(args...), lines: make(chan string, 10000)}
	s.stdin, _ = s.child.StdinPipe()
	stdout, child, _ := os.Pipe()
	s.child.Stdout, s.child.Stderr = child, &s.stderr
	if err := s.child.Start(); err != nil {
		w.Fatal(err)
	}
	child.Close()
	go func() {
		defer close(s.lines)
		defer stdout.Close()
		for reader := bufio.NewReader(stdout); ; {
			line, err := reader.ReadString('\n')
			if err != nil {
				return
			}
			s.lines <- line
		}
	}()
	w.Cleanup(func() { s.close() })
	return s
}

// close ends the input, and returns the exit status.
func (s *session) close() int {
	s.stdin.Close()
	s.child.Wait()
	return s.child.ProcessState.ExitCode()
}

func (s *session) write(line string) { io.WriteString(s.stdin, line+"\n") }

func (s *session) send(method string, params any) int {
	s.lastID++
	line, _ := json.Marshal(object{"jsonrpc": "2.0", "id": s.lastID, "method": method, "params": params})
	s.write(string(line))
	return s.lastID
}

func (s *session) sendCall(tool string, arguments object) int {
	return s.send("tools/call", object{"name": tool, "arguments": arguments})
}

func (s *session) receive() jsonValue {
	s.Helper()
	select {
	case line := <-s.lines:
		s.transcript.WriteString(line)
		message, err := parseJSON([]byte(line))
		if err != nil {
			s.close()
			s.Fatalf("the server wrote %q: %v\n%s", line, err, s.stderr.String())
		}
		return message
	case <-time.After(60 * time.Second):
		s.Fatal("the server did not answer")
		return jsonValue{}
	}
}

func (s *session) request(method string, params any) jsonValue {
	s.Helper()
	id := s.send(method, params)
	reply := s.receive()
	equal(s, "reply id", reply.get("id").text, fmt.Sprint(id))
	return reply
}

// try returns a tool's payload, which has a code if the call was refused.
func (s *session) try(tool string, arguments object) jsonValue {
	s.Helper()
	result := s.request("tools/call", object{"name": tool, "arguments": arguments}).get("result")
	payload := result.get("structuredContent")
	equal(s, "text content", result.get("content").items[0].get("text").text, text(payload))
	equal(s, "isError", result.get("isError").text == "true", payload.member("code") != nil)
	return payload
}

func (s *session) call(tool string, arguments object) jsonValue {
	s.Helper()
	payload := s.try(tool, arguments)
	if payload.member("code") != nil {
		s.close()
		s.Fatalf("%s %v was refused: %s\n%s", tool, arguments, text(payload), s.stderr.String())
	}
	return payload
}

func (s *session) refuses(want *fault, tool string, arguments object) jsonValue {
	s.Helper()
	payload := s.try(tool, arguments)
	if payload.get("code").text != want.code {
		s.Errorf("%s %v: want %s, got %s", tool, arguments, want.code, text(payload))
	}
	return payload
}

func (s *session) resource(uri string) jsonValue {
	s.Helper()
	contents := s.request("resources/read", object{"uri": uri}).get("result").get("contents").items
	if len(contents) != 1 {
		s.Fatalf("%s could not be read", uri)
	}
	return mustParse(s, contents[0].get("text").text)
}

func text(v jsonValue) string { return string(v.appendTo(nil, false)) }

func mustParse(t testing.TB, document string) jsonValue {
	t.Helper()
	value, err := parseJSON([]byte(document))
	if err != nil {
		t.Fatalf("%v in %s", err, document)
	}
	return value
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func contains(t testing.TB, whole string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(whole, part) {
			t.Fatalf("%q is missing from:\n%s", part, whole)
		}
	}
}

func lacks(t testing.TB, whole string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(whole, part) {
			t.Fatalf("%q must not be in:\n%s", part, whole)
		}
	}
}

func eventually(t testing.TB, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !happened(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting until " + what)
		}
	}
}

// paths saves the config as the next command would.
func (w *workspace) paths() { w.command("help") }

func (w *workspace) saveQuery(path, content string) {
	os.MkdirAll(filepath.Dir(w.path(path)), 0o700)
	w.save(path, content)
}

// fullBuild guards the lines of a core test that look at the same thing through an extra, such as doctor.
const fullBuild = buildName == "full"

// choose evaluates both of its choices.
func choose[T any](condition bool, then, otherwise T) T {
	if condition {
		return then
	}
	return otherwise
}
