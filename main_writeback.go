package main

// printSQL prints statements for each of the config's sources, or for the one that --source names.
func (inv *invocation) printSQL(statementsFor func(cfg *config, source string) []string) error {
	cfg, err := loadConfig(inv.configPath())
	if err != nil {
		return err
	}
	sources, all := sortedKeys(cfg.Sources), map[string][]string{}
	if inv.has("source") {
		if sources[0], err = inv.choice("source", sources...); err != nil {
			return err
		}
		sources = sources[:1]
	}
	for _, source := range sources {
		if all[source] = append([]string{}, statementsFor(cfg, source)...); !inv.has("json") {
			inv.say("-- For the source %s", source)
			for _, statement := range all[source] {
				inv.say("%s", statement)
			}
		}
	}
	if inv.has("json") {
		inv.printJSON(map[string]any{"sql": all})
	}
	return nil
}

func runWritebackMigration(inv *invocation) error {
	if engine, err := inv.engine(); err != nil {
		return err
	} else if statement := receiptsDDL(engine, inv.value("schema")); engine != "" && inv.has("json") {
		inv.printJSON(map[string]any{"sql": map[string][]string{engine: {statement}}})
		return nil
	} else if engine != "" {
		inv.say("%s", statement)
		return nil
	} else if inv.has("schema") {
		return errUsage.saying("--schema needs --engine")
	}
	return inv.printSQL(func(cfg *config, source string) (statements []string) {
		for _, schema := range writtenSchemas(cfg, source) {
			statements = append(statements, receiptsDDL(cfg.Sources[source].Engine, schema))
		}
		return statements
	})
}

func runWritebackGrants(inv *invocation) error {
	return inv.printSQL(func(cfg *config, source string) []string {
		user := func(variable string) string {
			if at, err := addressFromEnv(variable, "", cfg.dir); err == nil && !inv.has("create-users") {
				return at.user
			}
			return ""
		}
		return grantsSQL(cfg, source, inv.value("reader", user(cfg.Sources[source].ReadURLEnv), defaultReader),
			inv.value("writer", user(cfg.Sources[source].WriteURLEnv), defaultWriter), inv.has("create-users"))
	})
}
