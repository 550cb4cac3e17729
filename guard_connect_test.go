package main

import (
	"bytes"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
)

// strictStandby is a PostgreSQL standby that takes the reader and the writer only over TLS.
var strictStandby = sync.OnceValues(func() (*testServer, error) {
	initdb, err := findProgram("/usr/lib/postgresql/*/bin/initdb", "initdb")
	if err != nil {
		return nil, err
	}
	home, postgres := newServerHome(true), filepath.Join(filepath.Dir(initdb), "postgres")
	if err := home.run(initdb, "-D", "data", "-U", "postgres", "-E", "UTF8", "--locale=C", "--no-sync", "-A", "trust"); err != nil {
		return nil, err
	}
	fill := home.command(postgres, "--single", "-F", "-D", "data", "postgres")
	fill.Stdin = strings.NewReader(fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD '%s'; CREATE ROLE %s LOGIN PASSWORD '%s';", readerName, readerPassword, writerName, writerPassword) +
		"CREATE TABLE invoices (id varchar(64) PRIMARY KEY, tenant_id varchar(64), status text, fee integer, note text, updated_at timestamptz);" +
		"INSERT INTO invoices VALUES ('A', 'acme', 'standby', 55, NULL, now()); GRANT ALL ON invoices TO PUBLIC;" + receiptsDDL(enginePostgres, "public") +
		"GRANT ALL ON " + receiptsTableName + " TO PUBLIC\n")
	if output, err := fill.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%v\n%s", err, output)
	}
	home.save("data/standby.signal", "")
	home.save("data/pg_hba.conf", "host all postgres 127.0.0.1/32 trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n")
	return home.serve("QUIT", &url.URL{Scheme: "postgres", User: url.User("postgres"), Path: "postgres"},
		postgres, "-D", "data", "-p", home.port, "-h", "127.0.0.1", "-k", "", "-F",
		"-c", "ssl=on", "-c", "ssl_cert_file="+home.path("server.crt"), "-c", "ssl_key_file="+home.path("server.key"))
})

func init() { testServers["standby"] = strictStandby }

// refusalOf connects in this process, and gives the fault's code, words and advice.
func (w *workspace) refusalOf(url string) string {
	w.Helper()
	at, flaw := parseAddress(url, w.dir)
	equal(w, "flaw", flaw, "")
	l, err := openLink(w.Context(), at, 20*time.Second)
	if err == nil {
		l.close()
		return "connected"
	}
	refusal := asFault(err)
	return refusal.code + " " + refusal.Error() + " " + refusal.next
}

func TestAStandbyThatTakesOnlyTLS(t *testing.T) {
	onEngines(t, func(w *workspace) {
		standby := needServer(w, "standby")
		reader := fmt.Sprintf("postgres://%s:%s@%s/postgres", readerName, readerPassword, standby.host)
		contains(w, w.refusalOf(reader), errTLS.code, "only over TLS", "sslmode=verify-full")
		contains(w, w.refusalOf(strings.Replace(reader, readerPassword, "wrong", 1)), errLogin.code, "password")
		contains(w, w.refusalOf(reader+"?sslmode=require&channel_binding=require"), errTLS.code, "x509")
		equal(w, "channel binding", w.refusalOf(reader+"?sslmode=require&channel_binding=require&sslrootcert="+standby.rootCert), "connected")

		// The home folder trusts the server, and holds a client certificate that cannot be loaded.
		os.Mkdir(w.path(".postgresql"), 0o700)
		w.save(".postgresql/root.crt", string(valueOf(os.ReadFile(standby.rootCert))))
		w.save(".postgresql/postgresql.crt", "broken")
		status := func(url string) string {
			return w.serve("READ_URL="+url).call("app.read", object{"id": "A"}).get("data").get("status").text
		}
		for _, mode := range list("prefer", "require", "verify-full&sslrootcert="+standby.rootCert) {
			equal(w, mode, status(reader+"?sslmode="+mode), "standby")
		}
		os.Remove(w.path(".postgresql/postgresql.crt"))
		w.serve("READ_URL="+reader+"?sslrootcert=system").refuses(errTLS, "app.read", object{"id": "A"})

		// Of several hosts, one that is down or of the wrong kind is passed over.
		several := strings.Replace(reader, standby.host, "127.0.0.1:"+freePort()+","+w.server.host+","+standby.host, 1) + "?sslmode=prefer"
		equal(w, "a standby", status(several+"&target_session_attrs=prefer-standby"), "standby")
		at, _ := parseAddress(several+"&target_session_attrs=primary", "")
		l, err := openLink(w.Context(), at, 20*time.Second)
		equal(w, "a primary", err, nil)
		equal(w, "its host", net.JoinHostPort(l.at.host, fmt.Sprint(l.at.port)), w.server.host)
		l.close()

		id := w.approved("app.fee", "A", 0)
		writer := fmt.Sprintf("WRITE_URL=postgres://%s:%s@%s/postgres?sslmode=require", writerName, writerPassword, standby.host)
		contains(w, w.fails(errReadOnly, writer, "apply", id).err, "standby", "primary")
		w.applies(id, statusApplied)
	}, "postgres")
}

func TestARefusedLoginSaysWhy(t *testing.T) {
	onEngines(t, func(w *workspace) {
		good := w.env["READ_URL"]
		contains(w, w.refusalOf(strings.Replace(good, readerPassword, "wrong", 1)), errLogin.code, errBadPassword.message)
		contains(w, w.refusalOf(good+"_missing"), errLogin.code, w.pick(errNoDatabase.message, errDatabaseShut.message, ""))
		if w.engine == "pgbouncer" {
			contains(w, w.refusalOf(good+"?options=-c%20app.tenant%3Dacme"), errSourceURL.code, "ALTER ROLE")
			return
		}
		user := "u" + randomHex(5)
		const password = "a^b[c]{d}|é#?%"
		w.sql(w.pick("CREATE ROLE "+user+" LOGIN PASSWORD '"+password+"'",
			"CREATE USER "+user+" IDENTIFIED BY '"+password+"'; GRANT SELECT ON "+w.schema+".* TO "+user, ""))
		defer w.sql("DROP USER " + user)
		own := strings.Replace(good, readerName+":"+readerPassword, user+":"+password, 1)
		equal(w, "a password as it is", w.refusalOf(own), "connected")
		if w.family() == "postgres" {
			contains(w, w.refusalOf(own+"?options=-c%20no_such%3D1"), errSourceURL.code, "options")
			w.sql("REVOKE CONNECT ON DATABASE " + w.rows("SELECT current_database()") + " FROM PUBLIC")
			contains(w, w.refusalOf(own), errLogin.code, "GRANT CONNECT")
			w.sql("ALTER ROLE " + user + " NOLOGIN")
			contains(w, w.refusalOf(own), errLogin.code, "locked")
			return
		}
		w.sql("ALTER USER " + user + " ACCOUNT LOCK")
		contains(w, w.refusalOf(own), errLogin.code, "ACCOUNT UNLOCK")
		w.sql("ALTER USER " + user + " ACCOUNT UNLOCK; ALTER USER " + user + " REQUIRE SSL")
		if w.refusalOf(good+"?sslmode=require") == "connected" {
			contains(w, w.refusalOf(own), errTLS.code, "only over TLS")
		}
		w.sql("ALTER USER " + user + " REQUIRE NONE; ALTER USER " + user + " PASSWORD EXPIRE")
		contains(w, w.refusalOf(own), errLogin.code, "expired")
	}, serverEngines...)
}

// These take settings of the whole server, which other tests share. The messages are the servers' own.
func TestMySQLsServerWideRefusals(t *testing.T) {
	for want, server := range map[string]mysql.MySQLError{
		"DATABASE_READ_ONLY":         {Number: 1290, Message: "The MySQL server is running with the --super-read-only option so it cannot execute this statement"},
		"DATABASE_PERMISSION_DENIED": {Number: 1290, Message: "The MySQL server is running with the --secure-file-priv option so it cannot execute this statement"},
		"binlog_format to ROW":       {Number: 1665},
		"only over TLS":              {Number: 3159},
	} {
		contains(t, string(marshal(classifyMySQL(&server))), want)
	}
}

func TestAMissingClientCertificateIsNoFaultOfTheServers(t *testing.T) {
	contains(t, tlsFault("remote error: tls: certificate required").next, "sslcert=")
	contains(t, tlsFault("tls: failed to verify certificate: x509: certificate signed by unknown authority").next, "sslrootcert=")
}

func TestASQLiteReaderThatCannotWriteTheFolder(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql("PRAGMA journal_mode = WAL")
		home := newServerHome(true)
		defer os.RemoveAll(home.dir)
		os.Mkdir(home.path("data"), 0o755)
		w.db.Close()
		os.WriteFile(home.path("data/app.db"), []byte(w.load("app.db")), 0o644)
		os.Chmod(home.path("data"), 0o555)
		defer os.Chmod(home.path("data"), 0o755)
		home.save(defaultConfigPath, string(marshal(w.config)))
		// The other user cannot enter the folder of the test binary, so it is handed the open file.
		self := valueOf(os.Open(valueOf(os.Executable())))
		defer self.Close()
		if _, err := os.Stat("/proc/self/fd"); err != nil {
			w.Skip("this takes Linux")
		}
		command := exec.Command("/proc/self/fd/3", "propose", "app.fee", "--json", `{"id": "A", "value": 1}`)
		command.Dir, command.ExtraFiles, command.SysProcAttr = home.dir, []*os.File{self}, &syscall.SysProcAttr{Credential: home.owner}
		command.Env = list("READ_URL=sqlite://data/app.db", "SYNAPSOR_TENANT_ID=acme", "SYNAPSOR_PRINCIPAL=agent")
		output, _ := command.CombinedOutput()
		contains(w, string(output), errDenied.code, "write its folder", "WAL")
	}, fileLedger)
}

// usePasswordCommand moves a URL's password into a file, which a script prints. It logs each run in NAME.runs.
func (w *workspace) usePasswordCommand(urlVariable, name, password string) {
	w.env[urlVariable] = strings.Replace(w.env[urlVariable], ":"+password, "", 1)
	w.save(name+".secret", password+"\n")
	w.env[name] = "sh " + w.save(name+".sh", `echo "[$REGION$WRITE_URL]" >> `+name+`.runs; cat `+name+`.secret >&2; cat `+name+`.secret`)
}

func TestPasswordsComeFromCommands(t *testing.T) {
	onEngines(t, func(w *workspace) {
		source := w.config["sources"].(object)["app"].(object)
		source["read_password_command_env"], source["write_password_command_env"] = "READ_COMMAND", "WRITE_COMMAND"
		source["read_password_pass_env"], w.env["REGION"] = list("REGION"), "north"
		w.usePasswordCommand("READ_URL", "READ_COMMAND", readerPassword)
		w.usePasswordCommand("WRITE_URL", "WRITE_COMMAND", writerPassword)
		if w.engine == "postgres" {
			w.shareLedger("postgres")
			delete(w.env, "SYNAPSOR_LOCAL_STORE")
			w.config["storage"] = object{"postgres_url_env": "LEDGER_URL", "postgres_password_command_env": "LEDGER_COMMAND"}
			w.usePasswordCommand("LEDGER_URL", "LEDGER_COMMAND", writerPassword)
		}

		// As in a client's entry, the command comes from a file that apply shares.
		envFile := w.save(".env", "READ_COMMAND="+w.env["READ_COMMAND"]+"\nREGION=north\nWRITE_COMMAND="+w.env["WRITE_COMMAND"])
		s := w.session("READ_COMMAND=", "REGION=", "mcp", "serve", "--env-file", envFile)
		for i := range 20 {
			s.sendCall("app.read", object{"id": choose(i%2 == 0, "A", "B")})
		}
		for range 20 {
			contains(w, text(s.receive()), `"open"`)
		}
		id := s.call("app.fee", object{"id": "A", "value": 0}).get("proposal_id").text
		equal(w, "what the command saw", strings.Split(w.load("READ_COMMAND.runs"), "\n")[0], "[north]")
		equal(w, "the server ran the writer's command", isMissing(w.path("WRITE_COMMAND.runs")), true)
		w.applies(w.approve(id), statusApplied)

		id = w.approved("app.fee", "B", 0)
		w.save("WRITE_COMMAND.secret", "Sup3rWrong")
		said := w.fails(errLogin, "apply", id).err
		w.save("failing.sh", "echo Sup3rOut; echo Sup3rErr >&2; exit 3")
		said += w.fails(errPasswordCommand, "WRITE_COMMAND=sh failing.sh Sup3rArgument", "apply", id).err
		said += w.fails(errPasswordCommand, "WRITE_COMMAND=Sup3rMissing", "apply", id).err
		said += w.fails(errNoCredential, "WRITE_COMMAND=", "apply", id).err
		w.wantState(id, stateApproved)
		if fullBuild {
			report := w.run("READ_COMMAND=sh failing.sh", "doctor")
			contains(w, report.out, "READ_COMMAND ended with status 3")
			w.save("WRITE_COMMAND.secret", writerPassword)
			healthy := w.ok("doctor")
			contains(w, healthy.out, "env:READ_COMMAND", "env:WRITE_COMMAND")
			said += report.out + report.err + healthy.out + healthy.err
		}
		s.close()
		lacks(w, said+s.stderr.String()+s.transcript.String(), "Sup3r", readerPassword, writerPassword)

		source["read_password_command_env"] = "WRITE_COMMAND"
		contains(w, w.run("config", "validate").out, "SHARED_CREDENTIAL")
	}, serverEngines...)
}

func isMissing(path string) bool { _, err := os.Stat(path); return err != nil }

func TestAPasswordIsAskedForAgainOnlyWhenNeeded(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.usePasswordCommand("READ_URL", "COMMAND", readerPassword)
		at := valueOf(readAddress(sourceConfig{ReadURLEnv: w.export("READ_URL"), ReadPasswordCommandEnv: w.export("COMMAND")}, w.dir))
		burst := func(want error) (runs int) {
			os.Remove(w.path("COMMAND.runs"))
			var all sync.WaitGroup
			for range 6 {
				all.Go(func() {
					l, err := openLink(w.Context(), at, 20*time.Second)
					if err == nil {
						l.close()
					}
					if (err == nil) != (want == nil) {
						w.Errorf("got %v, want %v", err, want)
					}
				})
			}
			all.Wait()
			log, _ := os.ReadFile(w.path("COMMAND.runs"))
			return bytes.Count(log, []byte("\n"))
		}
		equal(w, "runs for a burst", burst(nil), 1)
		at.passwordFrom.latest = &passwordAnswer{text: "expired", at: time.Now()}
		equal(w, "runs after a refusal", burst(nil), 1)
		at.passwordFrom.latest.at = time.Now().Add(-passwordReuse)
		w.save("COMMAND.secret", "wrong")
		equal(w, "runs later, for a password that stays wrong", burst(errLogin), 2)

		at.passwordFrom.latest = nil
		at.passwordFrom.program = child{argv: list("sleep", "60"), timeout: 50 * time.Millisecond}
		_, err := openLink(w.Context(), at, time.Second)
		contains(w, fmt.Sprint(err), errPasswordCommand.message, "in time")
	}, "postgres", "mariadb")
}

func TestACleartextPasswordGoesOnlyWhereItIsSafe(t *testing.T) {
	t.Parallel()
	for url, want := range map[string]bool{
		"mysql://u@db.example/app":                   true,
		"mysql://u@localhost/app":                    true,
		"mysql://u@db.example/app?sslmode=require":   false,
		"mysql://u@db.example/app?sslmode=verify-ca": false, // any public authority would do
		"mysql://u@db.example/app?sslmode=disable":   false,
	} {
		at, _ := parseAddress(url, "")
		equal(t, url, at.hidesPassword(), want)
	}
	listener := valueOf(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	received := make(chan []byte, 1)
	go func() {
		client := valueOf(listener.Accept())
		defer client.Close()
		greeting := "\x0a9\x00\x01\x00\x00\x0012345678\x00\x01\x82\x21\x02\x00\x08\x00\x15" + strings.Repeat("\x00", 10) + "123456789012\x00mysql_clear_password\x00"
		client.Write(slices.Concat([]byte{byte(len(greeting)), 0, 0, 0}, []byte(greeting)))
		reply := make([]byte, 1000)
		received <- reply[:valueOf(client.Read(reply))]
	}()
	at, _ := parseAddress("mysql://u:a-token@"+listener.Addr().String()+"/app", "")
	openLink(t.Context(), at, 20*time.Second)
	contains(t, string(<-received), "a-token\x00")
}
