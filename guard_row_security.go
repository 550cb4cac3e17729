package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"net"
	"strconv"
	"strings"
)

// This file binds a caller for PostgreSQL's row security. Every statement on such a source goes through link.bind,
// which sends `SELECT set_config(…, true)` ahead of it in the same message and the same transaction. So nothing
// outlives that transaction, whatever ends it, and a pooler cannot come between the two.

// binding is whom the statements under a context are for.
type binding struct {
	policyCaller
	kind bindingKind
}

type bindingKind int

const (
	bindsCaller bindingKind = iota
	bindsNobody             // the role, with no real caller: for the catalog, and for trials on no row
	bindsLogin              // no role and no settings: for receipts, and for questions about the credential
)

// nobody is not blank, because the planner works out a policy's settings even for a statement that can match no row,
// and many a policy casts them. These zeros are a UUID and an integer alike.
var nobody = binding{policyCaller{anyTypeOfID, anyTypeOfID, `{"sub":"` + anyTypeOfID + `"}`}, bindsNobody}

const anyTypeOfID = "00000000000000000000000000000000"

type bindingKey struct{}

func forCaller(ctx context.Context, who policyCaller) context.Context {
	return context.WithValue(ctx, bindingKey{}, binding{policyCaller: who})
}

func forNobody(ctx context.Context) context.Context {
	return context.WithValue(ctx, bindingKey{}, nobody)
}

func asLogin(ctx context.Context) context.Context {
	return context.WithValue(ctx, bindingKey{}, binding{kind: bindsLogin})
}

var errUnbound = errInternal.because("a statement on a source with row security names no caller")

// bind refuses a statement that is for no one in particular. It does nothing on a source without a scope.
func (l *link) bind(ctx context.Context, sql string) error {
	if l.policies == nil {
		return nil
	}
	l.binder.putAhead(nil)
	if onlyMarksTransaction(sql) {
		return nil
	}
	bound, isGiven := ctx.Value(bindingKey{}).(binding)
	if !isGiven && l.standing == nil {
		return errUnbound
	}
	if !isGiven {
		bound = *l.standing
	}
	settings, err := bound.settings(l.policies)
	if err != nil {
		return err
	}
	if !l.writable {
		settings = append(settings, "transaction_read_only", "on")
	}
	l.binder.putAhead(settings)
	return nil
}

// onlyMarksTransaction is true of the statements that touch no row, some of which must work after an error.
// COMMIT runs no deferred trigger, since the writer has had them run before it.
func onlyMarksTransaction(sql string) bool {
	verb, _, _ := strings.Cut(sql, " ")
	return verb == "BEGIN" || verb == "COMMIT" || verb == "ROLLBACK" || verb == "SAVEPOINT"
}

// settings gives each name, and then its value.
func (b binding) settings(scope *databaseScope) (settings []string, err error) {
	if b.kind == bindsLogin && scope.Role != "" {
		return []string{"role", loginRole}, nil
	}
	if b.kind == bindsLogin {
		return nil, nil
	}
	wanted := []struct{ setting, value, what string }{
		{scope.TenantSetting, b.tenant, "tenant"},
		{scope.PrincipalSetting, b.principal, "principal"},
		{scope.ClaimsSetting, b.claims, "claims"},
	}
	for _, one := range wanted {
		if one.setting == "" {
			continue
		}
		if one.value == "" && b.kind == bindsCaller {
			return nil, errConfigChanged.because("its database_scope binds the %s, which the change lacks", one.what).
				advising("Apply it from its ledger, not as a bare job. If it predates that setting, propose it again.")
		}
		settings = append(settings, one.setting, one.value)
	}
	if scope.Role != "" {
		settings = append(settings, "role", scope.Role)
	}
	return settings, nil
}

// seesNoRows is true where a statement is for nobody, and so must take no sample of the rows.
func (l *link) seesNoRows(ctx context.Context) bool {
	bound, isGiven := ctx.Value(bindingKey{}).(binding)
	return l.policies != nil && (!isGiven || bound.kind == bindsNobody)
}

// bindingSocket lies between lib/pq and the server, and does what the driver has no call for: it puts one statement
// ahead of the driver's next, with no Sync between them, and takes that statement's replies out again. Up to a Sync
// the server keeps one transaction, and after an error it skips all the rest.
type bindingSocket struct {
	net.Conn
	replies *bufio.Reader // nil until it has bound a statement
	ahead   []byte
	// What is left to take out of the replies.
	owesSettings, owesRewrite bool
}

// The types of the protocol's messages, first the client's and then the server's.
const (
	pgQuery, pgParse, pgBind, pgDescribe, pgExecute, pgSync = 'Q', 'P', 'B', 'D', 'E', 'S'

	pgParsed, pgBound, pgNoData, pgCompleted, pgError, pgNotice = '1', '2', 'n', 'C', 'E', 'N'
)

func (s *bindingSocket) putAhead(settings []string) {
	s.ahead = nil
	if settings == nil {
		return
	}
	var calls []string
	for i := 1; i < len(settings); i += 2 {
		calls = append(calls, "pg_catalog.set_config($"+strconv.Itoa(i)+", $"+strconv.Itoa(i+1)+", true)")
	}
	s.ahead = appendParseAndBind(make([]byte, 0, 2048), "SELECT "+joinNames(calls), settings)
	s.ahead = appendExecute(s.ahead)
}

func (s *bindingSocket) Write(message []byte) (int, error) {
	if s.ahead == nil {
		return s.Conn.Write(message)
	}
	both := s.ahead
	s.ahead = nil
	switch message[0] {
	case pgParse:
		both = append(both, message...)
	case pgQuery: // which has no Sync, so that the server would never answer if the settings failed
		const header = 5
		both = appendParseAndBind(both, string(message[header:len(message)-1]), nil)
		both = appendMessage(both, pgDescribe, []byte("P\x00"))
		both = appendMessage(appendExecute(both), pgSync, nil)
		s.owesRewrite = true
	default:
		return 0, errors.New("the driver sent something other than a statement")
	}
	s.owesSettings = true
	if s.replies == nil {
		s.replies = bufio.NewReader(s.Conn)
	}
	if _, err := s.Conn.Write(both); err != nil {
		return 0, err
	}
	return len(message), nil
}

func (s *bindingSocket) Read(into []byte) (int, error) {
	if s.replies == nil {
		return s.Conn.Read(into)
	}
	for s.owesSettings || s.owesRewrite {
		if err := s.takeOutReply(); err != nil {
			return 0, err
		}
	}
	return s.replies.Read(into)
}

// takeOutReply leaves an error to the driver, which takes it for its own statement's.
func (s *bindingSocket) takeOutReply() error {
	header, err := s.replies.Peek(5)
	if err != nil {
		return err
	}
	kind := header[0]
	// A function that the planner calls may send a notice between any two of these.
	isOurs := s.owesSettings || kind == pgParsed || kind == pgBound || kind == pgNoData || kind == pgNotice
	if kind == pgError || !isOurs {
		s.owesSettings, s.owesRewrite = false, false
		return nil
	}
	if kind == pgCompleted {
		s.owesSettings = false
	}
	_, err = s.replies.Discard(1 + int(binary.BigEndian.Uint32(header[1:])))
	return err
}

// appendParseAndBind uses the unnamed statement and portal, and text for all values.
func appendParseAndBind(out []byte, sql string, values []string) []byte {
	const unnamed, none = "\x00", "\x00\x00"
	out = appendMessage(out, pgParse, []byte(unnamed+sql+"\x00"+none))
	bind := binary.BigEndian.AppendUint16([]byte(unnamed+unnamed+none), uint16(len(values)))
	for _, value := range values {
		bind = append(binary.BigEndian.AppendUint32(bind, uint32(len(value))), value...)
	}
	return appendMessage(out, pgBind, append(bind, none...))
}

func appendExecute(out []byte) []byte {
	const unnamed, allRows = "\x00", "\x00\x00\x00\x00"
	return appendMessage(out, pgExecute, []byte(unnamed+allRows))
}

func appendMessage(out []byte, kind byte, body []byte) []byte {
	return append(binary.BigEndian.AppendUint32(append(out, kind), uint32(4+len(body))), body...)
}
