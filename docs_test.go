package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// shellBlocks joins the shell commands of a page.
func shellBlocks(t testing.TB, page string) (script string) {
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(valueOf(os.ReadFile(page))), -1) {
		script += block[1]
	}
	contains(t, script, productName)
	return script
}

func needProgram(t testing.TB, name string) {
	if _, err := exec.LookPath(name); err != nil {
		skipOutsideCI(t, name+" is not installed")
	}
}

// .ci/run runs the two commands that start with go.
func TestReadmeCommands(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql("DROP TABLE invoices; " + strings.ReplaceAll(string(valueOf(os.ReadFile("fixtures/demo/app.sql"))), "DATETIME", "timestamptz"))
		script := strings.NewReplacer("postgres://reader:...@localhost/app", w.env["READ_URL"], "postgres://writer:...@localhost/app", w.env["WRITE_URL"], "\ngo test", "\n#", "go run", "#").Replace(shellBlocks(w, "README.md"))
		w.config, w.env = nil, nil
		screen, err := w.onTerminal("yes\nyes\n", "sh -e "+w.save("readme.sh", script))
		equal(w, screen, err, nil)
		contains(w, w.load(".mcp.json"), `"serve"`)
		w.wantRows("SELECT id FROM invoices WHERE late_fee_cents = 0", "INV-3001")
	}, "postgres")
}

func TestTutorialCommands(t *testing.T) {
	t.Parallel()
	needProgram(t, "sqlite3")
	output, err := emptyWorkspace(t).shell(shellBlocks(t, "docs/tutorial.md") + "sqlite3 shop.db 'SELECT id, status, version FROM orders'")
	equal(t, output, err, nil)
	contains(t, output, "ROW_NOT_FOUND", "already_applied", "exit status 3", "1|paid|3\n2|on_hold|2\n3|paid|1")
	lacks(t, output, "a@example.com")
}

func TestCommandReferenceFixture(t *testing.T) {
	page := "# Command reference\n\nThis page is generated from the command table. [Commands](commands.md) has the JSON shapes and exit statuses.\n" +
		"Every command also takes `--help`, and `--recovery` for [a plan](diagnostics.md) if it fails. Many take these:\n"
	rows := func(flags []flag) {
		if len(flags) > 0 {
			page += "\n| Flag | |\n|---|---|\n"
		}
		for _, f := range flags {
			page += fmt.Sprintf("| `--%s` | %s |\n", strings.ReplaceAll(strings.TrimSpace(f.name+" "+f.placeholder), "|", `\|`), f.help)
		}
	}
	common := ledgerFlags()
	rows(common)
	listedUnder := map[string]string{}
	for _, c := range commandTable() {
		page += fmt.Sprintf("\n## %s\n\n%s. It %s.\n\n    %s %s\n", strings.TrimSpace(c.name+" "+c.operands), c.summary, c.risk, productName, c.example)
		var own []flag
		var shared []string
		for _, f := range c.flags {
			if slices.Contains(common, f) {
				shared = append(shared, "`--"+f.name+"`")
			} else {
				own = append(own, f)
			}
		}
		if first := listedUnder[fmt.Sprint(own)]; first != "" && len(own) > 3 {
			shared = append(shared, "and the other flags of `"+first+"`")
		} else {
			listedUnder[fmt.Sprint(own)] = c.name
			rows(own)
		}
		if shared != nil {
			page += "\nIt takes " + joinNames(shared) + ".\n"
		}
	}
	golden(t, "docs/reference.md", []byte(page))
}

func TestLinksInTheManualLeadSomewhere(t *testing.T) {
	pages, readme := slices.Concat(valueOf(filepath.Glob("*.md")), valueOf(filepath.Glob("docs/*.md"))), string(valueOf(os.ReadFile("README.md")))
	for _, page := range pages {
		if strings.HasPrefix(page, "docs/") {
			contains(t, readme, "("+page+")")
		}
		for _, link := range regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`).FindAllStringSubmatch(string(valueOf(os.ReadFile(page))), -1) {
			target := choose(link[1] == "", page, filepath.Join(filepath.Dir(page), link[1]))
			heading := regexp.MustCompile(`(?im)^#+ ` + strings.ReplaceAll(link[2], "-", `\W+`) + `$`)
			if _, err := os.Stat(target); err != nil || link[2] != "" && !heading.Match(valueOf(os.ReadFile(target))) {
				t.Errorf("%s: %s leads nowhere", page, link[0])
			}
		}
	}
}
