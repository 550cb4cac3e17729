package main

import (
	"iter"
	"math"
)

// A record may be a few bytes or many megabytes, and PostgreSQL's rows arrive all at once. So whatever walks the
// ledger first asks for the sizes of some records, and then loads as many of them as fit in a page.

const (
	pageBytes   = 4 << 20
	pageRecords = 200
)

// sizedKey is a record's key, and the bytes that loading it would take.
type sizedKey[K any] struct {
	key   K
	bytes int64
}

func (s *sizedKey[K]) fields() []any { return []any{&s.key, &s.bytes} }

// keysWithin takes keys for as long as their records fit, and at least one.
func keysWithin[K any](sizes []sizedKey[K], room int64) (keys []K) {
	for _, size := range sizes {
		room -= size.bytes
		if room < 0 && keys != nil {
			break
		}
		keys = append(keys, size.key)
	}
	return keys
}

// keyPages walks a table in the order of its key. The query takes the key to start after, and gives keys and sizes.
func keyPages[K any](q querier, query string, after K) iter.Seq2[[]K, error] {
	return func(yield func([]K, error) bool) {
		for {
			sizes, err := selectRows(q, (*sizedKey[K]).fields, query, after)
			if err != nil {
				yield(nil, err)
			}
			if len(sizes) == 0 || err != nil {
				return
			}
			for len(sizes) > 0 {
				keys := keysWithin(sizes, pageBytes)
				if !yield(keys, nil) {
					return
				}
				after, sizes = keys[len(keys)-1], sizes[len(keys):]
			}
		}
	}
}

// eachWhole loads every proposal with its events and evidence, oldest first. One that does not verify has a flaw.
func (l *ledger) eachWhole(tx querier, visit func(*proposal)) error {
	for seqs, err := range keyPages(tx, sqlWholeSizes, int64(math.MinInt64)) {
		if err != nil {
			return err
		}
		page, err := l.selectWhole(tx, sqlProposalsAt, jsonColumn(seqs))
		if err != nil {
			return err
		}
		for _, p := range page {
			visit(p)
		}
	}
	return nil
}
