// Drives a server through an official TypeScript SDK. Usage: node client.mjs v1|v2 REVISION COMMAND...
const [sdk, revision, command, ...args] = process.argv.slice(2);
const modules = {
  v1: ["@modelcontextprotocol/sdk/client/index.js", "@modelcontextprotocol/sdk/client/stdio.js"],
  v2: ["@modelcontextprotocol/client", "@modelcontextprotocol/client/stdio"],
};
const [{ Client }, { StdioClientTransport }] = await Promise.all(modules[sdk].map((name) => import(name)));

const options = revision >= "2026" ? { versionNegotiation: { mode: { pin: revision } } } : {};
const client = new Client({ name: "ts-client", version: "1" }, options);
const transport = new StdioClientTransport({ command, args, env: process.env });
let negotiated; // v1 tells only its transport
if (sdk === "v1") transport.setProtocolVersion = (version) => (negotiated = version);
await client.connect(transport);

const call = async (name, values) => (await client.callTool({ name, arguments: values })).structuredContent;
const read = async (uri) => JSON.parse((await client.readResource({ uri })).contents[0].text);
console.log(negotiated ?? client.getNegotiatedProtocolVersion());
console.log(`tools ${(await client.listTools()).tools.length}`);
console.log(`templates ${(await client.listResourceTemplates()).resourceTemplates.length}`);
console.log(`fee ${(await call("app.read", { id: "A" })).data.fee}`);
console.log(`refused ${(await call("app.read", { id: "Z" })).code}`);
const made = await call("app.fee", { id: "A", value: 0 });
console.log(`evidence ${(await read(made.evidence_resource)).data.fee}`);
console.log(`proposal ${(await read(made.proposal_resource)).state}`);
console.log(`replay ${(await read(made.replay_resource)).events[0].kind}`);
await client.close();
