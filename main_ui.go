package main

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
)

// This file starts the web app, for one person or for a team.

// Each kind of server refuses the other's flags, so that none seems to have an effect that it lacks.
var (
	ownUIFlags = []flag{
		{"tour", "", "open with a short tour"},
		{"allow-remote-bind", "", "allow an address that other machines can reach, with no TLS"},
		{"allow-write-credential", "", "let the wizard use a read credential that can write"},
		actorFlag, keyFlag, passphraseEnvFlag,
	}
	teamUIFlags = slices.Concat([]flag{
		{"public-url", "URL", "with --team: the address that passkeys belong to (default: review_url)"},
		{"session", "AGE", "with --team: how long a sign-in lasts (default 8h)"},
	}, tlsFlags)
)

func uiCommand() command {
	return command{
		name:    "ui",
		summary: "Review proposals and connect sources in a browser",
		example: "ui --tour",
		risk:    writesLocally,
		flags: slices.Concat([]flag{
			{"port", "N", "default: a random one; with --team, the public URL's or else " + defaultTeamPort},
			{"host", "ADDRESS", "default 127.0.0.1"},
			{"applied-elsewhere", "", "allow approval although this machine cannot check the writer"},
		}, ownUIFlags, []flag{
			{"team", "", "serve only review, to reviewers who sign in and approve with passkeys"},
		}, teamUIFlags, []flag{configFlag, storeFlag, envFileFlag}),
		run: runUI,
	}
}

// refuseFlags takes a message with a place for the flag's name.
func (inv *invocation) refuseFlags(flags []flag, message string) error {
	for _, f := range flags {
		if inv.has(f.name) {
			return errUsage.saying(message, f.name)
		}
	}
	return nil
}

const defaultTeamPort = "8480"

func runTeamUI(inv *invocation) error {
	if err := inv.refuseFlags(ownUIFlags, "--%s cannot go with --team"); err != nil {
		return err
	}
	cfg, err := loadConfig(inv.configPath())
	if err != nil {
		return err
	}
	origin, flaw := passkeyOrigin(inv.value("public-url", cfg.ReviewURL))
	if flaw != "" {
		return errUsage.saying("--public-url %s", flaw)
	}
	public, _ := url.Parse(origin) // it was checked just now
	if inv.tlsChoice().scheme() == "https" && public.Scheme != "https" {
		return errUsage.saying("with TLS, --public-url must start with https://")
	}
	life, isAge := parseAge(inv.value("session", defaultSessionLife.String()))
	if !isAge || life <= 0 {
		return errUsage.saying("--session takes a span such as 30m, 8h or 7d")
	}
	port := inv.value("port", cmp.Or(public.Port(), defaultTeamPort))
	listener, address, err := listenSecurely(net.JoinHostPort(inv.value("host", "127.0.0.1"), port), inv.tlsChoice())
	if err != nil {
		return err
	}
	inv.say("%s", origin)
	inv.note("Listening at %s. Press Ctrl-C to stop.", address)
	if !cfg.hasPasskeyFor(origin) {
		inv.note("Nobody can sign in yet. Have a reviewer open %s/#/enrol, and add their entry to the config.", origin)
	}
	return newTeamServer(inv.uiOptions(), origin, life).serve(inv.ctx, listener)
}

func (inv *invocation) uiOptions() uiOptions {
	return uiOptions{
		configPath: inv.configPath(),
		storeFor:   inv.storePath,
		envFile:    inv.value("env-file"),
		namesStore: inv.value("store", os.Getenv("SYNAPSOR_LOCAL_STORE")) != "",
	}
}

func runUI(inv *invocation) error {
	if inv.has("team") {
		return runTeamUI(inv)
	}
	if err := inv.refuseFlags(teamUIFlags, "--%s needs --team"); err != nil {
		return err
	}
	host := inv.value("host", "127.0.0.1")
	port, err := inv.number("port", 0, 0, 65535)
	if err != nil {
		return err
	}
	if !isLocalHost(host) && !inv.has("allow-remote-bind") {
		return errUsage.saying("other machines could reach that address, and the token would travel in the clear").
			advising("Use an SSH tunnel to loopback, or add --allow-remote-bind.")
	}
	server, listener, err := inv.openUI(host, port)
	if err != nil {
		return err
	}
	inv.say("http://%s/?token=%s", listener.Addr(), server.token)
	inv.note("Whoever has that URL can approve. Press Ctrl-C to stop.")
	return server.serve(inv.ctx, listener)
}

func (inv *invocation) openUI(host string, port int) (*uiServer, net.Listener, error) {
	key, err := inv.keyForUI()
	if err != nil {
		return nil, nil, err
	}
	listener, err := listen(net.JoinHostPort(host, strconv.Itoa(port)))
	if err != nil {
		return nil, nil, err
	}
	options := inv.uiOptions()
	options.host = host
	options.actor = inv.actor()
	options.key = key
	options.tour = inv.has("tour")
	options.appliedElsewhere = inv.has("applied-elsewhere")
	options.allowWrite = inv.has("allow-write-credential")
	server := newUIServer(options)
	inv.equipUI(server)
	return server, listener, nil
}

// keyForUI may give no key: without one, the page can still show and reject.
func (inv *invocation) keyForUI() (*reviewerKey, error) {
	cfg, err := loadConfig(inv.configPath())
	if err != nil { // the page says what is wrong, and its wizard makes a config where there is none
		return nil, nil
	}
	signer, err := inv.signer(cfg, inv.actor())
	lacksListedKey := isAny(err, errNeedsSignature, errNotReviewer) && inv.namedKey() == ""
	if lacksListedKey && cfg.hasPasskeyFor(localOrigin) {
		return nil, nil
	}
	if errors.Is(err, errNeedsSignature) && !inv.has("key") {
		inv.note("Approval is off, since %s.", asFault(err).detail)
		return nil, nil
	}
	return signer.key, err
}
