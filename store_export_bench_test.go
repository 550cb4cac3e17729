//go:build !minimal

package main

import (
	"io"
	"testing"
	"time"
)

// BenchmarkExport exports a million records, while another process records a read every 5 ms.
func BenchmarkExport(b *testing.B) {
	for _, engine := range list(fileLedger, sharedLedger) {
		b.Run(engine, func(b *testing.B) {
			w := newWorkspace(b, engine)
			scratch := &scratchTable{at: &address{engine: engineSQLite}, schema: "main", name: "history", columns: list("id")}
			path, _, _ := scratch.saveConfig(b.TempDir(), 2)
			cfg, store := valueOf(loadConfig(path)), w.store()
			grown := 0
			for _, size := range []int{100_000, 1_000_000} {
				reads := (size - grown) * 50 / 51
				equal(b, "growing", growLedger(b.Context(), store.path, cfg, reads, size-grown-reads), nil)
				grown = size
				command := w.command("ledger", "export", "--config", path, "--store", choose(w.shared != nil, "env:LEDGER_URL", store.path))
				command.Stdout = io.Discard
				started := time.Now()
				equal(b, "starting", command.Start(), nil)
				peak := watchMemory(b, command.Process)
				ended := make(chan error, 1)
				go func() { ended <- command.Wait() }()
				var slowest time.Duration
				for ; len(ended) == 0; time.Sleep(5 * time.Millisecond) {
					now := time.Now()
					equal(b, "writing", store.record(pastCall(cfg, 0, now, false).evidence, nil), nil)
					slowest = max(slowest, time.Since(now))
				}
				equal(b, "exporting", <-ended, nil)
				b.Logf("%d records: %s (%s of CPU), %d MB; the slowest write meanwhile took %s", size, time.Since(started),
					command.ProcessState.UserTime()+command.ProcessState.SystemTime(), peak(), slowest)
			}
		})
	}
}
