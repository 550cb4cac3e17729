package main

import (
	"fmt"
	"math/rand/v2"
	"net/url"
	"strings"
	"testing"
)

func TestURLsAsPeopleCopyThem(t *testing.T) {
	for url, want := range map[string]string{
		"postgres://u:p%40ss@db.example/app":                                                       "postgres u p@ss db.example 5432 app verify-full",
		"postgresql://u:p@localhost:6543/app?schema=public&pgbouncer=true":                         "postgres u p localhost 6543 app disable",
		"postgresql+psycopg://u:p@[::1]/app?connection_limit=5&channel_binding=prefer":             "postgres u p ::1 5432 app disable",
		"postgres://u:p@ss@db.example/app?sslmode=require&pool=5&encoding=unicode":                 "postgres u p@ss db.example 5432 app require",
		"postgres://u@db.example/app?sslmode=disable":                                              "postgres u  db.example 5432 app disable",
		"postgres://u@localhost/app?host=db.example":                                               "postgres u  db.example 5432 app verify-full",
		"postgres://u@localhost.example/app":                                                       "postgres u  localhost.example 5432 app verify-full",
		"postgres:///app?host=/run/postgresql&user=u":                                              "postgres u  /run/postgresql 5432 app disable",
		"mysql://u:p@db.example/app?sslaccept=strict":                                              "mysql u p db.example 3306 app verify-full",
		"mysql2://u:p@127.0.0.1:3307/app?reconnect=true":                                           "mysql u p 127.0.0.1 3307 app disable",
		"mariadb://u:p@db.example/app?ssl-mode=REQUIRED":                                           "mysql u p db.example 3306 app require",
		`mysql://u:p@db.example/app?ssl={"rejectUnauthorized":true}`:                               "mysql u p db.example 3306 app verify-full",
		"sqlite://data/my%20app.db":                                                                "sqlite /base/data/my app.db",
		"sqlite:///var/app.db":                                                                     "sqlite /var/app.db",
		"file:./dev.db?connection_limit=1":                                                         "sqlite /base/dev.db",
		"mysql://u:p@h/app?multiStatements=true":                                                   "not supported",
		"mysql://u:p@h/app?allowAllFiles=true":                                                     "not supported",
		"postgresql://u:p@h/app?sslmode=require&channel_binding=require":                           "h 5432 app verify-full",
		"psql 'postgresql://u:p@h/app?sslmode=require'":                                            "postgres u p h 5432 app require",
		"postgres://u:p@h/app?sslmode=disable&channel_binding=require":                             "turns TLS off",
		"postgres://u:a^b[c]{d}|é#?%@h/app?gssencmode=disable&keepalives_count=3&serverVersion=15": "u a^b[c]{d}|é#?% h 5432 app verify-full",
		"postgres://h?user=u@x&password=a+b":                                                       "u@x a+b h 5432  verify-full",
		"postgres://u@%2Frun%2Fpostgresql/my%20app":                                                "u  /run/postgresql 5432 my app disable",
		"postgres://u@h/app?search_path=a,%20b&options=-c+x.y%3D1":                                 `[] -c x.y=1 -c search_path=a,\ b`,
		"postgres://u@localhost:1,[2001:db8::1]/app":                                               "localhost 1 app verify-full [{2001:db8::1  5432}]",
		"postgres://u@localhost/app?hostaddr=192.0.2.1":                                            "localhost 5432 app verify-full",
		"postgres://u@a,b,c/app?port=1,2":                                                          "another number",
		"postgres://u@h/app?gssencmode=require":                                                    "GSSAPI",
		"postgres://u@h/app?sslcrl=revoked.pem":                                                    "not supported",
		"jdbc:postgresql://h:6432/app?user=u&password=a+b&ssl=true&currentSchema=s":                "u a b h 6432 app verify-full []  -c search_path=s",
		"jdbc:mysql://h/app?user=u&useSSL=true&verifyServerCertificate=false&serverTimezone=UTC":   "mysql u  h 3306 app require",
		"jdbc:mysql://h/app?sslMode=VERIFY_IDENTITY&rewriteBatchedStatements=true":                 "h 3306 app verify-full",
		"jdbc:sqlite:app.db":                                                                       "sqlite /base/app.db",
		"u:p@tcp(h:3307)/app?tls=true&interpolateParams=true":                                      "mysql u p h 3307 app verify-full",
		`host=h port = 6432 dbname=app user=u password='a \'b\' c' sslmode=require`:                "postgres u a 'b' c h 6432 app require",
		"host=h password='open":                                                                    "single quotes",
		"user=u":                                                                                   "no host",
		"postgres://u:p@h/app?sslmode=maybe":                                                       "unknown value",
		"postgres://u:p@h:99999/app":                                                               "port",
		"postgres://u:1/2@h/app":                                                                   "percent-encode",
		"redis://h":                                                                                "must start with",
	} {
		at, got := parseAddress(url, "/base")
		if got == "" && at.engine == engineSQLite {
			got = "sqlite " + at.path
		} else if got == "" {
			got = fmt.Sprint(at.engine, " ", at.user, " ", at.password, " ", at.host, " ", at.port, " ", at.database, " ", at.tlsMode, " ", at.fallbacks, " ", at.options)
		}
		contains(t, got, want)
	}
}

// However a password breaks the URL, the error does not hold it, and only a URL that says so goes without verified TLS.
func FuzzParseAddress(f *testing.F) {
	for _, seed := range []string{"", "%zz", "/", "?a=", "#", "@x:", "1?sslmode=", "@[", "@a/?"} {
		f.Add("postgres://user:"+seed, seed)
		f.Add("host=h password="+seed, " "+seed)
		f.Add("jdbc:mysql://a,b/c?password="+seed, seed)
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		url := before + "Sup3rSecret" + after + "@db.example/app"
		at, flaw := parseAddress(url, "/base")
		lacks(t, flaw, "Sup3r")
		if flaw == "" && at.engine != engineSQLite && at.isRemote() && !strings.ContainsAny(url, "?=") {
			equal(t, "TLS", at.tlsMode, "verify-full")
		}
	})
}

func TestEveryPasswordSurvivesEveryForm(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	letters := []rune(`a1 @:/?#%&=+'"\[]{}|^,é`)
	for range 3000 {
		drawn := make([]rune, 1+random.IntN(8))
		for i := range drawn {
			drawn[i] = letters[random.IntN(len(letters))]
		}
		password := string(drawn)
		forms := list(
			"postgres://"+url.UserPassword("u", password).String()+"@h/app",
			"jdbc:postgresql://h/app?user=u&password="+url.QueryEscape(password),
			"host=h password='"+strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(password)+"' dbname=app")
		if !strings.ContainsAny(password, "/%@") { // psql takes all the others as they are
			forms = append(forms, "postgres://u:"+password+"@h/app")
		}
		for _, form := range forms {
			at, flaw := parseAddress(form, "")
			equal(t, form, flaw, "")
			equal(t, form, at.password+" "+at.host+" "+at.database, password+" h app")
		}
	}
}
