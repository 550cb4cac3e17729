package main

import (
	"fmt"
	"strings"
	"testing"
)

func TestURLsAsPeopleCopyThem(t *testing.T) {
	for url, want := range map[string]string{
		"postgres://u:p%40ss@db.example/app":                                           "postgres u p@ss db.example 5432 app verify-full",
		"postgresql://u:p@localhost:6543/app?schema=public&pgbouncer=true":             "postgres u p localhost 6543 app disable",
		"postgresql+psycopg://u:p@[::1]/app?connection_limit=5&channel_binding=prefer": "postgres u p ::1 5432 app disable",
		"postgres://u:p@ss@db.example/app?sslmode=require&pool=5&encoding=unicode":     "postgres u p@ss db.example 5432 app require",
		"postgres://u@db.example/app?sslmode=disable":                                  "postgres u  db.example 5432 app disable",
		"postgres://u@localhost/app?host=db.example":                                   "postgres u  db.example 5432 app verify-full",
		"postgres://u@localhost.example/app":                                           "postgres u  localhost.example 5432 app verify-full",
		"postgres:///app?host=/run/postgresql&user=u":                                  "postgres u  /run/postgresql 5432 app disable",
		"mysql://u:p@db.example/app?sslaccept=strict":                                  "mysql u p db.example 3306 app verify-full",
		"mysql2://u:p@127.0.0.1:3307/app?reconnect=true":                               "mysql u p 127.0.0.1 3307 app disable",
		"mariadb://u:p@db.example/app?ssl-mode=REQUIRED":                               "mysql u p db.example 3306 app require",
		`mysql://u:p@db.example/app?ssl={"rejectUnauthorized":true}`:                   "mysql u p db.example 3306 app verify-full",
		"sqlite://data/my%20app.db":                                                    "sqlite /base/data/my app.db",
		"sqlite:///var/app.db":                                                         "sqlite /var/app.db",
		"file:./dev.db?connection_limit=1":                                             "sqlite /base/dev.db",
		"mysql://u:p@h/app?multiStatements=true":                                       "not supported",
		"mysql://u:p@h/app?allowAllFiles=true":                                         "not supported",
		"postgres://u:p@h/app?channel_binding=require":                                 "channel binding",
		"postgres://u:p@h/app?sslmode=maybe":                                           "unknown value",
		"postgres://u:p@h:99999/app":                                                   "port",
		"postgres://u:1/2@h/app":                                                       "percent-encode",
		"redis://h":                                                                    "must start with",
	} {
		at, got := parseAddress(url, "/base")
		if got == "" && at.engine == engineSQLite {
			got = "sqlite " + at.path
		} else if got == "" {
			got = fmt.Sprint(at.engine, " ", at.user, " ", at.password, " ", at.host, " ", at.port, " ", at.database, " ", at.tlsMode)
		}
		contains(t, got, want)
	}
}

// However a password breaks the URL, the error does not hold it, and only a URL that says so goes without verified TLS.
func FuzzParseAddress(f *testing.F) {
	for _, seed := range []string{"", "%zz", "/", "?a=", "#", "@x:", "1?sslmode=", "@[", "@a/?"} {
		f.Add("postgres://user:"+seed, seed)
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		url := before + "Sup3rSecret" + after + "@db.example/app"
		at, flaw := parseAddress(url, "/base")
		lacks(t, flaw, "Sup3r")
		if flaw == "" && at.engine != engineSQLite && !isLocalHost(at.host) && !strings.Contains(url, "?") {
			equal(t, "TLS", at.tlsMode, "verify-full")
		}
	})
}
