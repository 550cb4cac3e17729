package main

import (
	"cmp"
	"os"
	"time"
)

func fleetCommands() []command {
	return []command{
		{
			name:    "worker",
			summary: "Evaluate the green lane, apply approved changes and notify, unattended",
			example: "worker --once",
			risk:    writesToSource,
			flags: append([]flag{
				unsignedFlag,
				{"no-apply", "", "only evaluate and notify"},
				{"key", "FILE", "the policy's key, when the config lists reviewers"},
				passphraseEnvFlag, storeFlag,
			}, workerFlags...),
			run: runWorker,
		},
		{
			name:    "start",
			summary: "Apply jobs from a control plane",
			example: "start --env-file runner.env",
			risk:    writesToSource,
			flags:   workerFlags,
			run:     runStart,
		},
		{
			name:    "runner start",
			summary: "The same as start",
			example: "runner start",
			risk:    writesToSource,
			flags:   workerFlags,
			run:     runStart,
		},
		{
			name:    "control-plane serve",
			summary: "Hand the ledger's approved changes to runners, over HTTP",
			example: "control-plane serve --listen 8470",
			risk:    writesLocally,
			flags: []flag{
				{"listen", "[HOST:]PORT", "default: a random port on loopback"},
				{"tls-cert", "FILE", "required off loopback"},
				{"tls-key", "FILE", "its key"},
				unsignedFlag,
				{"metrics", "HOST:PORT", "serve /healthz and /metrics"},
				configFlag, storeFlag, envFileFlag,
			},
			run: runPlaneServe,
		},
		{
			name:     "control-plane token",
			operands: "NAME",
			summary:  "Make a runner's token, and its entry for the config",
			example:  "control-plane token billing_runner --source app",
			risk:     readsOnly,
			flags:    []flag{{"source", "NAME", "the one source whose jobs it may take"}, configFlag, jsonFlag},
			run:      runPlaneToken,
		},
	}
}

var workerFlags = []flag{
	{"once", "", "do what is ready, and exit"},
	{"concurrency", "N", "connections to each source (default 8)"},
	{
		"poll-ms", "N",
		"the pause when nothing is ready (default $SYNAPSOR_POLL_INTERVAL_MS, or 1000; for start, 5000)",
	},
	{"lease-seconds", "N", "how soon a dead worker's jobs go to another (default 60)"},
	{"metrics", "HOST:PORT", "serve /healthz and /metrics"},
	runnerFlag, configFlag, envFileFlag,
}

var unsignedFlag = flag{"allow-unsigned", "", "also take approvals that are neither signed nor the policy's"}

func (inv *invocation) worker(usualPoll int) (*worker, error) {
	if variable := os.Getenv("SYNAPSOR_POLL_INTERVAL_MS"); variable != "" && !inv.has("poll-ms") {
		inv.set("poll-ms", variable)
	}
	poll, badPoll := inv.number("poll-ms", usualPoll, 10, 3600000)
	seconds, badTerm := inv.number("lease-seconds", 60, 1, 3600)
	connections, badConcurrency := inv.number("concurrency", 8, 1, 64)
	if err := cmp.Or(badPoll, badTerm, badConcurrency); err != nil {
		return nil, err
	}
	dryRun, unclear := dryRunByVariable()
	if (dryRun || unclear != nil) && inv.command.risk == writesToSource {
		return nil, errUsage.saying("SYNAPSOR_DRY_RUN is set, and a worker has no dry run").
			advising("Unset it, or use `countersign apply ID --dry-run`.")
	}
	options := workerOptions{
		runner:      inv.runner(),
		connections: connections,
		poll:        time.Duration(poll) * time.Millisecond,
		term:        time.Duration(seconds) * time.Second,
		once:        inv.has("once"),
	}
	return startWorker(inv.ctx, options, inv.value("metrics"))
}

func runWorker(inv *invocation) error {
	w, err := inv.worker(1000)
	if err != nil {
		return err
	}
	return w.workOnLedger(inv.ctx, ledgerWork{
		configPath: inv.configPath(),
		storeFor:   inv.storePath,
		signerFor:  func(cfg *config) (verdict, error) { return inv.signer(cfg, policyActor) },
		hasKey:     inv.namedKey() != "",
		signedOnly: !inv.has("allow-unsigned"),
		noApply:    inv.has("no-apply"),
	})
}

func runStart(inv *invocation) error {
	w, err := inv.worker(5000)
	if err != nil {
		return err
	}
	return w.workForPlane(inv.ctx, inv.configPath(), inv.optionalConfig)
}

func runPlaneServe(inv *invocation) error {
	cfg, err := loadConfig(inv.configPath())
	if err != nil {
		return err
	}
	listener, url, err := listenForRunners(cfg, inv.value("listen", "0"), inv.value("tls-cert"), inv.value("tls-key"))
	if err != nil {
		return err
	}
	defer listener.Close()
	w, err := inv.worker(1000)
	if err != nil {
		return err
	}
	plane, err := openControlPlane(w, inv.configPath(), inv.storePath(cfg), !inv.has("allow-unsigned"))
	if err != nil {
		return err
	}
	inv.say("%s", url)
	inv.note("Give runners that URL in %s. Press Ctrl-C to stop.", planeURLEnv)
	return plane.serve(inv.ctx, listener)
}

func runPlaneToken(inv *invocation) error {
	cfg, err := loadConfig(inv.configPath())
	if err != nil {
		return err
	}
	sources := sortedKeys(cfg.Sources)
	source, err := inv.choice("source", sources...)
	if err != nil {
		return err
	}
	if len(sources) > 1 && !inv.has("source") {
		return errUsage.saying("name one of %s with --source", joinNames(sources))
	}
	token, entry := newRunnerToken(inv.operands[0], source)
	if inv.has("json") {
		inv.printJSON(map[string]any{"token": token, "runner": entry})
		return nil
	}
	inv.say("On the runner's machine, set this. It is not shown again.\n\n  SYNAPSOR_RUNNER_TOKEN=%s\n", token)
	inv.say("Add this to \"runners\" in the control plane's config:\n\n  %s", string(marshal(entry)))
	return nil
}
