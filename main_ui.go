package main

import (
	"errors"
	"net"
	"strconv"
)

func runUI(inv *invocation) error {
	host := inv.value("host", "127.0.0.1")
	port, err := inv.number("port", 0, 0, 65535)
	if err != nil {
		return err
	} else if !isLocalHost(host) && !inv.has("allow-remote-bind") {
		return errUsage.saying("other machines could reach that address, and the token would travel in the clear").advising("Use an SSH tunnel to loopback, or add --allow-remote-bind.")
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
	options := uiOptions{taskSettings: inv.taskSettings, configPath: inv.configPath(), storeFor: inv.storePath, host: host, actor: inv.actor(),
		tour: inv.has("tour"), appliedElsewhere: inv.has("applied-elsewhere"), allowWrite: inv.has("allow-write-credential")}
	// With no config yet, the wizard makes one. With no key, the page can still show and reject.
	if cfg, err := loadConfig(options.configPath); err == nil {
		signer, err := inv.signer(cfg, options.actor)
		if options.key = signer.key; errors.Is(err, errNeedsSignature) && !inv.has("key") {
			inv.note("Approval is off, since %s.", asFault(err).detail)
		} else if err != nil {
			return nil, nil, err
		}
	}
	listener, err := listen(net.JoinHostPort(host, strconv.Itoa(port)))
	return newUIServer(options), listener, err
}
