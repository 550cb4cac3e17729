package main

import (
	"fmt"
	"strings"
	"sync"
	"testing"
)

// toolbox runs the workspace's tools in this process.
func (w *workspace) toolbox() *toolbox {
	w.config["sources"].(object)["app"].(object)["read_url_env"] = w.export("READ_URL")
	cfg, err := loadConfig(w.save(defaultConfigPath, string(marshal(w.config))))
	equal(w, "loading the config", err, nil)
	box := newToolbox(cfg, w.store())
	w.Cleanup(box.close)
	return box
}

func callerWith(cfg *config, values map[string]string) *caller {
	return cfg.resolveCaller(func(_ contextConfig, name string) (string, string) { return values[name], name })
}

func TestPromise2OneToolsetKeepsItsCallersApart(t *testing.T) {
	onEngines(t, func(w *workspace) {
		// On PostgreSQL, only the database can compare this tenant.
		w.sql("CREATE TABLE hosts (id integer PRIMARY KEY, tenant_id " + w.pick("inet", "varchar(9)", "text") + ", owner varchar(9))")
		for row := range 8 {
			w.sql(fmt.Sprintf("INSERT INTO hosts VALUES (%d, '10.0.0.%d', 'owner%[2]d')", row, row%4))
		}
		w.add("app.host", "hosts", "owner", "")
		w.addFinder("app.hosts", object{"owner": object{}})["target"].(object)["table"] = "hosts"
		box := w.toolbox()
		var calls sync.WaitGroup
		for i := range 32 {
			tenant := i % 4
			by := callerWith(box.cfg, map[string]string{tenantValue: fmt.Sprint("10.0.0.", tenant), principalValue: "agent"})
			own := fmt.Sprint("owner", tenant)
			calls.Go(func() {
				for row := range 40 {
					result, err := box.Call(w.Context(), by, "app.host", toJSON(object{"id": row % 8}))
					if row%4 == tenant && !strings.Contains(string(result), own) || row%4 != tenant && !isAny(err, errRowNotFound) {
						w.Errorf("tenant %d asked for row %d and got %s, %v", tenant, row%8, result, err)
					}
				}
				page, err := box.Call(w.Context(), by, "app.hosts", jsonRecord())
				if want := fmt.Sprintf(`[{"owner":%q},{"owner":%[1]q}]`, own); !strings.Contains(string(page), want) {
					w.Errorf("tenant %d found %s, %v", tenant, page, err)
				}
			})
		}
		calls.Wait()
	})
}

func TestAMissingTrustedValueIsNotTakenFromTheEnvironment(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.config["trusted_context"].(object)["values"] = object{"tenant_id_env": w.export("SYNAPSOR_TENANT_ID")}
		w.addFinder("app.find", object{"id": object{}})
		box := w.toolbox()
		by := callerWith(box.cfg, map[string]string{principalValue: "agent"})
		for tool, arguments := range map[string]object{"app.read": {"id": "A"}, "app.find": {}, "filter_init": {"tool": "app.find"}} {
			_, err := box.Call(w.Context(), by, tool, toJSON(arguments))
			equal(w, tool+" is refused", isAny(err, errNoBinding), true)
		}
	}, fileLedger)
}

func TestATasksTenantReachesNoContextWithAnotherMeaning(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.config["contexts"] = object{"by_customer": object{"provider": "environment", "values": object{"tenant_id_env": "CUSTOMER"}}}
		w.add("app.other", "invoices", "id", "")["context"] = "by_customer"
		s := w.session(taskTenantEnv+"=other", taskPrincipalEnv+"=agent", "CUSTOMER=acme", "mcp", "serve", "--task", "T1")
		s.call("app.read", object{"id": "Z"})
		s.refuses(errNoBinding, "app.other", object{"id": "Z"})
		s.refuses(errNoBinding, "app.other", object{"id": "A"})
	}, fileLedger)
}
