package main

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"runtime/debug"
)

// This file puts a worker, a runner and a control plane together from their options.

// startWorker also tunes the process for it, and serves its metrics if there is an address for them.
func startWorker(ctx context.Context, options workerOptions, metricsAddress string) (*worker, error) {
	debug.SetGCPercent(400) // the heap is a few megabytes, and all but that is garbage
	// Among large changes it is not, and five times as much would be too much.
	debug.SetMemoryLimit(min(debug.SetMemoryLimit(-1), 128<<20))
	w := newWorker(options, os.Stderr)
	if metricsAddress == "" {
		return w, nil
	}
	listener, err := listen(metricsAddress)
	if err != nil {
		return nil, err
	}
	w.log.Info("metrics", "url", "http://"+listener.Addr().String()+"/metrics")
	go serveHTTP(ctx, listener, w.monitor())
	return w, nil
}

// ledgerWork is what a worker on the ledger is asked to do. The functions are called again for each new config.
type ledgerWork struct {
	configPath string
	storeFor   func(*config) string
	signerFor  func(*config) (verdict, error) // the policy's
	hasKey     bool
	signedOnly bool
	noApply    bool
}

// workOnLedger evaluates, applies and notifies until ctx ends.
func (w *worker) workOnLedger(ctx context.Context, work ledgerWork) error {
	return w.keepRunning(ctx, work.configPath, func(ctx context.Context) error {
		queues, err := w.openQueues(work)
		if err != nil {
			return err
		}
		defer queues.store.close()
		w.started()
		queues.run(ctx)
		return nil
	})
}

// openQueues reads today's config, and opens the ledger last.
func (w *worker) openQueues(work ledgerWork) (*ledgerWorker, error) {
	cfg, err := loadConfig(work.configPath)
	if err != nil {
		return nil, err
	}
	if cfg.Mode != modeReview {
		return nil, errConfigChanged.saying("a worker needs a config in review mode").
			advising("Change its mode, or name another with --config.")
	}
	queues := &ledgerWorker{
		worker:  w,
		applier: applier{cfg: cfg, runner: w.runner, signedOnly: work.signedOnly},
		noApply: work.noApply,
	}
	queues.signer, err = w.policySigner(cfg, work)
	if err != nil {
		return nil, err
	}
	if cfg.Notify.Type != "" {
		queues.notify, err = openHandler(cfg.Notify)
		if err != nil {
			return nil, err
		}
	}
	queues.store, err = openStore(work.storeFor(cfg), !w.once)
	if err != nil {
		return nil, err
	}
	return queues, nil
}

// policySigner is nil where approvals must be signed and this worker has no key.
func (w *worker) policySigner(cfg *config, work ledgerWork) (*verdict, error) {
	if cfg.Reviewers == nil || work.hasKey {
		signer, err := work.signerFor(cfg)
		return &signer, err
	}
	if cfg.proposing(func(c *capability) bool { return c.Approval.Mode == approvalByPolicy }) != nil {
		w.log.Warn("this worker leaves the green lane alone, since it has no --key")
	}
	return nil, nil
}

// workForPlane applies a control plane's jobs until ctx ends. readConfig gives an empty config if there is none.
func (w *worker) workForPlane(ctx context.Context, configPath string, readConfig func() (*config, error)) error {
	hadConfig := false
	return w.keepRunning(ctx, configPath, func(ctx context.Context) error {
		cfg, err := readConfig()
		if err != nil {
			return err
		}
		hasConfig := cfg.Capabilities != nil
		if hadConfig && !hasConfig { // its limits must not vanish with it
			return errConfigMissing
		}
		hadConfig = hasConfig
		r, err := configureRunner(w, cfg)
		if err != nil {
			return err
		}
		w.started()
		return r.run(ctx)
	})
}

// listenForRunners speaks plain HTTP only on loopback.
func listenForRunners(cfg *config, address, certFile, keyFile string) (listener net.Listener, url string, err error) {
	if cfg.Runners == nil {
		return nil, "", errSetup.saying("the config lists no runner").
			advising("Make an entry with `countersign control-plane token`.")
	}
	listener, err = listen(address)
	if err != nil {
		return nil, "", err
	}
	if certFile == "" && keyFile == "" {
		if listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
			return listener, "http://" + listener.Addr().String(), nil
		}
		listener.Close()
		return nil, "", errUsage.saying("other machines could reach that address, so it needs --tls-cert and --tls-key")
	}
	certificate, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		listener.Close()
		return nil, "", errFile.saying("--tls-cert and --tls-key must name a PEM certificate and its key").
			because("%v", err)
	}
	listener = tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{certificate}})
	return listener, "https://" + listener.Addr().String(), nil
}

func openControlPlane(w *worker, configPath, storePath string, signedOnly bool) (*controlPlane, error) {
	store, err := createLedger(storePath)
	if err != nil {
		return nil, err
	}
	return &controlPlane{
		worker:     w,
		config:     configFile{path: configPath},
		store:      store,
		signedOnly: signedOnly,
		sweeps:     map[sweepKey]*sweep{},
	}, nil
}

// serve answers runners until ctx ends, and then closes the ledger.
func (c *controlPlane) serve(ctx context.Context, listener net.Listener) error {
	err := serveHTTP(ctx, listener, c.routes())
	return errors.Join(err, c.store.close())
}

// newRunnerToken also gives the config's entry, which holds only the token's hash.
func newRunnerToken(name, source string) (token string, entry runnerConfig) {
	token = "csr_" + randomHex(32)
	return token, runnerConfig{name, source, hashBytes([]byte(token))}
}
