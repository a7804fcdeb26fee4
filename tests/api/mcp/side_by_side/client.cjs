// The TypeScript SDK's client: `client.cjs DIRECTORY 1|2 MODE`. It does what client.py does.
const { readFileSync } = require("node:fs");
const [directory, major, mode] = process.argv.slice(2);
const load = require("node:module").createRequire(`${directory}/`);
const modules =
  major === "1"
    ? ["index", "stdio", "streamableHttp"].map((name) => `sdk/client/${name}.js`).concat("sdk/types.js")
    : ["client", "client/stdio"];
const sdk = Object.assign({}, ...modules.map((name) => load(`@modelcontextprotocol/${name}`)));

const attempt = (request) => request.catch((error) => ({ thrown: error.message }));

async function features(client, { reads, prompts, completions }) {
  const declared = client.getServerCapabilities();
  const seen = { resources: [], templates: [], prompts: [], others: [] };
  if (declared.resources) {
    seen.resources = (await client.listResources()).resources;
    seen.templates = (await client.listResourceTemplates()).resourceTemplates;
  }
  if (declared.prompts) seen.prompts = (await client.listPrompts()).prompts;
  for (const uri of reads) seen.others.push(await attempt(client.readResource({ uri })));
  for (const [name, args] of prompts) {
    seen.others.push(await attempt(client.getPrompt({ name, arguments: args })));
  }
  for (const params of completions) seen.others.push(await attempt(client.complete(params)));
  return seen;
}

async function visit({ url, command, calls, ...wanted }) {
  const client = new sdk.Client(
    { name: "test", version: "1" },
    { versionNegotiation: { mode }, capabilities: { elicitation: { form: {}, url: {} } } },
  );
  const asked = [];
  const elicit = major === "1" ? sdk.ElicitRequestSchema : "elicitation/create";
  client.setRequestHandler(elicit, ({ params }) => {
    asked.push(params);
    return params.url ? { action: "accept" } : { action: "accept", content: { name: "Ada" } };
  });
  await client.connect(
    url
      ? new sdk.StreamableHTTPClientTransport(new URL(url))
      : new sdk.StdioClientTransport({
          command: command[0],
          args: command.slice(1),
          env: process.env,
          stderr: "ignore",
        }),
  );
  const { tools } = await client.listTools();
  const others = await features(client, wanted);
  const results = [];
  for (const [name, args] of calls) {
    results.push(await attempt(client.callTool({ name, arguments: args })));
  }
  const instructions = client.getInstructions() ?? null;
  await client.close();
  return { instructions, tools, results, asked, ...others };
}

Promise.all(JSON.parse(readFileSync(0, "utf8")).map(visit)).then((seen) =>
  console.log(JSON.stringify(seen)),
);
