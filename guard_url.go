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

// parseAddress says what is wrong without quoting the URL: where a password is
// not escaped, all that comes before the last @ may be part of it.
func parseAddress(raw, dir string) (at *address, flaw string) {
	scheme, rest, _ := strings.Cut(raw, ":")
	scheme, _, _ = strings.Cut(strings.ToLower(scheme), "+") // SQLAlchemy names a driver here
	at = &address{engine: urlSchemes[scheme]}
	switch at.engine {
	case "":
		return nil, "must start with postgres://, postgresql://, mysql://, mariadb:// or sqlite://"
	case engineSQLite:
		path, _, _ := strings.Cut(strings.TrimPrefix(rest, "//"), "?")
		if decoded, err := url.PathUnescape(path); err == nil {
			path = decoded
		}
		if path == "" {
			return nil, "names no file"
		}
		at.path = resolvePath(dir, path)
		return at, ""
	}
	const unescaped = "is not a well-formed URL; percent-encode any of @ : / ? # % in the password"
	parsed, err := url.Parse(raw)
	if err != nil || parsed.Opaque != "" || strings.Contains(raw, "#") || strings.Contains(parsed.EscapedPath(), "@") {
		return nil, unescaped
	}
	at.host, at.user, at.database = parsed.Hostname(), parsed.User.Username(), strings.TrimPrefix(parsed.Path, "/")
	at.password, _ = parsed.User.Password()
	port := parsed.Port()
	parameters, err := url.ParseQuery(parsed.RawQuery)
	if err != nil || parsed.User == nil && strings.Contains(parsed.RawQuery, "@") && !parameters.Has("user") {
		return nil, unescaped
	}
	fields := map[string]*string{
		"host": &at.host, "socket": &at.host, "unixsocket": &at.host, "port": &port, "user": &at.user,
		"password": &at.password, "dbname": &at.database, "options": &at.options,
		"sslrootcert": &at.rootCert, "sslca": &at.rootCert, "sslcert": &at.cert, "sslkey": &at.key,
	}
	simple := strings.NewReplacer("_", "", "-", "")
	for _, name := range sortedKeys(parameters) {
		key, value := simple.Replace(strings.ToLower(name)), parameters.Get(name)
		switch {
		case fields[key] != nil:
			*fields[key] = value
		case slices.Contains([]string{"sslmode", "ssl", "tls", "sslaccept", "usessl"}, key):
			mode := tlsModes[simple.Replace(strings.ToLower(value))]
			if mode == "" {
				return nil, "has an unknown value for " + key + "; use disable, require, verify-ca or verify-full"
			}
			at.tlsMode = strongerTLS(at.tlsMode, mode)
		case key == "channelbinding" && value == "require":
			return nil, "demands channel binding, which the driver lacks; use sslmode=verify-full in its place"
		case key != "channelbinding" && !slices.Contains(ignoredParameters, key):
			if strings.Contains(parsed.RawQuery, "@") { // it may be the tail of a password
				return nil, unescaped
			}
			return nil, "has the parameter " + quoteName(name) + ", which is not supported"
		}
	}
	return at, at.complete(port, dir)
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
	number, err := strconv.ParseUint(cmp.Or(port, map[string]string{enginePostgres: "5432", engineMySQL: "3306"}[at.engine]), 10, 16)
	if at.port = uint16(number); err != nil {
		return "has a port that is not a number up to 65535"
	}
	if at.key == "" && at.rootCert == "" { // Prisma's sslcert is the authority's certificate
		at.rootCert, at.cert = at.cert, ""
	}
	if at.tlsMode == "" && (at.rootCert != "" || at.cert != "" || !isLocalHost(at.host)) || at.rootCert == "system" {
		at.tlsMode = "verify-full"
	}
	if at.rootCert == "system" {
		at.rootCert = ""
	}
	if at.tlsMode == "require" && at.rootCert != "" {
		at.tlsMode = "verify-ca"
	}
	if at.tlsMode == "" || at.isSocket() {
		at.tlsMode = "disable"
	}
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

func (at *address) isSocket() bool { return strings.HasPrefix(at.host, "/") }

func isLocalHost(host string) bool {
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || strings.HasPrefix(host, "/") || err == nil && ip.IsLoopback()
}
