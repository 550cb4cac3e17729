package main

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// addTenants gives each tenant, t0 and so on, a row with its number as the id, and one with the id that all share.
func (w *workspace) addTenants(count int) {
	w.sql(fmt.Sprintf(`CREATE TABLE accounts (id integer, tenant_id text, owner text, n integer DEFAULT 0,
			version integer DEFAULT 0, PRIMARY KEY (tenant_id, id));
		INSERT INTO accounts SELECT id, 't' || i, 't' || i FROM generate_series(0, %d) i, unnest(ARRAY[i, -1]) id`, count-1))
	w.add("app.account", "accounts", "id owner", "")
	w.add("app.charge", "accounts", "id owner n version", "n")
}

// givenLink is a link that a tenant was given in a reply.
type givenLink struct {
	tenant int
	uri    string
}

// crowd calls two replicas as many tenants, and goes to the other when one gives no answer, as a load balancer does.
type crowd struct {
	*workspace
	replicas [2]*webServer
	tokens   []string
	answered [2]atomic.Int32

	mu    sync.Mutex
	links []givenLink
}

func (c *crowd) call(tenant, replica int, tool string, arguments object) jsonValue {
	reply := c.replicas[replica].as(c.tokens[tenant]).try(tool, arguments)
	if replica == 0 && reply.json().isNull() {
		return c.call(tenant, 1, tool, arguments)
	}
	c.answered[replica].Add(1)
	payload := reply.payload()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range list("evidence_resource", "proposal_resource") {
		if uri := payload.get(name).text; uri != "" {
			c.links = append(c.links, givenLink{tenant, uri})
		}
	}
	if payload.isNull() {
		c.Errorf("t%d got no result: %d %s", tenant, reply.status, reply.body)
	}
	return payload
}

// visit is one tenant's work, none of which may be refused for the flood.
func (c *crowd) visit(tenant int, random *rand.Rand) {
	own := c.call(tenant, random.IntN(2), "app.account", object{"id": "-1"})
	if own.get("data").get("owner").text != fmt.Sprint("t", tenant) {
		c.Errorf("t%d read %s", tenant, text(own))
	}
	neighbour := fmt.Sprint(tenant ^ 1) // which is being served at about the same time
	foreign := c.call(tenant, random.IntN(2), "app.account", object{"id": neighbour})
	if foreign.get("code").text != errRowNotFound.code {
		c.Errorf("t%d asked for the row of t%s, and got %s", tenant, neighbour, text(foreign))
	}
	if tenant%4 != 0 {
		return
	}
	made := c.call(tenant, random.IntN(2), "app.charge", object{"id": "-1", "value": "1"})
	if made.member("proposal_id") == nil {
		c.Errorf("t%d proposed, and got %s", tenant, text(made))
	}
}

// flood keeps many of one caller's requests open on both replicas. Stopping it gives how many were refused.
func (c *crowd) flood(token string) (stop func() (refused int32)) {
	var isOver atomic.Bool
	var refusals atomic.Int32
	var flooding sync.WaitGroup
	for i := range 48 {
		flooding.Go(func() {
			for replica := i % 2; !isOver.Load(); {
				reply := c.replicas[replica].as(token).try("app.account", object{"id": "-1"})
				switch {
				case reply.json().isNull():
					replica = 1
				case reply.payload().get("code").text == errRateLimited.code:
					refusals.Add(1)
					time.Sleep(10 * time.Millisecond) // which leaves the test's own clients some of the processor
				case reply.payload().get("data").get("owner").text != "t1000":
					c.Errorf("the flood got %s", reply.body)
					return
				}
			}
		})
	}
	return func() int32 {
		isOver.Store(true)
		flooding.Wait()
		return refusals.Load()
	}
}

// inParallel gives each of the numbers below count to one of a few workers, in order.
func inParallel(count int, work func(i int)) {
	var next atomic.Int32
	var workers sync.WaitGroup
	for range 16 {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < count; i = int(next.Add(1)) - 1 {
				work(i)
			}
		})
	}
	workers.Wait()
}

func TestPromise8AReplicaIsKilledWhileOneCallerFloods(t *testing.T) {
	const tenants = 1000
	onEngines(t, func(w *workspace) {
		w.shareLedger("postgres")
		w.addTenants(tenants + 1)
		w.config["limits"] = object{"calls_per_minute": 1500}
		provider := w.trustIssuer()
		c := &crowd{workspace: w, replicas: [2]*webServer{w.serveOverHTTP(), w.serveOverHTTP()}}
		for tenant := range tenants {
			c.tokens = append(c.tokens, provider.token(fmt.Sprint("t", tenant)))
		}

		stopFlood := c.flood(provider.token("t1000"))
		inParallel(tenants, func(tenant int) {
			if tenant == tenants/2 {
				c.replicas[0].child.Process.Kill()
			}
			c.visit(tenant, rand.New(rand.NewPCG(1, uint64(tenant))))
		})
		eventually(w, "the flood is refused", func() bool {
			return strings.Contains(c.replicas[1].metrics(), `outcome="`+errRateLimited.code)
		})
		equal(w, "the flood heard of its limit", stopFlood() > 0, true)
		equal(w, "the first replica was killed", c.replicas[0].stop(), -1)
		equal(w, "it had served a share", c.answered[0].Load() > tenants/4, true)
		equal(w, "links", len(c.links), tenants+2*tenants/4)

		restarted := w.serveOverHTTP()
		inParallel(len(c.links), func(i int) {
			link := c.links[i]
			if !restarted.as(c.tokens[link.tenant]).sees(link.uri) {
				w.Errorf("t%d has lost %s", link.tenant, link.uri)
			}
			if i%10 == 0 && restarted.as(c.tokens[link.tenant^1]).sees(link.uri) {
				w.Errorf("%s of t%d is seen by another", link.uri, link.tenant)
			}
		})
		// A proposal whose reply died with the replica was asked for again, and is still only one.
		equal(w, "proposals", queryText(w, w.ledgerDB(), "SELECT count(*), count(DISTINCT tenant_id) FROM proposals"),
			fmt.Sprint(tenants/4, tenants/4))
		w.ok("ledger", "verify")
	}, "postgres")
}

// residentAfterCallers has each of those callers read once with a token of its own, and gives the server's memory
// that no file backs, in MiB.
func residentAfterCallers(server *webServer, key *tokenKey, from, to int) (mebibytes float64) {
	inParallel(to-from, func(i int) {
		reply := server.as(key.token("acme", object{"sub": fmt.Sprint("user ", from+i)})).request("tools/call", readOfA)
		if reply.status != http.StatusOK || reply.payload().member("data") == nil {
			server.Errorf("caller %d got %s", from+i, reply.body)
		}
	})
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", server.child.Process.Pid))
	_, resident, found := strings.Cut(string(status), "RssAnon:")
	if !found {
		server.Skip("this system does not say how much memory a process has")
	}
	fmt.Sscan(resident, &mebibytes)
	return mebibytes / 1024
}

// serveManyCallers signs with a secret, which is the quickest.
func (w *workspace) serveManyCallers() (*webServer, *tokenKey) {
	w.trustIssuer()
	key := newTokenKey(algHS256)
	w.env["TOKEN_SECRET"] = key.private.(string)
	w.config["session_auth"] = object{
		"provider": providerHS256, "secret_env": "TOKEN_SECRET", "issuer": testIssuer, "audience": testAudience,
	}
	return w.serveOverHTTP(), key
}

// The first callers fill the tables that have a bound. The later ones must add nothing.
func TestServerMemoryIsFlatOverManyCallers(t *testing.T) {
	onEngines(t, func(w *workspace) {
		server, key := w.serveManyCallers()
		few := residentAfterCallers(server, key, 0, 100)
		filled := residentAfterCallers(server, key, 100, 4000)
		many := residentAfterCallers(server, key, 4000, 12_000)
		w.Logf("%.1f, %.1f and %.1f MiB", few, filled, many)
		if many > filled*1.1+5 {
			w.Errorf("it had %.1f MiB after 100 callers, %.1f after 4,000 and %.1f after 12,000", few, filled, many)
		}
	}, fileLedger)
}

// Run it with -benchtime 1x.
func BenchmarkMemoryOverCallers(b *testing.B) {
	server, key := newWorkspace(b, fileLedger).serveManyCallers()
	served := 0
	for _, callers := range []int{100, 1000, 10_000, 100_000} {
		b.ReportMetric(residentAfterCallers(server, key, served, callers), fmt.Sprint("MiB-after-", callers))
		served = callers
	}
}
