package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
	"time"
)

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

// listen takes an address with no host to mean loopback.
func listen(address string) (net.Listener, error) {
	if allDigits(strings.TrimPrefix(address, ":")) {
		address = "127.0.0.1:" + strings.TrimPrefix(address, ":")
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, errUsage.saying("%v", err).advising("Choose another address or port.")
	}
	return listener, nil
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
