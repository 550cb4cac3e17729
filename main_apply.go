package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"
)

func (inv *invocation) runner() string {
	return strings.ToValidUTF8(inv.value("runner", os.Getenv("SYNAPSOR_RUNNER_ID"), "local_runner"), "?")
}

func runWritebackJob(inv *invocation) error {
	seconds, err := strconv.Atoi(inv.value("lease-seconds", "300"))
	if err != nil {
		return errUsage.saying("--lease-seconds takes a whole number")
	}
	cfg, store, p, err := inv.openProposal()
	if err != nil {
		return err
	}
	return inv.export("writeback_job_id", asJSON(func() (any, error) {
		return issueJob(cfg, store, p.ID, inv.value("project", "local"), inv.runner(), time.Duration(min(max(seconds, 15), 3600))*time.Second)
	}))
}

func runApply(inv *invocation) error {
	if len(inv.operands)+len(inv.values["proposal"])+len(inv.values["job"]) != 1 {
		return errUsage.saying("give exactly one of an ID, --proposal ID and --job FILE")
	} else if inv.has("trust-job") && !inv.has("job") {
		return errUsage.saying("--trust-job goes with --job")
	}
	dryRun, err := strconv.ParseBool(cmp.Or(os.Getenv("SYNAPSOR_DRY_RUN"), "false"))
	if err != nil {
		return errUsage.saying("SYNAPSOR_DRY_RUN must be true or false")
	}
	outcome := inv.apply(&applier{runner: inv.runner(), dryRun: dryRun || inv.has("dry-run"), retry: inv.has("retry")})
	if inv.has("json") {
		inv.printJSON(outcome)
	} else {
		inv.printOutcome(outcome)
	}
	if inv.has("result") && outcome.receipt != nil {
		if err := writeExport(inv.value("result"), "runner_id", asJSON(func() (any, error) { return outcome.receipt.legacy(), nil })); err != nil && outcome.fault == nil {
			return reported{asFault(err).saying("the change is %s, but its result could not be saved", outcome.status)}
		}
	}
	if outcome.fault != nil {
		return reported{outcome.fault.advising("%s", strings.ReplaceAll(outcome.fault.next, " ID", " "+cmp.Or(outcome.proposalID, "ID"))).concerning(faultSubject{proposal: outcome.proposalID})}
	}
	return nil
}

func (inv *invocation) apply(a *applier) applyOutcome {
	defer a.close()
	var err error
	if !inv.has("job") {
		id := inv.value("proposal", inv.operands...)
		if a.cfg, err = loadConfig(inv.configPath()); err == nil {
			a.store, err = inv.openStore(a.cfg)
		}
		if err == nil {
			id, err = a.store.resolveID(id)
		}
		if err != nil {
			return notApplied("", err)
		}
		return a.applyProposal(inv.ctx, id)
	}
	job, err := readJobFile(inv.value("job"))
	if err == nil {
		a.cfg, err = inv.optionalConfig()
	}
	if err == nil {
		a.store, err = inv.openStore(a.cfg)
	}
	if err != nil && !errors.Is(err, errNoStore) {
		return notApplied("", err)
	}
	return a.applyJob(inv.ctx, job, inv.has("trust-job"))
}

func runValidate(inv *invocation) error {
	if inv.has("job") == (len(inv.operands) == 1) {
		return errUsage.saying("give either a FILE or --job FILE")
	}
	document, err := readJSONFile(inv.value("job", inv.operands...))
	schema := documentSchema(document)
	switch {
	case err != nil:
		return fileFault(err)
	case inv.has("job") || strings.HasPrefix(schema, "writeback-job"):
		if _, err := parseJob(document); err != nil {
			return err
		}
	case schema == "":
		return errDocumentInvalid.because("it has no known schema_version or protocol_version")
	default:
		if found := checkSchema(schema, &document); found != nil {
			return errDocumentInvalid.because("%s", joinViolations(found))
		}
	}
	if inv.has("json") {
		inv.printJSON(map[string]any{"ok": true, "schema": schema})
	} else {
		kind, _, _ := strings.Cut(strings.TrimPrefix(schema, "writeback-"), ".")
		inv.say("%s valid", kind)
	}
	return nil
}

func runHandlerTest(inv *invocation) error {
	cfg, err := loadConfig(inv.configPath())
	if err != nil {
		return err
	}
	name := cmp.Or(inv.operands...)
	at := slices.IndexFunc(cfg.Capabilities, func(c capability) bool {
		return c.proposes() && cfg.executorFor(&c).Type != executorSQL && (name == "" || name == c.Name || name == c.Executor)
	})
	if at < 0 {
		return errHandlerSetup.saying("no such capability uses a handler").advising("Declare it under executors, and name it as a proposal capability's executor.")
	}
	c := &cfg.Capabilities[at]
	request := sampleRequest(cfg, c)
	if inv.has("print-request") {
		inv.printJSON(request)
		return nil
	} else if inv.has("request") {
		if request, err = readHandlerRequest(inv.value("request")); err != nil {
			return err
		} else if !request.DryRun && cfg.Reviewers != nil {
			return errNeedsSignature.because("a real test request would pass for an approved one").advising("Test with a config that lists no reviewers, against a development handler.")
		}
	}
	h, err := openHandler(cfg.executorFor(c))
	if err != nil {
		return err
	}
	checks := h.check(inv.ctx, request)
	if inv.has("json") {
		inv.printJSON(map[string]any{"ok": allPassed(checks), "executor": c.Executor, "checks": checks})
	} else {
		inv.say("%s, as called for %s", inv.paint(bold, c.Executor), c.Name)
		inv.printChecks(checks)
	}
	if !allPassed(checks) {
		return reported{errCheckFailed.saying("the handler's reply is not right").advising("docs/handlers.md describes the reply.")}
	}
	return nil
}

func (inv *invocation) engine() (string, error) {
	engine, err := inv.choice("engine", "auto", enginePostgres, engineMySQL, engineSQLite, "mariadb")
	return map[string]string{"mariadb": engineMySQL, enginePostgres: engine, engineMySQL: engine, engineSQLite: engine}[engine], err
}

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

var workerFlags = []flag{{"once", "", "do what is ready, and exit"}, {"concurrency", "N", "connections to each source (default 8)"},
	{"poll-ms", "N", "the pause when nothing is ready (default $SYNAPSOR_POLL_INTERVAL_MS, or 1000; for start, 5000)"},
	{"lease-seconds", "N", "how soon a dead worker's jobs go to another (default 60)"}, {"metrics", "HOST:PORT", "serve /healthz and /metrics"}, runnerFlag, configFlag, envFileFlag}

var unsignedFlag = flag{"allow-unsigned", "", "also take approvals that are neither signed nor the policy's"}

func (inv *invocation) worker(usualPoll int) (*worker, error) {
	if variable := os.Getenv("SYNAPSOR_POLL_INTERVAL_MS"); variable != "" && !inv.has("poll-ms") {
		inv.values["poll-ms"] = []string{variable}
	}
	poll, badPoll := inv.number("poll-ms", usualPoll, 10, 3600000)
	seconds, badTerm := inv.number("lease-seconds", 60, 1, 3600)
	connections, err := inv.number("concurrency", 8, 1, 64)
	if err = cmp.Or(badPoll, badTerm, err); err != nil {
		return nil, err
	} else if dryRun, unclear := strconv.ParseBool(cmp.Or(os.Getenv("SYNAPSOR_DRY_RUN"), "false")); (dryRun || unclear != nil) && inv.command.risk == writesToSource {
		return nil, errUsage.saying("SYNAPSOR_DRY_RUN is set, and a worker has no dry run").advising("Unset it, or use `countersign apply ID --dry-run`.")
	}
	debug.SetGCPercent(400) // the heap is a few megabytes, and all but that is garbage
	// Among large changes it is not, and five times as much would be too much.
	debug.SetMemoryLimit(min(debug.SetMemoryLimit(-1), 128<<20))
	w := newWorker(workerOptions{inv.runner(), connections, time.Duration(poll) * time.Millisecond, time.Duration(seconds) * time.Second, inv.has("once")}, os.Stderr)
	if inv.has("metrics") {
		listener, err := listen(inv.value("metrics"))
		if err != nil {
			return nil, err
		}
		w.log.Info("metrics", "url", "http://"+listener.Addr().String()+"/metrics")
		go serveHTTP(inv.ctx, listener, w.monitor())
	}
	return w, nil
}

func runWorker(inv *invocation) error {
	w, err := inv.worker(1000)
	if err != nil {
		return err
	}
	return w.keepRunning(inv.ctx, inv.configPath(), func(ctx context.Context) (err error) {
		queues := &ledgerWorker{worker: w, applier: applier{runner: w.runner, signedOnly: !inv.has("allow-unsigned")}, noApply: inv.has("no-apply")}
		cfg, err := loadConfig(inv.configPath())
		if queues.cfg = cfg; err != nil {
			return err
		} else if cfg.Mode != modeReview {
			return errConfigChanged.saying("a worker needs a config in review mode").advising("Change its mode, or name another with --config.")
		}
		if cfg.Reviewers == nil || inv.has("key") || os.Getenv("COUNTERSIGN_REVIEWER_KEY") != "" {
			signer, err := inv.signer(cfg, policyActor)
			if queues.signer = &signer; err != nil {
				return err
			}
		} else if cfg.proposing(func(c *capability) bool { return c.Approval.Mode == approvalByPolicy }) != nil {
			w.log.Warn("this worker leaves the green lane alone, since it has no --key")
		}
		if cfg.Notify.Type != "" {
			if queues.notify, err = openHandler(cfg.Notify); err != nil {
				return err
			}
		}
		if queues.store, err = openStore(inv.storePath(cfg), !w.once); err != nil {
			return err
		}
		defer queues.store.close()
		w.started()
		queues.run(ctx)
		return nil
	})
}

func runStart(inv *invocation) error {
	w, err := inv.worker(5000)
	if err != nil {
		return err
	}
	configured := false
	return w.keepRunning(inv.ctx, inv.configPath(), func(ctx context.Context) error {
		cfg, err := inv.optionalConfig()
		if err != nil {
			return err
		} else if configured = configured || cfg.Capabilities != nil; configured && cfg.Capabilities == nil { // its limits must not vanish with it
			return errConfigMissing
		}
		r, err := configureRunner(w, cfg)
		if err != nil {
			return err
		}
		w.started()
		return r.run(ctx)
	})
}

func runPlaneServe(inv *invocation) error {
	cfg, err := loadConfig(inv.configPath())
	if err != nil {
		return err
	} else if cfg.Runners == nil {
		return errSetup.saying("the config lists no runner").advising("Make an entry with `countersign control-plane token`.")
	}
	listener, err := listen(inv.value("listen", "0"))
	if err != nil {
		return err
	}
	defer listener.Close()
	scheme := "http"
	if inv.has("tls-cert") || inv.has("tls-key") {
		certificate, err := tls.LoadX509KeyPair(inv.value("tls-cert"), inv.value("tls-key"))
		if err != nil {
			return errFile.saying("--tls-cert and --tls-key must name a PEM certificate and its key").because("%v", err)
		}
		scheme, listener = "https", tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{certificate}})
	} else if !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		return errUsage.saying("other machines could reach that address, so it needs --tls-cert and --tls-key")
	}
	plane := &controlPlane{config: configFile{path: inv.configPath()}, signedOnly: !inv.has("allow-unsigned"), sweeps: map[string]*sweep{}}
	if plane.worker, err = inv.worker(1000); err == nil {
		plane.store, err = createLedger(inv.storePath(cfg))
	}
	if err != nil {
		return err
	}
	inv.say("%s://%s", scheme, listener.Addr())
	inv.note("Give runners that URL in %s. Press Ctrl-C to stop.", planeURLEnv)
	return errors.Join(serveHTTP(inv.ctx, listener, plane.routes()), plane.store.close())
}

func runPlaneToken(inv *invocation) error {
	cfg, err := loadConfig(inv.configPath())
	if err != nil {
		return err
	}
	source, err := inv.choice("source", sortedKeys(cfg.Sources)...)
	if err != nil {
		return err
	} else if len(cfg.Sources) > 1 && !inv.has("source") {
		return errUsage.saying("name one of %s with --source", joinNames(sortedKeys(cfg.Sources)))
	}
	token := "csr_" + randomHex(32)
	entry := runnerConfig{inv.operands[0], source, hashBytes([]byte(token))}
	if inv.has("json") {
		inv.printJSON(map[string]any{"token": token, "runner": entry})
	} else {
		inv.say("On the runner's machine, set this. It is not shown again.\n\n  SYNAPSOR_RUNNER_TOKEN=%s\n\nAdd this to \"runners\" in the control plane's config:\n\n  %s", token, marshal(entry))
	}
	return nil
}
