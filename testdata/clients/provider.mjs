// A real identity provider on loopback, which prints its URL and ends with its input. Usage: node provider.mjs
// Each client is an agent of the tenant of its name, and its secret is "secret". It starts with an RS256 key.
// POST /keys?ALG,... leaves it with the keys of those algorithms, of which the first signs.
import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import Provider from "oidc-provider";

const newKey = (alg, ...kind) => ({ ...generateKeyPairSync(...kind).privateKey.export({ format: "jwk" }), alg });
const keys = {
  RS256: newKey("RS256", "rsa", { modulusLength: 2048 }),
  ES256: newKey("ES256", "ec", { namedCurve: "P-256" }),
  Ed25519: newKey("Ed25519", "ed25519"),
};

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;

function providerWith(algorithms) {
  const alg = algorithms[0];
  const ourServer = { scope: "mcp", audience: "countersign", accessTokenFormat: "jwt", jwt: { sign: { alg } } };
  return new Provider(issuer, {
    jwks: { keys: algorithms.map((name) => keys[name]) },
    clients: ["acme", "other"].map((id) => ({ client_id: id, client_secret: "secret" })),
    clientDefaults: { grant_types: ["client_credentials"], response_types: [], id_token_signed_response_alg: alg },
    features: {
      devInteractions: { enabled: false },
      clientCredentials: { enabled: true },
      resourceIndicators: { enabled: true, getResourceServerInfo: () => ourServer },
    },
    extraTokenClaims: (_, token) => ({ org: token.clientId }),
    ttl: { ClientCredentials: 600 },
  }).callback();
}

let provider = providerWith(["RS256"]);
server.on("request", (request, response) => {
  const [path, query] = request.url.split("?");
  if (path !== "/keys") return provider(request, response);
  provider = providerWith(query.split(","));
  response.end();
});
console.log(issuer);
process.stdin.on("end", () => process.exit()).resume();
