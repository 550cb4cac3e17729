//go:build !minimal

package main

// usualIdentity is whom this process acts for there. Either part may be "".
func (cfg *config) usualIdentity() (tenant, principal string) {
	who := cfg.environmentCaller().contexts[cfg.usualContext()]
	if usableBinding(who.tenant) {
		tenant = who.tenant
	}
	if usableBinding(who.principal) {
		principal = who.principal
	}
	return tenant, principal
}
