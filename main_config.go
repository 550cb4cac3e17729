package main

func runConfigValidate(inv *invocation) error {
	var report configReport
	var cfg *config
	document, err := readConfigDocument(inv.configPath())
	if err == nil {
		cfg, report = checkConfig(document)
	} else if failure := asFault(err); inv.has("json") {
		report = configReport{Errors: []violation{{Path: "$", Code: failure.code, Message: failure.Error()}}, Warnings: []violation{}}
	}
	if inv.has("json") {
		inv.printJSON(report)
	} else {
		for _, v := range report.Errors {
			inv.say("%s    %s [%s]", inv.paint(red, "error"), v, v.Code)
		}
		for _, v := range report.Warnings {
			inv.say("%s  %s [%s]", inv.paint(yellow, "warning"), v, v.Code)
		}
	}
	switch {
	case err != nil:
		return reported{asFault(err)}
	case !report.OK:
		return reported{report.refusal(cfg).because("").saying("%s has %s", inv.configPath(), plural(len(report.Errors), "error")).advising("Correct them; docs/config.md describes every key.")}
	case !inv.has("json"):
		inv.say("config valid: %s", inv.configPath())
	}
	return nil
}

// runConfigShow prints only a valid config, since an invalid one may hold a URL.
func runConfigShow(inv *invocation) error {
	if _, err := loadConfig(inv.configPath()); err != nil {
		return err
	}
	document, err := readConfigDocument(inv.configPath())
	if err != nil {
		return err
	}
	inv.printJSON(redactConfig(document, inv.has("redacted")))
	return nil
}

func runConfigSchema(inv *invocation) error {
	_, err := inv.out.Write(schemaText("config.v1"))
	return err
}
