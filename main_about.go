package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
)

// archivedCommit is filled in by `git archive`, for a build that has no repository to ask.
const archivedCommit = "$Format:%H$"

func runVersion(inv *invocation) error {
	type module struct {
		Path    string `json:"path"`
		Version string `json:"version"`
	}
	about := struct {
		Version  string   `json:"version"`
		Commit   string   `json:"commit"`
		Go       string   `json:"go"`
		Platform string   `json:"platform"`
		Tags     string   `json:"tags"`
		Modules  []module `json:"modules"`
	}{Version: productVersion, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	built, settings := cmp.Or(valueOf(debug.ReadBuildInfo()), new(debug.BuildInfo)), map[string]string{}
	for _, setting := range built.Settings {
		settings[setting.Key] = setting.Value
	}
	about.Commit, about.Tags = cmp.Or(settings["vcs.revision"], "unknown"), settings["-tags"]
	if archivedCommit[0] != '$' {
		about.Commit = archivedCommit
	} else if settings["vcs.modified"] == "true" {
		about.Commit += "-modified"
	}
	rows := [][]string{{"commit", about.Commit}, {"go", about.Go + " " + about.Platform + " " + about.Tags}}
	for _, dependency := range built.Deps {
		about.Modules, rows = append(about.Modules, module{dependency.Path, dependency.Version}), append(rows, []string{dependency.Path, dependency.Version})
	}
	if inv.has("json") {
		inv.printJSON(about)
		return nil
	}
	inv.say("%s %s", productName, productVersion)
	inv.table(rows)
	return nil
}

// Each script hands the line so far back to this program, so it never goes out of date. Where that offers nothing, the shell offers files.
var completionScripts = map[string]string{
	"bash": `_countersign() { COMPREPLY=($("$1" completion --line "${COMP_LINE:0:COMP_POINT}")); }
complete -o default -F _countersign countersign`,
	"zsh": `_countersign() { compadd -- $("$words[1]" completion --line "$words[1,CURRENT]") || _files; }
compdef _countersign countersign`,
	"fish": `complete -c countersign -a '(countersign completion --line (commandline -cp))'`,
}

func runCompletion(inv *invocation) error {
	if inv.has("line") {
		for _, word := range completions(commandTable(), inv.value("line")) {
			inv.say("%s", word)
		}
		return nil
	}
	script := completionScripts[cmp.Or(inv.operands...)]
	if script == "" {
		return errUsage.saying("completion needs one of: %s", joinNames(sortedKeys(completionScripts)))
	}
	fmt.Fprintln(inv.out, script)
	return nil
}

// completions gives the commands' words, or the command's flags, that could finish a line.
func completions(table []command, line string) (offers []string) {
	args := strings.Fields(line + ".")
	args, begun := args[min(1, len(args)-1):len(args)-1], strings.TrimSuffix(args[len(args)-1], ".")
	typed := new(invocation)
	if typed.findCommand(table, args); typed.command != nil && strings.HasPrefix(begun, "-") {
		for _, f := range slices.Concat(typed.command.flags, everyCommandsFlags) {
			offers = append(offers, "--"+f.name)
		}
	}
	for _, c := range table {
		if name := strings.Fields(c.name); len(name) > len(args) && slices.Equal(name[:len(args)], args) {
			offers = append(offers, name[len(args)])
		}
	}
	return slices.DeleteFunc(uniqueNames(offers), func(offer string) bool { return !strings.HasPrefix(offer, begun) })
}
