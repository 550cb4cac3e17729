package main

import (
	"net/url"
	"os"
	"slices"
	"strings"
	"time"
)

// auditTarget gets the tools, and a name for the target that holds no secret.
func (inv *invocation) auditTarget() (label string, tools []jsonValue, err error) {
	milliseconds, err := inv.number("timeout-ms", 5000, 1, 600_000)
	timeout, target := time.Duration(milliseconds)*time.Millisecond, inv.value("url", inv.operands...)
	command, isCommand := strings.CutPrefix(target, "stdio:")
	switch given := len(inv.operands) + len(slices.Concat(inv.values["url"], inv.values["stdio"], inv.values["example"], inv.values["mcp-config"])); {
	case err != nil:
		return "", nil, err
	case given != 1:
		return "", nil, errUsage.saying("give one target: a file, a URL, stdio:COMMAND, --mcp-config or --example")
	case inv.has("example"):
		label, err = inv.choice("example", "dangerous-db-mcp")
		example, _ := parseJSON(fixture("audit/dangerous-db-mcp.json"))
		return "example:" + label, example.get("tools").items, err
	case inv.has("mcp-config"):
		tools, err = listClientTools(inv.ctx, inv.value("mcp-config"), inv.list("pass-env"), timeout)
		return inv.value("mcp-config"), tools, err
	case isCommand || inv.has("stdio"):
		argv, err := splitCommand(inv.value("stdio", command))
		if err != nil {
			return "", nil, errUsage.saying("the command %v", err)
		}
		tools, err = listStdioTools(inv.ctx, argv, childEnvironment(inv.list("pass-env")...), timeout)
		return "stdio:" + argv[0], tools, err
	case inv.has("url") || strings.Contains(target, "://"):
		at, err := url.Parse(target)
		if err != nil || at.Scheme != "http" && at.Scheme != "https" {
			return "", nil, errUsage.saying("a URL to audit starts with http:// or https://")
		}
		var headers []jsonValue
		if bearer := strings.TrimSpace(os.Getenv(inv.value("bearer-env", "SYNAPSOR_MCP_AUDIT_BEARER"))); bearer != "" {
			headers = toJSON(map[string]string{"Authorization": "Bearer " + bearer}).items
		}
		tools, err = listHTTPTools(inv.ctx, target, headers, timeout)
		return at.Scheme + "://" + at.Host, tools, err
	}
	tools, err = readToolsFile(target)
	return target, tools, err
}

func runAudit(inv *invocation) error {
	label, tools, err := inv.auditTarget()
	if err != nil {
		return err
	}
	report := auditTools(label, tools)
	if s := report.Summary; inv.has("json") {
		inv.printJSON(report)
	} else {
		for _, f := range report.Findings {
			color := map[string]string{severityHigh: red, severityMedium: yellow, severityLow: bold}[f.Severity]
			inv.say("%s  %s  %s (%s)\n        %s %s", inv.paint(color, (f.Severity + "   ")[:6]), f.Tool, f.Code, joinNames(f.Evidence), f.Message, f.Recommendation)
		}
		inv.say("%s in %s: %d high, %d medium, %d low", plural(s.Tools, "tool"), label, s.High, s.Medium, s.Low)
		inv.note("%s", report.Disclaimer)
	}
	if report.Summary.High > 0 {
		return reported{errCheckFailed.saying("the audit has %s", plural(report.Summary.High, "high finding")).advising("Follow the recommendation under each.")}
	}
	return nil
}
