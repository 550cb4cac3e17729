// An http_handler that waives a late fee in the demo's database.
//
//	"executors": {"app": {"type": "http_handler", "url_env": "APP_HANDLER",
//		"auth": {"type": "bearer_env", "token_env": "APP_TOKEN"}}}
//	export APP_TOKEN=$(openssl rand -hex 16) APP_DB=.synapsor/demo/app.db
//	go run ./examples/go    # prints the URL to put in APP_HANDLER
package main

import (
	"crypto/subtle"
	"database/sql"
	"encoding/json"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"

	_ "github.com/mattn/go-sqlite3"
)

type cell struct{ Value string }

type fee struct {
	Cents  int64   `json:"late_fee_cents"`
	Reason *string `json:"waiver_reason"`
}

type request struct {
	Version string `json:"schema_version"`
	Key     string `json:"idempotency_key"`
	DryRun  bool   `json:"dry_run"`
	Tenant  cell   `json:"tenant_guard"`
	Target  struct {
		Key cell `json:"primary_key"`
	}
	Guards struct {
		Version cell `json:"expected_version"`
	}
	Before, Patch fee
}

func waive(db *sql.DB, r request) (status string, committed bool, err error) {
	tx, err := db.Begin()
	if err != nil {
		return "", false, err
	}
	defer tx.Rollback()
	changesRow := func(query string, args ...any) bool {
		var result sql.Result
		var rows int64
		result, err = tx.Exec(query, args...)
		if err == nil {
			rows, err = result.RowsAffected()
		}
		return rows == 1
	}
	// The key commits with the change, so a repeat finds both or neither.
	if !changesRow("INSERT OR IGNORE INTO handled_requests VALUES (?)", r.Key) {
		return "already_applied", true, err
	}
	const update = `UPDATE invoices SET late_fee_cents = ?, waiver_reason = ?,
			updated_at = max(datetime('now'), datetime(updated_at, '+1 second'))
		WHERE id = ? AND tenant_id = ? AND datetime(updated_at) = datetime(?)
			AND late_fee_cents = ? AND waiver_reason IS ?`
	if !changesRow(update, r.Patch.Cents, r.Patch.Reason,
		r.Target.Key.Value, r.Tenant.Value, r.Guards.Version.Value, r.Before.Cents, r.Before.Reason) {
		return "conflict", false, err
	}
	if r.DryRun {
		return "applied", false, nil
	}
	return "applied", true, tx.Commit()
}

func main() {
	token := os.Getenv("APP_TOKEN")
	db, err := sql.Open("sqlite3", os.Getenv("APP_DB")+"?_txlock=immediate")
	if err == nil {
		_, err = db.Exec("CREATE TABLE IF NOT EXISTS handled_requests (idempotency_key TEXT PRIMARY KEY)")
	}
	if err != nil || token == "" {
		log.Fatal("set APP_DB and APP_TOKEN: ", err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:"+os.Getenv("PORT"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("http://%s/\n", listener.Addr())
	log.Fatal(http.Serve(listener, endpoint{db, token}))
}

type endpoint struct {
	db    *sql.DB
	token string
}

func (e endpoint) ServeHTTP(w http.ResponseWriter, incoming *http.Request) {
	if subtle.ConstantTimeCompare([]byte(incoming.Header.Get("Authorization")), []byte("Bearer "+e.token)) != 1 {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	var r request
	if json.NewDecoder(http.MaxBytesReader(w, incoming.Body, 1<<20)).Decode(&r) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	if r.Version != "synapsor.handler-writeback.v1" {
		json.NewEncoder(w).Encode(map[string]any{"status": "failed", "safe_error_code": "UNSUPPORTED_VERSION"})
		return
	}
	status, committed, err := waive(e.db, r)
	if err != nil {
		log.Print(err)
		w.WriteHeader(http.StatusInternalServerError) // the commit may have happened, so this is no "failed"
		return
	}
	json.NewEncoder(w).Encode(map[string]any{"status": status, "source_database_mutated": committed})
}
