package main

import (
	"context"
	"errors"
	"os"
	"regexp"
	"time"
)

type storeStats struct {
	Path           string         `json:"path"`
	Format         int            `json:"format"`
	Bytes          int64          `json:"bytes"`
	FreeBytes      int64          `json:"free_bytes"` // inside the file, and used before it grows
	Evidence       int            `json:"evidence"`
	OldestEvidence string         `json:"oldest_evidence,omitempty"`
	Events         int            `json:"events"`
	Proposals      int            `json:"proposals"`
	ByState        map[string]int `json:"proposals_by_state"`
}

func (l *ledger) stats() (storeStats, error) {
	stats := storeStats{Path: l.path, Format: len(migrations), ByState: map[string]int{}}
	type stateCount struct {
		state string
		count int
	}
	err := l.read(func(tx querier) error {
		states, err := selectRows(tx, func(s *stateCount) []any { return []any{&s.state, &s.count} }, sqlCountByState, nowInstant())
		for _, s := range states {
			stats.ByState[s.state], stats.Proposals = s.count, stats.Proposals+s.count
		}
		return errors.Join(err, selectInto(tx, sqlCountRecords, &stats.Evidence, &stats.OldestEvidence, &stats.Events),
			selectInto(tx, l.size, &stats.Bytes, &stats.FreeBytes))
	})
	return stats, err
}

// backup writes one consistent, compact snapshot while others go on writing. It replaces no file.
func (l *ledger) backup(ctx context.Context, path string) error {
	if _, err := os.Lstat(path); err == nil {
		return errFile.because("%s exists already", path).advising("Choose a new name for the backup.")
	}
	if owner, err := os.Stat(regexp.MustCompile(`-(wal|shm|journal)$`).ReplaceAllString(path, "")); err == nil && !l.shared() && os.SameFile(owner, l.opened) {
		return errFile.because("SQLite keeps that name for the store's own use").advising("Choose another name for the backup.")
	}
	return replaceFile(path, func(draft *os.File) error {
		if l.shared() {
			_, err := l.copyTo(ctx, draft.Name())
			return err
		}
		_, err := l.db.ExecContext(ctx, sqlSnapshot, sqliteDSN(draft.Name(), ""))
		return storeFault(err)
	})
}

// prunable counts the evidence from before a moment that no proposal cites.
func (l *ledger) prunable(before time.Time) (int64, error) {
	counts, err := selectValues[int64](l.db, sqlCountPrunable, "", evidencePrefix(before))
	if err != nil {
		return 0, err
	}
	return counts[0], nil
}

// prune removes that evidence in short transactions, so that servers go on answering. Its bytes stay until erase.
func (l *ledger) prune(ctx context.Context, before time.Time) (removed int64, err error) {
	end := evidencePrefix(before)
	for ids, err := range keyPages(l.db, sqlEvidenceSizes, "") {
		if err != nil {
			return removed, err
		}
		if ids[0] >= end {
			break
		}
		started := time.Now()
		err = l.write(false, func(tx querier) error {
			count, err := executeCounting(tx, l.eraseFreed+sqlPruneEvidence, ids[0], end, ids[len(ids)-1])
			removed += count
			return err
		})
		if err != nil {
			return removed, err
		}
		select { // SQLite has no queue of writers, so a rival gets its turn only in a pause
		case <-ctx.Done():
			return removed, errInterrupted
		case <-time.After(time.Since(started)):
		}
	}
	return removed, l.releaseFilters()
}

// releaseFilters unpins the filters that no evidence names any more, so that they can be collected like any other.
func (l *ledger) releaseFilters() error {
	pins, err := selectRows(l.db, func(p *pin) []any { return []any{&p.name, &p.target} }, sqlFilterCitations)
	if len(pins) == 0 {
		return err
	}
	cited := map[string]bool{}
	for ids, err := range keyPages(l.db, sqlEvidenceSizes, "") {
		if err != nil {
			return err
		}
		filters, err := selectValues[string](l.db, sqlCitedFilters, ids[0], ids[len(ids)-1])
		if err != nil {
			return err
		}
		for _, id := range filters {
			cited[id] = true
		}
	}
	return l.write(false, func(tx querier) error {
		for _, p := range pins {
			if cited[p.target] {
				continue
			}
			if err := execute(tx, sqlDeletePin, p.name); err != nil {
				return err
			}
		}
		return nil
	})
}

// revision grows whenever any proposal is made or changes.
func (l *ledger) revision() (latest int64, err error) {
	err = selectInto(l.db, sqlLatestEvent, &latest)
	return latest, err
}

type dayCount struct {
	Day   string `json:"day"`
	State string `json:"state"`
	Count int    `json:"count"`
}

// countByDay groups proposals by the UTC day on which they were made, and their state now.
func (l *ledger) countByDay(since time.Time) ([]dayCount, error) {
	return selectRows(l.db, func(c *dayCount) []any { return []any{&c.Day, &c.State, &c.Count} }, sqlCountByDay, nowInstant(), evidencePrefix(since))
}
