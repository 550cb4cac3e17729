//go:build !minimal

package main

import "cmp"

// examineRunner is doctor for `start`.
func examineRunner(d *doctor, w *worker, cfg *config) {
	d.Sources = []sourceState{}
	d.Tools = []string{}
	d.Mode = "runner"
	d.cfg = cfg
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
		defer l.close()
		version, _, err = l.whoami(d.ctx)
	}
	if !d.expect("write-connectivity", r.database.engine+" "+version, err) {
		return
	}
	d.transport("write-tls", r.database)
	if d.takesRole("", "writer", l) {
		examineRunnersWriter(d, l, r.database, r.source)
	}
}

func examineRunnersWriter(d *doctor, l *link, database *address, source string) {
	w := &writer{at: database, timeout: defaultTimeout}
	var steps []*capability
	for _, name := range d.cfg.writtenBySQL(source) {
		steps = append(steps, d.cfg.capability(name).steps()...)
	}
	for _, step := range steps {
		d.writable(w, step)
		d.obeysPolicies("writer", l, step)
	}
	schemas := writtenSchemas(d.cfg, source)
	if schemas == nil {
		schemas = []string{usualSchema(database.engine, database.database)}
	}
	d.receipts("", w, schemas)
	d.durability("", w, steps, schemas)
}
