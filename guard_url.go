package main

import (
	"cmp"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
)

// address is a parsed source URL. It holds a password, so it is never printed.
type address struct {
	engine                   string
	endpoint                            // the first, or the one that a link has reached
	fallbacks                []endpoint // tried in their order
	sessionKind              string     // which of several servers will do; see target_session_attrs
	user, password, database string
	passwordFile             string
	passwordFrom             *passwordCommand // which takes the place of password
	path                     string           // SQLite's file
	tlsMode                  string           // disable, prefer, require, verify-ca or verify-full
	needsTLS13               bool
	rootCert, cert, key      string
	options                  string // PostgreSQL's start-up options

	policies *databaseScope // with this credential's role
}

type endpoint struct {
	host string // a name, an IP address, or the path of a socket
	ip   string // where to reach the host, without looking up its name
	port uint16
}

var urlSchemes = map[string]string{
	"postgres": enginePostgres, "postgresql": enginePostgres, "postgis": enginePostgres,
	"pgsql": enginePostgres, "psql": enginePostgres,
	"mysql": engineMySQL, "mariadb": engineMySQL, "mysql2": engineMySQL, "trilogy": engineMySQL,
	"sqlite": engineSQLite, "sqlite3": engineSQLite, "file": engineSQLite,
}

// ignoredParameters tune some other client's pool or driver, and say nothing about what to reach or whom to trust.
// A session's time zone, encoding and time limits are always our own.
var ignoredParameters = strings.Fields(`
	connecttimeout clientencoding applicationname fallbackapplicationname keepalives keepalivesidle keepalivesinterval
	keepalivescount tcpusertimeout sslcompression sslsni sslnegotiation sslcertmode sslpassword sslmaxprotocolversion
	krbsrvname gsslib gssdelegation loadbalancehosts minprotocolversion maxprotocolversion

	schema pgbouncer connectionlimit pooltimeout sockettimeout statementcachesize maxconnectionlifetime
	maxidleconnectionlifetime supa uselibpqcompat workaround

	pool timeout checkouttimeout idletimeout reapingfrequency reconnect encoding charset collation preparedstatements
	advisorylocks minmessages statementlimit readtimeout writetimeout waittimeout maxconnections

	connmaxage connhealthchecks atomicrequests disableserversidecursors autocommit useunicode
	preparedstatementcachesize serverversion

	timezone tz statementtimeout locktimeout idleintransactionsessiontimeout parsetime loc interpolateparams
	allownativepasswords allowcleartextpasswords binaryparameters poolmaxconns poolminconns poolmode
	defaultqueryexecmode

	servertimezone connectiontimezone characterencoding charactersetresults connectioncollation autoreconnect
	allowpublickeyretrieval zerodatetimebehavior uselegacydatetimecode usejdbccomplianttimezoneshift tinyint1isbit
	rewritebatchedstatements rewritebatchedinserts cacheprepstmts prepstmtcachesize prepstmtcachesqllimit
	useserverprepstmts createdatabaseifnotexist enabledtlsprotocols tlsversions permitmysqlscheme logintimeout
	tcpkeepalive preparethreshold preparedstatementcachequeries preferquerymode defaultrowfetchsize stringtype
	assumeminserverversion loggerlevel sslfactory`)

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

// urlParameter is a setting of a connection, from whichever part of the URL.
type urlParameter struct{ name, value string }

// goDSN is how go-sql-driver/mysql writes an address, as in user:password@tcp(host:3306)/db.
var goDSN = lazyPattern(`^([^/]*@)tcp\(([^()/]*)\)(/.*)$`)

// parseAddress says what is wrong without quoting the URL: where a password is
// not escaped, all that comes before the last @ may be part of it.
func parseAddress(raw, dir string) (at *address, flaw string) {
	raw = goDSN().ReplaceAllString(withoutShellWords(raw), "mysql://$1$2$3")
	if keywordStart().MatchString(raw) {
		return parseKeywords(raw, dir)
	}
	raw, isJDBC := strings.CutPrefix(raw, "jdbc:")
	scheme, rest, _ := strings.Cut(raw, ":")
	scheme, _, _ = strings.Cut(strings.ToLower(scheme), "+") // SQLAlchemy names a driver here
	engine := urlSchemes[scheme]
	switch engine {
	case "":
		return nil, "must start with postgres://, postgresql://, mysql://, mariadb:// or sqlite://"
	case engineSQLite:
		return parseFileAddress(rest, dir)
	}
	given, ok := splitServerURL(rest, isJDBC)
	if !ok {
		return nil, unescapedURL
	}
	_, query, _ := strings.Cut(rest, "?")
	return newServerAddress(engine, given, dir, !strings.Contains(query, "@"))
}

// withoutShellWords takes the URL out of psql 'URL', which is how hosting consoles offer it.
func withoutShellWords(raw string) string {
	raw = strings.TrimPrefix(raw, "psql ")
	for _, quote := range []string{`'`, `"`} {
		if len(raw) > 1 && strings.HasPrefix(raw, quote) && strings.HasSuffix(raw, quote) {
			return raw[1 : len(raw)-1]
		}
	}
	return raw
}

func parseFileAddress(afterScheme, dir string) (at *address, flaw string) {
	path, _, _ := strings.Cut(strings.TrimPrefix(afterScheme, "//"), "?")
	if path == "" {
		return nil, "names no file"
	}
	return &address{engine: engineSQLite, path: resolvePath(dir, percentDecoded(path))}, ""
}

// percentDecoded takes text with a stray % for one that nobody has encoded.
func percentDecoded(text string) string {
	decoded, err := url.PathUnescape(text)
	if err != nil {
		return text
	}
	return decoded
}

// splitServerURL reads //user:password@host:port,host:port/database?name=value as psql does, which lets
// a password hold any character but a slash.
func splitServerURL(afterScheme string, isJDBC bool) (given []urlParameter, ok bool) {
	rest, hasAuthority := strings.CutPrefix(afterScheme, "//")
	credentials, rest := cutCredentials(rest)
	place, query, _ := strings.Cut(rest, "?")
	hosts, database, _ := strings.Cut(place, "/")
	if !hasAuthority || strings.Contains(database, "@") {
		return nil, false
	}
	user, password, _ := strings.Cut(credentials, ":")
	var names, ports []string
	for written := range strings.SplitSeq(hosts, ",") {
		parts := hostAndPort().FindStringSubmatch(written)
		if parts == nil {
			return nil, false
		}
		names = append(names, strings.Trim(parts[1], "[]"))
		ports = append(ports, parts[2])
	}
	given = []urlParameter{
		{"user", user}, {"password", password}, {"dbname", database},
		{"host", strings.Join(names, ",")}, {"port", strings.Join(ports, ",")},
	}
	namesUser := credentials != ""
	for pair := range strings.SplitSeq(query, "&") {
		name, value, _ := strings.Cut(pair, "=")
		if isJDBC || name == "options" { // psql keeps a plus, and form encoders write a space so
			value = strings.ReplaceAll(value, "+", " ")
		}
		if pair != "" {
			given = append(given, urlParameter{name, value})
		}
		namesUser = namesUser || name == "user"
	}
	for i, p := range given {
		given[i] = urlParameter{percentDecoded(p.name), percentDecoded(p.value)}
	}
	return given, namesUser || !strings.Contains(query, "@")
}

var hostAndPort = lazyPattern(`^(\[[^\[\]]+\]|[^\[\]:#&=\s]*)(?::(\d*))?$`)

// cutCredentials ends them at the last @ before the path, but for one that stands in a parameter's value.
func cutCredentials(afterSlashes string) (credentials, rest string) {
	authority, _, _ := strings.Cut(afterSlashes, "/")
	beforeQuery, query, _ := strings.Cut(authority, "?")
	if strings.Contains(beforeQuery, "@") || strings.Contains("&"+query, "&user=") {
		authority = beforeQuery
	}
	end := strings.LastIndex(authority, "@")
	return authority[:max(end, 0)], afterSlashes[end+1:]
}

var (
	keywordStart = lazyPattern(`^[a-z_]+\s*=`)
	keywordPair  = lazyPattern(`(?s)^([a-z_]+)\s*=\s*(?:'((?:\\.|[^'\\])*)'|((?:\\.|[^\s'\\])(?:\\.|[^\s\\])*|$))\s*`)
	escapedByte  = lazyPattern(`(?s)\\(.)`)
)

// parseKeywords reads psql's other form: host=db.example dbname=app password='two words'.
func parseKeywords(text, dir string) (at *address, flaw string) {
	var given []urlParameter
	namesPlace := false
	for text != "" {
		pair := keywordPair().FindStringSubmatch(text)
		if pair == nil {
			return nil, "is not a list of keyword=value; put a value that holds a space in single quotes"
		}
		given = append(given, urlParameter{pair[1], escapedByte().ReplaceAllString(pair[2]+pair[3], "$1")})
		namesPlace = namesPlace || slices.Contains([]string{"host", "hostaddr", "dbname", "service"}, pair[1])
		text = text[len(pair[0]):]
	}
	if !namesPlace {
		return nil, "names no host or dbname"
	}
	return newServerAddress(enginePostgres, given, dir, false)
}

// serverSettings are an address in the making.
type serverSettings struct {
	address
	hosts, ips, ports string // each with commas between those of several servers
	searchPath        string
	needsProof        bool // the URL asks for a proof of the server that only verified TLS can give here
	waivesProof       bool
}

// newServerAddress quotes an unknown parameter only where it cannot be a piece of the password.
func newServerAddress(engine string, given []urlParameter, dir string, mayQuote bool) (at *address, flaw string) {
	s := serverSettings{address: address{engine: engine}}
	for _, p := range given {
		known, flaw := s.take(plainSpelling(p.name), p.value)
		switch {
		case strings.Contains(p.value, "\x00"):
			return nil, "holds a NUL character"
		case flaw != "":
			return nil, flaw
		case !known && mayQuote:
			return nil, "has the parameter " + quoteName(p.name) + ", which is not supported"
		case !known:
			return nil, "has a parameter that is not supported; if that is in the password, percent-encode or quote it"
		}
	}
	if s.searchPath != "" {
		s.options += " -c search_path=" + strings.NewReplacer(`\`, `\\`, " ", `\ `).Replace(s.searchPath)
	}
	if flaw := s.settleEndpoints(); flaw != "" {
		return nil, flaw
	}
	if flaw := cmp.Or(s.settleTLS(), s.findFiles(dir)); flaw != "" {
		return nil, flaw
	}
	return &s.address, ""
}

func (s *serverSettings) take(key, value string) (known bool, flaw string) {
	fields := map[string]*string{
		"host": &s.hosts, "socket": &s.hosts, "unixsocket": &s.hosts, "hostaddr": &s.ips, "port": &s.ports,
		"user": &s.user, "username": &s.user, "password": &s.password, "passfile": &s.passwordFile,
		"dbname": &s.database, "database": &s.database, "options": &s.options,
		"searchpath": &s.searchPath, "currentschema": &s.searchPath, "schemasearchpath": &s.searchPath,
		"sslrootcert": &s.rootCert, "sslca": &s.rootCert, "serversslcert": &s.rootCert,
		"sslcert": &s.cert, "sslkey": &s.key,
	}
	if field := fields[key]; field != nil {
		*field = value
		return true, ""
	}
	word := plainSpelling(value)
	switch key {
	case "sslmode", "ssl", "tls", "sslaccept", "usessl":
		if tlsModes[word] == "" {
			return true, "has an unknown value for " + key + "; use disable, require, verify-ca or verify-full"
		}
		s.tlsMode = strongerTLS(s.tlsMode, tlsModes[word])
	case "requiressl":
		if isTrue(word) {
			s.tlsMode = strongerTLS(s.tlsMode, "verify-full")
		}
	case "verifyservercertificate", "sslverifycert", "sslverifyidentity":
		s.needsProof = s.needsProof || isTrue(word)
		s.waivesProof = key != "sslverifyidentity" && word == "false"
	case "channelbinding":
		s.needsProof = s.needsProof || word == "require"
	case "requireauth": // which keeps a false server from asking for the password itself
		s.needsProof = true
	case "sslminprotocolversion":
		s.needsTLS13 = word == "tlsv1.3"
	case "targetsessionattrs", "targetservertype":
		s.sessionKind = sessionKinds[word]
		return true, flawUnless(s.sessionKind != "", "has an unknown value for target_session_attrs")
	case "gssencmode":
		return true, flawUnless(word != "require", "demands GSSAPI, which is not supported; use sslmode=verify-full")
	case "service":
		return true, "names a service, and no service file is read; write out its host, user and dbname"
	default:
		return slices.Contains(ignoredParameters, key), ""
	}
	return true, ""
}

// sessionKinds maps psql's and JDBC's words to psql's.
var sessionKinds = map[string]string{
	"any": "any", "readwrite": "read-write", "readonly": "read-only", "primary": "primary", "master": "primary",
	"standby": "standby", "secondary": "standby", "preferstandby": preferStandby, "prefersecondary": preferStandby,
}

const preferStandby = "prefer-standby"

// plainSpelling makes one word of ssl_mode, ssl-mode and sslMode.
func plainSpelling(word string) string {
	return strings.NewReplacer("_", "", "-", "").Replace(strings.ToLower(word))
}

func strongerTLS(a, b string) string {
	order := []string{"", "disable", "prefer", "require", "verify-ca", "verify-full"}
	return order[max(slices.Index(order, a), slices.Index(order, b))]
}

// settleEndpoints pairs the hosts with their addresses and ports, and fills in what the URL left out.
func (s *serverSettings) settleEndpoints() (flaw string) {
	usualPort := "5432"
	if s.engine == engineMySQL {
		usualPort = "3306"
	}
	hosts := strings.Split(cmp.Or(s.hosts, s.ips), ",")
	ips, ports := strings.Split(s.ips, ","), strings.Split(s.ports, ",")
	if s.ips != "" && len(ips) != len(hosts) || len(ports) != 1 && len(ports) != len(hosts) {
		return "lists hosts, and another number of ports or addresses"
	}
	var all []endpoint
	for i, host := range hosts {
		port, err := strconv.ParseUint(cmp.Or(ports[i%len(ports)], usualPort), 10, 16)
		if err != nil {
			return "has a port that is not a number up to 65535"
		}
		all = append(all, endpoint{host: cmp.Or(host, "localhost"), ip: ips[i%len(ips)], port: uint16(port)})
	}
	s.endpoint, s.fallbacks = all[0], all[1:]
	return ""
}

// settleTLS verifies a remote server unless the URL says otherwise.
func (s *serverSettings) settleTLS() (flaw string) {
	if s.key == "" && s.rootCert == "" { // Prisma's sslcert is the authority's certificate
		s.rootCert = s.cert
		s.cert = ""
	}
	expectsTLS := s.rootCert != "" || s.cert != "" || slices.ContainsFunc(s.endpoints(), endpoint.isRemote)
	if s.tlsMode == "" && expectsTLS {
		s.tlsMode = "verify-full"
	}
	if s.waivesProof && s.tlsMode == "verify-full" {
		s.tlsMode = "require"
	}
	if s.needsProof && s.tlsMode == "disable" {
		return "turns TLS off, and yet asks for a check of the server that only verified TLS can make"
	}
	if s.rootCert == "system" || s.needsProof {
		s.tlsMode = "verify-full"
	}
	if s.rootCert == "system" {
		s.rootCert = ""
	}
	if s.tlsMode == "require" && s.rootCert != "" {
		s.tlsMode = "verify-ca"
	}
	if s.tlsMode == "" || s.isSocket() && len(s.fallbacks) == 0 {
		s.tlsMode = "disable"
	}
	return ""
}

func (at *address) findFiles(dir string) (flaw string) {
	for _, path := range []*string{&at.rootCert, &at.cert, &at.key, &at.passwordFile} {
		if *path == "" {
			continue
		}
		*path = resolvePath(dir, *path)
		if _, err := os.Stat(*path); err != nil {
			return "names a certificate, key or password file that cannot be read"
		}
	}
	return ""
}

func (at *address) endpoints() []endpoint { return append([]endpoint{at.endpoint}, at.fallbacks...) }

func (e endpoint) isSocket() bool { return strings.HasPrefix(e.dialed(), "/") }

func (e endpoint) isRemote() bool { return !isLocalHost(e.dialed()) }

func (e endpoint) dialed() string { return cmp.Or(e.ip, e.host) }

func isLocalHost(host string) bool {
	return isLoopbackName(host) || strings.HasPrefix(host, "/")
}
