// The TypeScript SDK's client: `client.cjs DIRECTORY 1|2 MODE`. It does what client.py does.
const { readFileSync } = require("node:fs");
const [directory, major, mode] = process.argv.slice(2);
const load = require("node:module").createRequire(`${directory}/`);
const modules =
  major === "1"
    ? ["index", "stdio", "streamableHttp"].map((name) => `sdk/client/${name}.js`)
    : ["client", "client/stdio"];
const sdk = Object.assign({}, ...modules.map((name) => load(`@modelcontextprotocol/${name}`)));

async function visit({ url, command, calls }) {
  const client = new sdk.Client({ name: "test", version: "1" }, { versionNegotiation: { mode } });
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
  const results = [];
  for (const [name, args] of calls) {
    const calling = client.callTool({ name, arguments: args });
    results.push(await calling.catch((error) => ({ thrown: error.message })));
  }
  const instructions = client.getInstructions() ?? null;
  await client.close();
  return { instructions, tools, results };
}

Promise.all(JSON.parse(readFileSync(0, "utf8")).map(visit)).then((seen) =>
  console.log(JSON.stringify(seen)),
);
