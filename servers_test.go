package main

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"database/sql"
	"encoding/pem"
	"errors"
	goflag "flag"
	"fmt"
	"log"
	"math/big"
	"net"
	"net/url"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
)

// The suite starts throwaway servers from installed binaries, or uses the administrator's
// URL in COUNTERSIGN_TEST_POSTGRES_URL, _MYSQL_URL or _MARIADB_URL.

const (
	readerName, readerPassword = "countersign_reader", "reader-s3cret"
	writerName, writerPassword = "countersign_writer", "writer-s3cret"
)

var (
	allEngines    = []string{"sqlite", "postgres", "pgbouncer", "mysql", "mariadb"}
	serverEngines = allEngines[1:]
)

type testServer struct {
	admin    *url.URL
	host     string // where the product connects
	rootCert string // set when the suite started the server
}

var (
	errNotInstalled = errors.New("is not installed")
	postgresServer  = sync.OnceValues(startPostgres)
	testServers     = map[string]func() (*testServer, error){
		"postgres": postgresServer,
		// These two are always the suite's own, since a test crashes them.
		"postgres-source": sync.OnceValues(func() (*testServer, error) { return preparePostgres(nil) }),
		"postgres-ledger": sync.OnceValues(func() (*testServer, error) { return preparePostgres(nil) }),
		"pgbouncer":       sync.OnceValues(startPgBouncer),
		"mysql":           sync.OnceValues(func() (*testServer, error) { return startMySQL("mysql") }),
		"mariadb":         sync.OnceValues(func() (*testServer, error) { return startMySQL("mariadb") }),
	}
	stopsMutex sync.Mutex
	stops      []func()
)

// TestMain lets the test binary stand in for countersign, so that children run under -race too.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && !strings.HasPrefix(os.Args[1], "-test.") {
		crashInsideSQLite()
		main()
	}
	if !hasSQLite {
		log.Fatalf("%v. %s", errNoCgo, errNoCgo.next)
	}
	// Much of a test's time goes in waiting for a server or a child. A -parallel on the command line overrides this.
	goflag.Set("test.parallel", strconv.Itoa(2*runtime.GOMAXPROCS(0)))
	status := m.Run()
	var stopping sync.WaitGroup
	for _, stop := range stops {
		stopping.Go(stop)
	}
	stopping.Wait()
	os.Exit(status)
}

// skipOutsideCI skips a test whose tools are missing. In CI, everything must run.
func skipOutsideCI(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal("cannot skip in CI: " + reason)
	}
	t.Skip(reason)
}

func needServer(t testing.TB, engine string) *testServer {
	t.Helper()
	server, err := testServers[engine]()
	if errors.Is(err, errNotInstalled) {
		skipOutsideCI(t, err.Error()+"; docs/testing.md says how to add it")
	} else if err != nil {
		t.Fatal(err)
	}
	return server
}

func findProgram(names ...string) (string, error) {
	for _, name := range names {
		if matches, _ := filepath.Glob(name); filepath.IsAbs(name) && matches != nil {
			return matches[len(matches)-1], nil
		} else if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s %w", filepath.Base(names[len(names)-1]), errNotInstalled)
}

// serverHome is a server's folder and port. PostgreSQL and PgBouncer refuse to run as root.
type serverHome struct {
	dir, port string
	owner     *syscall.Credential
}

func freePort() string {
	listener, _ := net.Listen("tcp", "127.0.0.1:0")
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

func newServerHome(unprivileged bool) *serverHome {
	dir, _ := os.MkdirTemp("", "countersign-server-")
	home := &serverHome{dir: dir, port: freePort()}
	if nobody, err := user.Lookup("nobody"); err == nil && unprivileged && os.Geteuid() == 0 {
		uid, _ := strconv.Atoi(nobody.Uid)
		gid, _ := strconv.Atoi(nobody.Gid)
		home.owner = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
		os.Chown(dir, uid, gid)
	}
	certificate, key := selfSignedCertificate()
	home.save("server.crt", certificate)
	home.save("server.key", key)
	return home
}

func selfSignedCertificate() (certificate, key string) {
	private, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, IsCA: true, BasicConstraintsValid: true}
	template.Subject.CommonName = "countersign test"
	der, _ := x509.CreateCertificate(rand.Reader, template, template, &private.PublicKey, private)
	keyDER, _ := x509.MarshalPKCS8PrivateKey(private)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
}

func (h *serverHome) path(name string) string { return filepath.Join(h.dir, name) }

func (h *serverHome) save(name, content string) {
	os.WriteFile(h.path(name), []byte(content), 0o600)
	if h.owner != nil {
		os.Chown(h.path(name), int(h.owner.Uid), int(h.owner.Gid))
	}
}

func (h *serverHome) command(argv ...string) *exec.Cmd {
	command := exec.Command(argv[0], argv[1:]...)
	command.Dir, command.SysProcAttr = h.dir, &syscall.SysProcAttr{Credential: h.owner}
	return command
}

func (h *serverHome) run(argv ...string) error {
	if output, err := h.command(argv...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %v\n%s", argv[0], err, output)
	}
	return nil
}

// serve ties the server to a pipe, so that it stops and is removed even if the tests crash.
func (h *serverHome) serve(signal string, admin *url.URL, argv ...string) (*testServer, error) {
	script := `"$@" >server.log 2>&1 & read _; kill -` + signal + ` $!; wait; rm -rf "$0"`
	command := h.command(append([]string{"sh", "-c", script, h.dir}, argv...)...)
	lifeline, _ := command.StdinPipe()
	if err := command.Start(); err != nil {
		return nil, err
	}
	stopsMutex.Lock()
	stops = append(stops, func() { lifeline.Close(); command.Wait() })
	stopsMutex.Unlock()
	admin.Host = "127.0.0.1:" + h.port
	server := &testServer{admin: admin, host: admin.Host, rootCert: h.path("server.crt")}
	db := server.open("")
	defer db.Close()
	for deadline := time.Now().Add(90 * time.Second); db.Ping() != nil; time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			log, _ := os.ReadFile(h.path("server.log"))
			return nil, fmt.Errorf("%s did not start:\n%s", argv[0], log)
		}
	}
	return server, nil
}

// open connects as the administrator, through database/sql and none of the product's code.
func (s *testServer) open(database string) *sql.DB {
	if strings.HasPrefix(s.admin.Scheme, "postgres") {
		at := *s.admin
		at.Path = cmp.Or(database, at.Path)
		at.RawQuery = cmp.Or(at.RawQuery, "sslmode=disable") + "&timezone=UTC"
		db, _ := sql.Open("postgres", at.String())
		return db
	}
	settings := mysql.NewConfig()
	settings.User, settings.Net, settings.Addr, settings.DBName = s.admin.User.Username(), "tcp", s.admin.Host, database
	settings.Passwd, _ = s.admin.User.Password()
	settings.MultiStatements, settings.Logger, settings.Params = true, &mysql.NopLogger{}, map[string]string{"time_zone": "'+00:00'"}
	connector, _ := mysql.NewConnector(settings)
	return sql.OpenDB(connector)
}

func serverFromEnv(name string) *testServer {
	if at, err := url.Parse(os.Getenv("COUNTERSIGN_TEST_" + strings.ToUpper(name) + "_URL")); err == nil && at.Host != "" {
		return &testServer{admin: at, host: at.Host}
	}
	return nil
}

func (s *testServer) addUsers(statement string) (*testServer, error) {
	db := s.open("")
	defer db.Close()
	_, err := db.Exec(fmt.Sprintf(statement, readerName, readerPassword) + fmt.Sprintf(statement, writerName, writerPassword))
	return s, err
}

func startPostgres() (*testServer, error) { return preparePostgres(serverFromEnv("postgres")) }

func preparePostgres(server *testServer) (*testServer, error) {
	if server == nil {
		initdb, err := findProgram("/usr/lib/postgresql/*/bin/initdb", "initdb")
		if err != nil {
			return nil, fmt.Errorf("PostgreSQL %w", errNotInstalled)
		}
		home := newServerHome(true)
		if err := home.run(initdb, "-D", "data", "-U", "postgres", "-E", "UTF8", "--locale=C", "--no-sync", "-A", "trust"); err != nil {
			return nil, err
		}
		home.save("data/pg_hba.conf", "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n")
		// An odd time zone and short floats must make no difference.
		if server, err = home.serve("QUIT", &url.URL{Scheme: "postgres", User: url.User("postgres"), Path: "postgres"},
			filepath.Join(filepath.Dir(initdb), "postgres"), "-D", "data", "-p", home.port, "-h", "127.0.0.1", "-k", "", "-F", "-N", "300",
			"-c", "timezone=Asia/Kathmandu", "-c", "extra_float_digits=0",
			"-c", "ssl=on", "-c", "ssl_cert_file="+home.path("server.crt"), "-c", "ssl_key_file="+home.path("server.key")); err != nil {
			return nil, err
		}
	}
	return server.addUsers("DO $$ BEGIN CREATE ROLE %s LOGIN PASSWORD '%s'; EXCEPTION WHEN duplicate_object THEN END $$;")
}

// startPgBouncer pools in transaction mode over two sessions, so that clients really share them.
func startPgBouncer() (*testServer, error) {
	program, err := findProgram("/usr/sbin/pgbouncer", "pgbouncer")
	if err != nil {
		return nil, err
	}
	postgres, err := postgresServer()
	if err != nil {
		return nil, err
	}
	home := newServerHome(true)
	home.save("users.txt", fmt.Sprintf("%q %q\n%q %q\n", readerName, readerPassword, writerName, writerPassword))
	home.save("pgbouncer.ini", fmt.Sprintf("[databases]\n* = host=%s port=%s\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = %s\nunix_socket_dir =\n"+
		"auth_type = plain\nauth_file = users.txt\npool_mode = transaction\ndefault_pool_size = 2\nmax_client_conn = 300\nserver_round_robin = 1\n"+
		"ignore_startup_parameters = extra_float_digits\n", postgres.admin.Hostname(), cmp.Or(postgres.admin.Port(), "5432"), home.port))
	pooler, err := home.serve("KILL", &url.URL{Scheme: "postgres", User: url.UserPassword(readerName, readerPassword), Path: "postgres"}, program, "pgbouncer.ini")
	if err != nil {
		return nil, err
	}
	return &testServer{admin: postgres.admin, host: pooler.host}, nil
}

func startMySQL(flavour string) (*testServer, error) {
	server := serverFromEnv(flavour)
	if server == nil {
		program, err := findProgram("/usr/sbin/mariadbd", "mariadbd")
		if flavour == "mysql" {
			program, err = findProgram(os.Getenv("COUNTERSIGN_TEST_MYSQLD"), "mysqld")
		}
		if version, _ := exec.Command(program, "--version").Output(); err != nil || strings.Contains(string(version), "MariaDB") != (flavour == "mariadb") {
			return nil, fmt.Errorf("%s %w", flavour, errNotInstalled)
		}
		home := newServerHome(false)
		me, _ := user.Current()
		common := []string{"--no-defaults", "--user=" + me.Username, "--datadir=" + home.path("data")}
		install := append(append([]string{"mariadb-install-db"}, common...), "--auth-root-authentication-method=normal", "--skip-test-db")
		// Lax modes and an odd time zone must make no difference.
		options := []string{"--port=" + home.port, "--bind-address=127.0.0.1", "--socket=" + home.path("socket"), "--character-set-server=utf8mb4",
			"--sql-mode=", "--default-time-zone=+05:45", "--innodb-flush-log-at-trx-commit=0", "--skip-log-bin", "--performance-schema=ON", "--max-connections=300",
			"--ssl-cert=" + home.path("server.crt"), "--ssl-key=" + home.path("server.key")}
		if flavour == "mysql" {
			install, options = append(append([]string{program}, common...), "--initialize-insecure"), append(options, "--mysqlx=OFF")
		}
		if err := home.run(install...); err != nil {
			return nil, err
		}
		if server, err = home.serve("KILL", &url.URL{Scheme: "mysql", User: url.User("root")}, append(append([]string{program}, common...), options...)...); err != nil {
			return nil, err
		}
	}
	return server.addUsers("CREATE USER IF NOT EXISTS %s IDENTIFIED BY '%s';")
}
