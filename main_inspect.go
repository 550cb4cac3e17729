package main

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// readVariable names the variable of the read URL. A URL on the command line is put into the default one, for this process only.
func (inv *invocation) readVariable(fallback string) (string, error) {
	variable, url := inv.value("from-env", fallback), inv.value("from")
	if inv.command.name == "inspect" {
		url = inv.value("from", inv.operands...)
	}
	if variable != "" && !isIdentifier(variable) {
		return "", errUsage.saying("--from-env takes the name of a variable, not its value")
	} else if url != "" && inv.has("from-env") {
		return "", errUsage.saying("give a URL or --from-env, not both")
	} else if url != "" {
		variable = cmp.Or(variable, defaultReadURLEnv)
		os.Setenv(variable, url)
	}
	return variable, nil
}

func (inv *invocation) engine() (string, error) {
	engine, err := inv.choice("engine", "auto", enginePostgres, engineMySQL, engineSQLite, "mariadb")
	return map[string]string{"mariadb": engineMySQL, enginePostgres: engine, engineMySQL: engine, engineSQLite: engine}[engine], err
}

func (inv *invocation) inspect(variable string) (*inspection, error) {
	engine, err := inv.engine()
	if err != nil {
		return nil, err
	}
	path := inv.value("output", defaultConfigPath)
	if inv.command.name == "inspect" {
		path = inv.configPath()
	}
	at, err := addressFromEnv(variable, engine, filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	cfg, _, err := readLeniently(path)
	if err != nil && !errors.Is(err, errConfigMissing) { // since its blacklist cannot be known
		return nil, err
	}
	return inspectDatabase(inv.ctx, at, inv.value("schema"), inv.list("marker"), cfg.Blacklist)
}

func runInspect(inv *invocation) error {
	if len(inv.operands) == 0 && !slices.ContainsFunc([]string{"from", "from-env", "engine", "schema", "table", "marker"}, inv.has) {
		return runSnapshot(inv)
	} else if i := slices.IndexFunc(snapshotFlags, func(f flag) bool { return inv.has(f.name) }); i >= 0 {
		return errUsage.saying("--%s is for the workspace's snapshot, which takes no database", snapshotFlags[i].name)
	}
	variable, err := inv.readVariable(defaultReadURLEnv)
	if err != nil {
		return err
	} else if !inv.has("from-env") && os.Getenv(variable) == "" {
		return errUsage.saying("name the database with --from-env NAME, or give its URL")
	}
	found, err := inv.inspect(variable)
	if err != nil {
		return err
	} else if inv.has("table") {
		t, err := found.table("", inv.value("table"))
		if err != nil {
			return err
		}
		found.Tables = []inspectedTable{*t}
	}
	if inv.has("json") {
		inv.printJSON(found)
		return nil
	}
	inv.printInspection(found)
	inv.note("Next: %s onboard db --from-env %s", productName, variable)
	return nil
}

func (c *console) printInspection(found *inspection) {
	c.say("%s %s, as %s: %s\n", found.Engine, found.ServerVersion, cmp.Or(found.CurrentUser, "the file's reader"), plural(len(found.Tables), "table"))
	rows := [][]string{{"TABLE", "KEY", "TENANT?", "VERSION?", "TO REVIEW"}}
	for _, t := range found.Tables {
		s := t.Suggestions
		review := slices.DeleteFunc(t.columnNames(), func(name string) bool { return slices.Contains(s.Visible, name) })
		row := []string{t.Schema + "." + t.Name + strings.TrimSuffix(" ("+t.Type+")", " (table)")}
		for _, names := range [][]string{t.PrimaryKey, s.Tenant, s.Conflict, review} {
			row = append(row, cmp.Or(joinNames(names), "-"))
		}
		if rows = append(rows, row); len(s.Unsupported) > 0 {
			row[4] += "; not supported: " + joinNames(s.Unsupported)
		}
	}
	if len(found.Tables) > 0 {
		c.table(rows)
		c.say("")
	}
	for _, warning := range found.Warnings {
		c.note("%s %s", c.paint(yellow, "warning:"), warning)
	}
}
