package main

import (
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"
)

// families is the order of docs/architecture.md. A family may use only those before it.
var families = []string{"protocol", "config", "process", "guard", "store", "handlers", "tool", "search", "mcp", "review", "setup", "diag", "fleet", "tasks", "bench", "ui", "main"}

// declaration is a top-level function, method, variable, constant or type.
type declaration struct {
	name, file string
	uses       map[*declaration]bool
}

func (d *declaration) family() int {
	name, _, _ := strings.Cut(strings.TrimSuffix(d.file, ".go"), "_")
	return slices.Index(families, name)
}

// useGraph counts any mention as a use, called or not. Mentioning a type also uses
// its exported methods, which the standard library may call through an interface.
// Our own interfaces have exported methods only, which the test checks.
var useGraph = sync.OnceValues(func() (map[string]*declaration, error) {
	listed, err := exec.Command("go", "list", "-export", "-deps", "-f", "{{.ImportPath}}={{.Export}}", ".").Output()
	if err != nil {
		return nil, err
	}
	exports := map[string]string{}
	for _, line := range strings.Split(string(listed), "\n") {
		path, file, _ := strings.Cut(line, "=")
		exports[path] = file
	}
	sources, err := exec.Command("go", "list", "-f", `{{join .GoFiles " "}}`, ".").Output()
	if err != nil {
		return nil, err
	}
	set, info := token.NewFileSet(), &types.Info{Defs: map[*ast.Ident]types.Object{}, Uses: map[*ast.Ident]types.Object{}}
	var files []*ast.File
	for _, name := range strings.Fields(string(sources)) {
		file, err := parser.ParseFile(set, name, nil, 0)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	checker := types.Config{Importer: importer.ForCompiler(set, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })}
	own, err := checker.Check("main", set, files, info)
	if err != nil {
		return nil, err
	}

	byName, byObject, bodies := map[string]*declaration{}, map[types.Object]*declaration{}, map[*declaration]ast.Node{}
	declare := func(name *ast.Ident, body ast.Node) {
		d := &declaration{name: name.Name, file: set.Position(name.Pos()).Filename, uses: map[*declaration]bool{}}
		if function, ok := info.Defs[name].(*types.Func); ok {
			d.name = strings.NewReplacer("main.", "", "(", "", "*", "", ")", "").Replace(function.FullName())
		}
		byName[d.name], byObject[info.Defs[name]], bodies[d] = d, d, body
	}
	for _, file := range files {
		for _, top := range file.Decls {
			if function, ok := top.(*ast.FuncDecl); ok {
				declare(function.Name, function)
				continue
			}
			for _, spec := range top.(*ast.GenDecl).Specs {
				if named, ok := spec.(*ast.TypeSpec); ok {
					declare(named.Name, named)
				} else if value, ok := spec.(*ast.ValueSpec); ok {
					for _, name := range value.Names {
						declare(name, value)
					}
				}
			}
		}
	}
	for d, body := range bodies {
		ast.Inspect(body, func(node ast.Node) bool {
			name, _ := node.(*ast.Ident)
			used := info.Uses[name]
			if function, ok := used.(*types.Func); ok {
				used = function.Origin()
			}
			if target := byObject[used]; target != nil {
				d.uses[target] = true
			} else if used != nil && used.Pkg() != nil && (used.Pkg() != own || slices.Contains(writeCredentialFields, used.Name())) {
				outside := used.Pkg().Path() + "." + used.Name()
				if byName[outside] == nil {
					byName[outside] = &declaration{name: outside}
				}
				d.uses[byName[outside]] = true
			}
			if methods, ok := node.(*ast.InterfaceType); ok {
				for _, method := range methods.Methods.List {
					if len(method.Names) > 0 && !method.Names[0].IsExported() {
						err = errInternal.because("%s has an unexported interface method, which this test cannot follow", d.name)
					}
				}
			}
			return true
		})
		if receiver, method, ok := strings.Cut(d.name, "."); ok && token.IsExported(method) {
			byName[strings.Split(receiver, "[")[0]].uses[d] = true
		}
	}
	return byName, err
})

var writeCredentialFields = list("WriteURLEnv", "WritePasswordCommandEnv", "WritePasswordPassEnv")

func loadUseGraph(t *testing.T) map[string]*declaration {
	t.Parallel()
	graph, err := useGraph()
	if err != nil {
		t.Fatal(err)
	}
	return graph
}

func TestFamiliesUseOnlyThoseAboveThem(t *testing.T) {
	for _, d := range loadUseGraph(t) {
		if d.file != "" && d.family() < 0 {
			t.Errorf("%s belongs to no family", d.file)
		}
		for used := range d.uses {
			if used.family() > d.family() {
				t.Errorf("%s (%s) uses %s (%s), which comes later", d.name, d.file, used.name, used.file)
			}
		}
	}
}

func TestMethodsLiveInTheirTypesFamily(t *testing.T) {
	graph := loadUseGraph(t)
	for _, d := range graph {
		receiver, _, isMethod := strings.Cut(d.name, ".")
		if !isMethod || d.file == "" {
			continue
		}
		if owner := graph[strings.Split(receiver, "[")[0]]; owner.family() != d.family() {
			t.Errorf("%s is in %s, and its type in %s", d.name, d.file, owner.file)
		}
	}
}

// route returns the shortest chain of uses from a declaration to a forbidden one, or "".
func route(from *declaration, forbidden func(*declaration) bool) string {
	paths := map[*declaration]string{from: from.name}
	for queue := []*declaration{from}; len(queue) > 0; queue = queue[1:] {
		if forbidden(queue[0]) {
			return paths[queue[0]] + " (" + queue[0].file + ")"
		}
		for _, next := range slices.SortedFunc(maps.Keys(queue[0].uses), func(a, b *declaration) int { return strings.Compare(a.name, b.name) }) {
			if paths[next] == "" {
				paths[next], queue = paths[queue[0]]+" -> "+next.name, append(queue, next)
			}
		}
	}
	return ""
}

// namesInManual gives what stands in backquotes in the tables of a part of docs/architecture.md.
func namesInManual(t *testing.T, from, to string) (names []string) {
	_, part, _ := strings.Cut(string(valueOf(os.ReadFile("docs/architecture.md"))), from)
	part, _, found := strings.Cut(part, to)
	equal(t, from+" is in the manual", found, true)
	for _, row := range regexp.MustCompile(`(?m)^\|.*`).FindAllString(part, -1) {
		for _, name := range regexp.MustCompile("`([\\w.]+)`").FindAllStringSubmatch(row, -1) {
			names = append(names, name[1])
		}
	}
	return names
}

func TestReadingOrderCoversTheCore(t *testing.T) {
	graph := loadUseGraph(t)
	core, err := exec.Command("go", "list", "-tags", "minimal", "-f", `{{join .GoFiles " "}}`, ".").Output()
	equal(t, "go list", err, nil)
	listed := namesInManual(t, "## Reading order", "## The ledger")
	for _, file := range strings.Fields(string(core)) {
		equal(t, file+" is in the reading order", slices.Contains(listed, file), true)
	}
	for _, file := range listed {
		_, err := os.Stat(file)
		equal(t, file, err, nil)
	}
	for _, name := range namesInManual(t, "## One value", "## Reading order") {
		equal(t, name+" is declared", graph[name] != nil || slices.Contains(listed, name), true)
	}
}

// The rules of layout that gofmt does not have.
func TestLinesAreNotPacked(t *testing.T) {
	t.Parallel()
	set := token.NewFileSet()
	for _, name := range valueOf(filepath.Glob("*.go")) {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		for i, line := range strings.Split(string(valueOf(os.ReadFile(name))), "\n") {
			if utf8.RuneCountInString(strings.ReplaceAll(line, "\t", "    ")) > 120 {
				t.Errorf("%s:%d is over 120 columns", name, i+1)
			}
		}
		file, err := parser.ParseFile(set, name, nil, parser.SkipObjectResolution)
		equal(t, name, err, nil)
		for node := range ast.Preorder(file) {
			branch, isIf := node.(*ast.IfStmt)
			if !isIf || branch.Init == nil {
				continue
			}
			if first, assigns := branch.Init.(*ast.AssignStmt); !assigns || first.Tok != token.DEFINE {
				t.Errorf("%s hides a step in the header of an if", set.Position(node.Pos()))
			}
		}
	}
}

func TestPromise1ServerCannotReachAuthority(t *testing.T) {
	graph := loadUseGraph(t)
	inFiles := func(pattern string) func(*declaration) bool {
		return func(d *declaration) bool { matched, _ := filepath.Match(pattern, d.file); return matched }
	}
	named := func(names ...string) func(*declaration) bool {
		return func(d *declaration) bool { return slices.Contains(names, d.name) }
	}
	// A config's validator is the one thing that a server may run or call, and only through the shared runner.
	outsideValidators := func(runner string, primitives ...string) func(*declaration) bool {
		return func(d *declaration) bool {
			return d.uses[graph[runner]] && d.file != "search_validate.go" || d.name != runner && slices.ContainsFunc(primitives, func(name string) bool { return d.uses[graph[name]] })
		}
	}
	// Another way out is the fetch of an identity provider's keys, which is given nothing of a request.
	callsOut := func(d *declaration) bool {
		return d.name != "keySource.load" && outsideValidators("callEndpoint", "net/http.Client")(d)
	}
	// And it may run the command that prints a password of its own, which is given nothing of a request either.
	runsCommand := func(d *declaration) bool {
		return d.name != "passwordCommand.run" && outsideValidators("runCommand", "child.run")(d)
	}
	for _, part := range list("passwordCommand.run", "httpServer.ServeHTTP", "tokenGate.verify", "keySource.load", "configServer.reloadIfChanged") {
		equal(t, "the search from runServe covers "+part, route(graph["runServe"], named(part)) != "", true)
	}
	allowed := namesInManual(t, "### What an MCP server reaches", "### What decides")
	notAllowed := func(d *declaration) bool { return d.file != "" && !slices.Contains(allowed, d.file) }
	equal(t, "a route to a file that docs/architecture.md does not allow", route(graph["runServe"], notAllowed), "")
	equal(t, "main has such a route", route(graph["main"], notAllowed) != "", true)
	for authority, forbidden := range map[string]func(*declaration) bool{
		"a connection that can write, other than its ledger's": func(d *declaration) bool {
			return d.uses[graph["writeLink"]] && d.file != "guard_writelink.go" && !strings.HasPrefix(d.name, "ledgerConn") ||
				d.uses[graph["openWriteLink"]] && d.name != "ledgerConn.connect"
		},
		"a change of a proposal's state": inFiles("store_decide*.go"),
		"the SQL that changes a state":   named("sqlUpdateProposal"),
		"approval and apply":             inFiles("review*.go"),
		"the guarded write":              func(d *declaration) bool { return inFiles("guard_write*.go")(d) && d.file != "guard_writelink.go" },
		"an executor":                    inFiles("handlers*.go"),
		"saved SQL":                      inFiles("guard_saved.go"),
		"an HTTP call":                   callsOut,
		"a handler's runner":             runsCommand,
		"a password's command, other than the reader's and the ledger's": func(d *declaration) bool {
			return d.uses[graph["address.takePasswordFrom"]] && d.name != "readAddress" && d.name != "openSharedLedger"
		},
		"a child process": func(d *declaration) bool {
			return d.name != "child.run" && slices.ContainsFunc(list("os/exec.Command", "os/exec.CommandContext", "os.StartProcess"), func(name string) bool { return d.uses[graph[name]] })
		},
		// Checking the config compares the variables' names. Nothing else may learn them.
		"a write credential": func(d *declaration) bool {
			usesField := slices.ContainsFunc(writeCredentialFields, func(name string) bool { return d.uses[graph["main."+name]] })
			return d.name == "os.Environ" || (usesField || d.uses[graph["fallbackWriteURLEnv"]]) && d.file != "config_check.go"
		},
	} {
		if path := route(graph["runServe"], forbidden); path != "" {
			t.Errorf("the MCP server reaches %s: %s", authority, path)
		}
		// The same search must succeed from the command line, or the check above proves nothing.
		if route(graph["main"], forbidden) == "" {
			t.Errorf("found no route from main to %s", authority)
		}
		if path := route(graph["serveTaskMCP"], forbidden); path != "" {
			t.Errorf("the task queue's MCP server reaches %s: %s", authority, path)
		}
	}
	// Each server has what the other must lack, which shows that these searches can fail too.
	for server, ofTheOther := range map[string]func(*declaration) bool{"runServe": inFiles("*tasks*.go"), "serveTaskMCP": named("newToolbox", "dialect.open")} {
		equal(t, server+" reaches the other's tools", route(graph[server], ofTheOther), "")
		equal(t, "the other reaches them", route(graph[map[string]string{"runServe": "serveTaskMCP", "serveTaskMCP": "runServe"}[server]], ofTheOther) != "", true)
	}
	equal(t, "the scheduler approves or writes", route(graph["scheduler.run"], func(d *declaration) bool {
		return inFiles("review*.go")(d) && d.name != "keyFileVersion" || named("writer.apply", "openHandler")(d)
	}), "")
}

func TestModuleHoldsOnlyTheThreeDrivers(t *testing.T) {
	module, _ := os.ReadFile("go.mod")
	var direct []string
	for _, line := range strings.Split(string(module), "\n") {
		if fields := strings.Fields(strings.TrimPrefix(line, "require")); len(fields) == 2 && strings.HasPrefix(fields[1], "v") {
			direct = append(direct, fields[0])
		}
	}
	equal(t, "modules", joinNames(direct), "github.com/go-sql-driver/mysql, github.com/lib/pq, github.com/mattn/go-sqlite3")
}
