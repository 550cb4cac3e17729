package main

import (
	"cmp"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
)

// address is a parsed source URL. It holds a password, so it is never printed.
type address struct {
	engine                   string
	host                     string // a name, an IP address, or the path of a socket
	port                     uint16
	user, password, database string
	path                     string // SQLite's file
	tlsMode                  string // disable, prefer, require, verify-ca or verify-full
	rootCert, cert, key      string
	options                  string // PostgreSQL's start-up options
}

var urlSchemes = map[string]string{
	"postgres": enginePostgres, "postgresql": enginePostgres, "postgis": enginePostgres,
	"mysql": engineMySQL, "mariadb": engineMySQL, "mysql2": engineMySQL, "trilogy": engineMySQL,
	"sqlite": engineSQLite, "sqlite3": engineSQLite, "file": engineSQLite,
}

// ignoredParameters tune some other client's pool or driver, and say nothing about what to reach.
var ignoredParameters = strings.Fields(`schema pgbouncer connectionlimit pooltimeout sockettimeout connecttimeout
	statementcachesize pool timeout checkouttimeout reconnect encoding clientencoding charset collation timezone tz
	applicationname statementtimeout preparedstatements connmaxage connhealthchecks parsetime loc supa uselibpqcompat
	servertimezone useunicode characterencoding allowpublickeyretrieval keepalives keepalivesidle targetsessionattrs`)

// tlsModes maps each ecosystem's words to PostgreSQL's. A bare "true" asks for TLS and does not waive checking it.
var tlsModes = map[string]string{
	"disable": "disable", "disabled": "disable", "false": "disable", "0": "disable",
	"allow": "prefer", "prefer": "prefer", "preferred": "prefer",
	"require": "require", "required": "require", "noverify": "require", "skipverify": "require",
	"acceptinvalidcerts": "require", `{"rejectunauthorized":false}`: "require",
	"verifyca":   "verify-ca",
	"verifyfull": "verify-full", "verifyidentity": "verify-full", "strict": "verify-full",
	"true": "verify-full", "1": "verify-full", `{"rejectunauthorized":true}`: "verify-full",
}

// addressFromEnv reads the URL in a variable. An empty engine accepts any.
func addressFromEnv(variable, engine, dir string) (*address, error) {
	raw := strings.TrimSpace(os.Getenv(variable))
	if raw == "" {
		return nil, errNoCredential.because("%s is empty or unset", variable)
	}
	at, flaw := parseAddress(raw, dir)
	if flaw == "" && engine != "" && at.engine != engine {
		flaw = "names a " + at.engine + " database, but the engine is " + engine
	}
	if flaw != "" {
		return nil, errSourceURL.because("%s %s", variable, flaw)
	}
	return at, nil
}

const unescapedURL = "is not a well-formed URL; percent-encode any of @ : / ? # % in the password"

// parseAddress says what is wrong without quoting the URL: where a password is
// not escaped, all that comes before the last @ may be part of it.
func parseAddress(raw, dir string) (at *address, flaw string) {
	scheme, rest, _ := strings.Cut(raw, ":")
	scheme, _, _ = strings.Cut(strings.ToLower(scheme), "+") // SQLAlchemy names a driver here
	engine := urlSchemes[scheme]
	switch engine {
	case "":
		return nil, "must start with postgres://, postgresql://, mysql://, mariadb:// or sqlite://"
	case engineSQLite:
		return parseFileAddress(rest, dir)
	}
	return parseServerAddress(engine, raw, dir)
}

func parseFileAddress(afterScheme, dir string) (at *address, flaw string) {
	path, _, _ := strings.Cut(strings.TrimPrefix(afterScheme, "//"), "?")
	if decoded, err := url.PathUnescape(path); err == nil {
		path = decoded
	}
	if path == "" {
		return nil, "names no file"
	}
	return &address{engine: engineSQLite, path: resolvePath(dir, path)}, ""
}

func parseServerAddress(engine, raw, dir string) (at *address, flaw string) {
	parsed, err := url.Parse(raw)
	if err != nil || parsed.Opaque != "" || strings.Contains(raw, "#") || strings.Contains(parsed.EscapedPath(), "@") {
		return nil, unescapedURL
	}
	given, err := url.ParseQuery(parsed.RawQuery)
	mayHoldPassword := strings.Contains(parsed.RawQuery, "@")
	if err != nil || parsed.User == nil && mayHoldPassword && !given.Has("user") {
		return nil, unescapedURL
	}
	at = &address{
		engine:   engine,
		host:     parsed.Hostname(),
		user:     parsed.User.Username(),
		database: strings.TrimPrefix(parsed.Path, "/"),
	}
	at.password, _ = parsed.User.Password()
	port := parsed.Port()
	fields := map[string]*string{
		"host": &at.host, "socket": &at.host, "unixsocket": &at.host, "port": &port, "user": &at.user,
		"password": &at.password, "dbname": &at.database, "options": &at.options,
		"sslrootcert": &at.rootCert, "sslca": &at.rootCert, "sslcert": &at.cert, "sslkey": &at.key,
	}
	for _, name := range sortedKeys(given) {
		key, value := plainSpelling(name), given.Get(name)
		switch {
		case fields[key] != nil:
			*fields[key] = value
		case slices.Contains([]string{"sslmode", "ssl", "tls", "sslaccept", "usessl"}, key):
			mode := tlsModes[plainSpelling(value)]
			if mode == "" {
				return nil, "has an unknown value for " + key + "; use disable, require, verify-ca or verify-full"
			}
			at.tlsMode = strongerTLS(at.tlsMode, mode)
		case key == "channelbinding" && value == "require":
			return nil, "demands channel binding, which the driver lacks; use sslmode=verify-full in its place"
		case key == "channelbinding" || slices.Contains(ignoredParameters, key):
			continue
		case mayHoldPassword: // the name may be a piece of it
			return nil, unescapedURL
		default:
			return nil, "has the parameter " + quoteName(name) + ", which is not supported"
		}
	}
	return at, at.complete(port, dir)
}

// plainSpelling makes one word of ssl_mode, ssl-mode and sslMode.
func plainSpelling(word string) string {
	return strings.NewReplacer("_", "", "-", "").Replace(strings.ToLower(word))
}

func strongerTLS(a, b string) string {
	order := []string{"", "disable", "prefer", "require", "verify-ca", "verify-full"}
	return order[max(slices.Index(order, a), slices.Index(order, b))]
}

// complete fills in what the URL left out.
func (at *address) complete(port, dir string) (flaw string) {
	at.host = cmp.Or(at.host, "localhost")
	if strings.Contains(at.host, ",") {
		return "lists several hosts; name one"
	}
	if strings.Contains(at.user+at.password+at.database+at.options, "\x00") {
		return "holds a NUL character"
	}
	usualPort := "5432"
	if at.engine == engineMySQL {
		usualPort = "3306"
	}
	number, err := strconv.ParseUint(cmp.Or(port, usualPort), 10, 16)
	if err != nil {
		return "has a port that is not a number up to 65535"
	}
	at.port = uint16(number)
	at.settleTLS()
	for _, path := range []*string{&at.rootCert, &at.cert, &at.key} {
		if *path == "" {
			continue
		}
		// lib/pq would silently go on without a file that it cannot find.
		*path = resolvePath(dir, *path)
		if _, err := os.Stat(*path); err != nil {
			return "names a certificate or key file that cannot be read"
		}
	}
	return ""
}

// settleTLS verifies a remote server unless the URL says otherwise.
func (at *address) settleTLS() {
	if at.key == "" && at.rootCert == "" { // Prisma's sslcert is the authority's certificate
		at.rootCert = at.cert
		at.cert = ""
	}
	expectsTLS := at.rootCert != "" || at.cert != "" || !isLocalHost(at.host)
	if at.tlsMode == "" && expectsTLS {
		at.tlsMode = "verify-full"
	}
	if at.rootCert == "system" {
		at.tlsMode = "verify-full"
		at.rootCert = ""
	}
	if at.tlsMode == "require" && at.rootCert != "" {
		at.tlsMode = "verify-ca"
	}
	if at.tlsMode == "" || at.isSocket() {
		at.tlsMode = "disable"
	}
}

func (at *address) isSocket() bool { return strings.HasPrefix(at.host, "/") }

func isLocalHost(host string) bool {
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || strings.HasPrefix(host, "/") || err == nil && ip.IsLoopback()
}
