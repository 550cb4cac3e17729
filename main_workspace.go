package main

import (
	"cmp"
	"errors"
	"os"
)

// This file finds the config and the store that a command works on.

func (inv *invocation) configPath() string {
	return inv.value("config", os.Getenv("SYNAPSOR_MCP_CONFIG"), defaultConfigPath)
}

// optionalConfig gives an empty config when none was named and the usual one is not there.
func (inv *invocation) optionalConfig() (*config, error) {
	cfg, err := loadConfig(inv.configPath())
	if errors.Is(err, errConfigMissing) && !inv.has("config") && inv.configPath() == defaultConfigPath {
		return &config{dir: "."}, nil
	}
	return cfg, err
}

func (inv *invocation) storePath(cfg *config) string {
	configured := resolvePath(cfg.dir, cmp.Or(cfg.Storage.SQLitePath, defaultStorePath))
	if cfg.Storage.PostgresURLEnv != "" {
		configured = sharedStorePrefix + cfg.Storage.PostgresURLEnv
	}
	return inv.value("store", os.Getenv("SYNAPSOR_LOCAL_STORE"), configured)
}

// openStore opens an existing ledger until the command ends. Given no config, it reads one only if it needs it to find the store.
func (inv *invocation) openStore(cfg *config) (store *ledger, err error) {
	if cfg == nil && inv.value("store", os.Getenv("SYNAPSOR_LOCAL_STORE")) != "" {
		cfg = new(config)
	} else if cfg == nil {
		if cfg, err = inv.optionalConfig(); err != nil {
			return nil, err
		}
	}
	if store, err = openLedger(inv.storePath(cfg)); err == nil {
		inv.cleanups = append(inv.cleanups, func() { store.close() })
	}
	return store, err
}

// openWorkspace opens the ledger, and the config if there is one.
func (inv *invocation) openWorkspace() (cfg *config, store *ledger, err error) {
	// A broken config that merely lies in this folder must not lock anyone out of a store that they name.
	if cfg, err = inv.optionalConfig(); errors.Is(err, errConfigInvalid) && !inv.has("config") && inv.has("store") {
		inv.note("Going on without the config, since %s.", asFault(err).message)
		cfg, err = &config{dir: "."}, nil
	}
	if err == nil {
		store, err = inv.openStore(cfg)
	}
	return cfg, store, err
}

// openProposal also loads the proposal that the first operand names.
func (inv *invocation) openProposal() (cfg *config, store *ledger, p *proposal, err error) {
	if cfg, store, err = inv.openWorkspace(); err == nil {
		p, err = store.findProposal(inv.operands[0])
	}
	return cfg, store, p, err
}

// again spells a follow-up command in the same workspace.
func (inv *invocation) again(words string) string {
	words = productName + " " + words
	inv.keepWorkspace(&words)
	return words
}
