package main

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"os"
	"sync"
	"time"
)

// This file has the rules for a server that other machines may reach: when it needs TLS, and how many
// connections it keeps.

// tlsChoice is what the operator has said about encryption.
type tlsChoice struct {
	certFile, keyFile string
	trustedProxy      bool // something in front of the server ends TLS
}

func (c tlsChoice) hasCertificate() bool { return c.certFile != "" || c.keyFile != "" }

// scheme is the one that clients use.
func (c tlsChoice) scheme() string {
	if c.hasCertificate() || c.trustedProxy {
		return "https"
	}
	return "http"
}

var errPlainOffLoopback = errUsage.
	saying("other machines could reach that address, so it needs --tls-cert and --tls-key").
	advising("Give them, or add --trusted-tls-proxy if only a proxy that ends TLS can reach it.")

// listenSecurely speaks plain HTTP only on loopback, or behind a proxy that the operator vouches for.
func listenSecurely(address string, choice tlsChoice) (listener net.Listener, url string, err error) {
	var files *certificateFiles
	if choice.hasCertificate() {
		files, err = openCertificate(choice)
	}
	if err != nil {
		return nil, "", err
	}
	listener, err = listen(address)
	if err != nil {
		return nil, "", err
	}
	if choice.hasCertificate() {
		secure := tls.NewListener(listener, &tls.Config{GetCertificate: files.current})
		return secure, "https://" + listener.Addr().String(), nil
	}
	if !choice.trustedProxy && !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		listener.Close()
		return nil, "", errPlainOffLoopback
	}
	return listener, "http://" + listener.Addr().String(), nil
}

// certificateFiles takes up a renewed certificate. While the two files do not make a pair, the last that did serves.
type certificateFiles struct {
	tlsChoice
	mu       sync.Mutex
	pair     *tls.Certificate
	modified time.Time // of the certificate's file
}

func openCertificate(choice tlsChoice) (*certificateFiles, error) {
	files := &certificateFiles{tlsChoice: choice}
	if err := files.load(); err != nil {
		return nil, errFile.saying("--tls-cert and --tls-key must name a PEM certificate and its key").
			because("%v", err)
	}
	return files, nil
}

func (f *certificateFiles) load() error {
	info, err := os.Stat(f.certFile)
	if err != nil || f.pair != nil && info.ModTime().Equal(f.modified) {
		return err
	}
	pair, err := tls.LoadX509KeyPair(f.certFile, f.keyFile)
	if err != nil {
		return err
	}
	f.pair = &pair
	f.modified = info.ModTime()
	return nil
}

func (f *certificateFiles) current(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.load()
	return f.pair, nil
}

// connectionTable bounds a server's connections. At the bound, a new one takes the place of the one that has gone
// longest without a request that was let in, so neither idle clients nor slow strangers can keep anyone out.
type connectionTable struct {
	most int
	mu   sync.Mutex
	open map[net.Conn]*connectionUse
}

type connectionUse struct {
	isBusy bool
	since  time.Time
}

type connectionKey struct{}

// bound makes the table follow a server's connections.
func (t *connectionTable) bound(server *http.Server, most int) {
	t.most = most
	t.open = map[net.Conn]*connectionUse{}
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return context.WithValue(ctx, connectionKey{}, t.add(conn))
	}
	server.ConnState = func(conn net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			t.remove(conn)
		}
	}
}

func (t *connectionTable) add(conn net.Conn) *connectionUse {
	t.mu.Lock()
	defer t.mu.Unlock()
	use := &connectionUse{since: time.Now()}
	t.open[conn] = use
	if len(t.open) <= t.most {
		return use
	}
	idlest, idleSince := conn, use.since
	for other, its := range t.open {
		if !its.isBusy && its.since.Before(idleSince) {
			idlest, idleSince = other, its.since
		}
	}
	delete(t.open, idlest)
	go idlest.Close() // which under TLS may wait for the client
	return use
}

func (t *connectionTable) remove(conn net.Conn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.open, conn)
}

// mark says whether the request's connection is in use.
func (t *connectionTable) mark(in *http.Request, isBusy bool) {
	use := in.Context().Value(connectionKey{}).(*connectionUse)
	now := time.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	*use = connectionUse{isBusy, now}
}

func (t *connectionTable) count() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.open)
}
