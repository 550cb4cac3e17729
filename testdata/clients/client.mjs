// Drives a server through an official TypeScript SDK. Usage: node client.mjs v1|v2 REVISION COMMAND...|URL
// Over HTTP it sends MCP_TOKEN or, with CLIENT_ID, CLIENT_SECRET and ISSUER, signs in where the server tells it to.
const [sdk, revision, command, ...args] = process.argv.slice(2);
const modules = {
  v1: ["index", "stdio", "streamableHttp"].map((name) => `@modelcontextprotocol/sdk/client/${name}.js`),
  v2: ["@modelcontextprotocol/client", "@modelcontextprotocol/client/stdio"],
};
const library = Object.assign({}, ...(await Promise.all(modules[sdk].map((name) => import(name)))));

function connection({ MCP_TOKEN, CLIENT_ID, CLIENT_SECRET, ISSUER }) {
  const overHTTP = (options) => new library.StreamableHTTPClientTransport(new URL(command), options);
  if (MCP_TOKEN) return overHTTP({ requestInit: { headers: { Authorization: `Bearer ${MCP_TOKEN}` } } });
  if (!CLIENT_ID) return new library.StdioClientTransport({ command, args, env: process.env });
  const credentials = { clientId: CLIENT_ID, clientSecret: CLIENT_SECRET, expectedIssuer: ISSUER };
  return overHTTP({ authProvider: new library.ClientCredentialsProvider(credentials) });
}

const options = revision >= "2026" ? { versionNegotiation: { mode: { pin: revision } } } : {};
const client = new library.Client({ name: "ts-client", version: "1" }, options);
const transport = connection(process.env);
let negotiated; // v1 tells only its transport
const tell = transport.setProtocolVersion?.bind(transport);
transport.setProtocolVersion = (version) => {
  negotiated = version;
  tell?.(version);
};
await client.connect(transport);

const call = async (name, values) => (await client.callTool({ name, arguments: values })).structuredContent;
const read = async (uri) => JSON.parse((await client.readResource({ uri })).contents[0].text);
console.log(sdk === "v1" ? negotiated : client.getNegotiatedProtocolVersion());
console.log(`tools ${(await client.listTools()).tools.length}`);
console.log(`templates ${(await client.listResourceTemplates()).resourceTemplates.length}`);
console.log(`fee ${(await call("app.read", { id: "A" })).data.fee}`);
console.log(`refused ${(await call("app.read", { id: "Z" })).code}`);
const made = await call("app.fee", { id: "A", value: 0 });
console.log(`evidence ${(await read(made.evidence_resource)).data.fee}`);
console.log(`proposal ${(await read(made.proposal_resource)).state}`);
console.log(`replay ${(await read(made.replay_resource)).events[0].kind}`);
await client.close();
