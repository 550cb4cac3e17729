package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func needProgram(t testing.TB, name string) {
	if _, err := exec.LookPath(name); err != nil {
		skipOutsideCI(t, name+" is not installed")
	}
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
