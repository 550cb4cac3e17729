//go:build !minimal

package main

import "cmp"

// examineRunner is doctor for `start`.
func examineRunner(d *doctor, w *worker, cfg *config) {
	d.Sources, d.Tools, d.Mode = []sourceState{}, []string{}, "runner"
	defer func() { d.OK = d.failures == 0 }()
	r, err := configureRunner(w, cfg)
	if !d.expect("runner-variables", "they are set", err) {
		return
	}
	reply, err := r.call(d.ctx, "writeback/runner/doctor", nil, 2)
	if err == nil && cmp.Or(reply.get("source_id").text, r.source) != r.source {
		err = errRunnerToken
	}
	d.expect("control-plane", "it accepts the token for "+r.source, err)
	l, err := openLink(d.ctx, r.database, defaultTimeout)
	version := ""
	if err == nil {
		version, _, err = l.whoami(d.ctx)
		l.close()
	}
	if !d.expect("write-connectivity", r.database.engine+" "+version, err) {
		return
	}
	d.transport("write-tls", r.database)
	writer, schemas := &writer{at: r.database, timeout: defaultTimeout}, writtenSchemas(cfg, r.source)
	var targets []*capability
	for _, name := range cfg.writtenBySQL(r.source) {
		targets = append(targets, cfg.capability(name).steps()...)
	}
	for _, step := range targets {
		d.writable(writer, step)
	}
	if schemas == nil {
		schemas = []string{usualSchema(r.database.engine, r.database.database)}
	}
	d.receipts("", writer, schemas)
	d.durability("", writer, targets, schemas)
}
