package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"os"
	"time"
)

// This file opens a link: it chooses the server, the password and the TLS. The URL alone decides on TLS.

// openLink is for looking at a database, and not for a caller's rows: row security takes it for nobody's.
//
//lint:ignore U1000 only the extras call it, and the core's tests
func openLink(ctx context.Context, at *address, timeout time.Duration) (*link, error) {
	l, err := dialectFor(at.engine).open(ctx, at, timeout, false)
	if err == nil {
		l.standing = &nobody
	}
	return l, err
}

// open asks a password's command again if the server refuses what it gave, since that may have expired.
func (d *dialect) open(ctx context.Context, at *address, timeout time.Duration, writable bool) (*link, error) {
	if at.passwordFrom == nil {
		return d.openAny(ctx, *at, timeout, writable)
	}
	password, err := at.passwordFrom.password(ctx, nil)
	if err != nil {
		return nil, err
	}
	withPassword := *at
	withPassword.password = password.text
	l, refusal := d.openAny(ctx, withPassword, timeout, writable)
	if !errors.Is(refusal, errLogin) {
		return l, refusal
	}
	newer, err := at.passwordFrom.password(ctx, password)
	if err != nil || newer.text == password.text {
		return nil, cmp.Or(err, refusal)
	}
	withPassword.password = newer.text
	return d.openAny(ctx, withPassword, timeout, writable)
}

// openAny takes the first of a URL's servers that answers and is of the kind asked for.
func (d *dialect) openAny(ctx context.Context, at address, timeout time.Duration, writable bool) (*link, error) {
	kinds := []string{at.sessionKind}
	switch {
	case len(at.fallbacks) == 0: // a reader and a writer may have one URL's parameters, and there is no choice
		kinds = []string{""}
	case at.sessionKind == preferStandby:
		kinds = []string{"standby", ""}
	}
	var failure error
	for _, kind := range kinds {
		for _, server := range at.endpoints() {
			one := at
			one.endpoint, one.fallbacks, one.sessionKind = server, nil, kind
			l, err := d.openOne(ctx, &one, timeout, writable)
			if !isAny(err, errUnavailable, errTimeout) {
				return l, d.explainRefusal(ctx, one, timeout, err)
			}
			failure = err
		}
	}
	return nil, failure
}

func (d *dialect) openOne(ctx context.Context, at *address, timeout time.Duration, writable bool) (*link, error) {
	l := &link{dialect: d, at: at, timeout: timeout, writable: writable}
	limited, cancel := context.WithTimeout(ctx, max(timeout, time.Second))
	defer cancel()
	if err := l.connect(limited, l, at); err != nil {
		l.close()
		err = l.fault(ctx, err)
		if errors.Is(err, errTimeout) && l.engine != engineSQLite {
			return nil, errConnTimeout
		}
		return nil, err
	}
	if l.engine == engineSQLite && !writable {
		l.schema = watchSchema(l.conn)
	}
	l.policies = at.policies
	return l, nil
}

// explainRefusal finds out whether a login failed only for lack of TLS, which servers word as they do other refusals.
// It tries with TLS where it has already tried without, and keeps no connection.
func (d *dialect) explainRefusal(ctx context.Context, at address, timeout time.Duration, refusal error) error {
	if refusal == nil || at.usesTLS() || at.isSocket() || !mayBeForLackOfTLS(asFault(refusal)) {
		return refusal
	}
	at.tlsMode = "require"
	l, err := d.openOne(ctx, &at, timeout, false)
	if err == nil {
		l.close()
		return errNeedsTLS
	}
	if errors.Is(err, errLogin) {
		return err
	}
	return refusal
}

// dial keeps the socket, and bounds the handshake.
func (l *link) dial(ctx context.Context, network, address string) (net.Conn, error) {
	socket, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	l.deadline, _ = ctx.Deadline()
	socket.SetDeadline(l.deadline)
	if l.socket != nil { // it is a second try, without TLS
		l.socket.Close()
	}
	l.socket = socket
	return socket, nil
}

func (at *address) usesTLS() bool { return at.tlsMode != "disable" && !at.isSocket() }

// hidesPassword reports whether nobody but the server could read a password that is sent as it is.
func (at *address) hidesPassword() bool {
	return !at.isRemote() || at.tlsMode == "verify-full" || at.tlsMode == "verify-ca" && at.rootCert != ""
}

// tlsConfig gives each mode the meaning that it has for psql. It is nil for none.
func (at *address) tlsConfig() (*tls.Config, error) {
	if !at.usesTLS() {
		return nil, nil
	}
	settings := &tls.Config{ServerName: at.host, InsecureSkipVerify: at.tlsMode != "verify-full"}
	if at.needsTLS13 {
		settings.MinVersion = tls.VersionTLS13
	}
	if at.rootCert != "" {
		settings.RootCAs = x509.NewCertPool()
		pem, err := os.ReadFile(at.rootCert)
		if err != nil || !settings.RootCAs.AppendCertsFromPEM(pem) {
			return nil, errTLS.because("%s cannot be read, or holds no PEM certificate", at.rootCert)
		}
	}
	if at.cert != "" {
		pair, err := tls.LoadX509KeyPair(at.cert, at.key)
		if err != nil {
			return nil, errTLS.because("%v", err).advising("Give sslcert and sslkey as PEM files, with no passphrase.")
		}
		// Go would hold back a certificate whose issuer the server does not list.
		settings.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return &pair, nil
		}
	}
	if at.tlsMode == "verify-ca" {
		settings.VerifyConnection = func(state tls.ConnectionState) error {
			options := x509.VerifyOptions{Roots: settings.RootCAs, Intermediates: x509.NewCertPool()}
			for _, certificate := range state.PeerCertificates[1:] {
				options.Intermediates.AddCert(certificate)
			}
			_, err := state.PeerCertificates[0].Verify(options)
			return err
		}
	}
	return settings, nil
}

// postgresTLSRequest is the protocol's SSLRequest: its length, and the code 80877103.
const postgresTLSRequest = "\x00\x00\x00\x08\x04\xd2\x16\x2f"

// startPostgresTLS does what lib/pq would, which would also let the files in ~/.postgresql overrule the URL.
func (at *address) startPostgresTLS(socket net.Conn) (net.Conn, error) {
	settings, err := at.tlsConfig()
	if settings == nil {
		return socket, err
	}
	if _, err := io.WriteString(socket, postgresTLSRequest); err != nil {
		return nil, err
	}
	var answer [1]byte // no more is read, so that nothing sent before the handshake can pass for the server's
	if _, err := io.ReadFull(socket, answer[:]); err != nil {
		return nil, err
	}
	switch {
	case answer[0] == 'N' && at.tlsMode == "prefer":
		return socket, nil
	case answer[0] == 'N':
		return nil, errOffersNoTLS
	case answer[0] != 'S':
		return nil, errUnavailable.because("the server is overloaded, or is not PostgreSQL")
	}
	settings.Renegotiation = tls.RenegotiateFreelyAsClient // as Redshift demands
	secured := tls.Client(socket, settings)
	return secured, secured.Handshake()
}

// dialPostgres lets sslmode=prefer go on in plain text after a handshake that failed, as psql does.
func (l *link) dialPostgres(ctx context.Context, network, address string) (net.Conn, error) {
	socket, err := l.dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	secured, err := l.at.startPostgresTLS(socket)
	if err == nil || l.at.tlsMode != "prefer" || errors.Is(err, errTLS) {
		return secured, err
	}
	l.at.tlsMode = "disable" // for a request to cancel, too
	return l.dial(ctx, network, address)
}
