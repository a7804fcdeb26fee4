// Lists a server's tools with a TypeScript client, then makes the calls on standard input:
// node list_tools.cjs CLIENT_DIRECTORY URL
const [directory, url] = process.argv.slice(2);
const load = require("node:module").createRequire(`${directory}/`);
const isFirst = directory.endsWith("1");
const { Client, StreamableHTTPClientTransport } = isFirst
  ? {
      ...load("@modelcontextprotocol/sdk/client/index.js"),
      ...load("@modelcontextprotocol/sdk/client/streamableHttp.js"),
    }
  : load("@modelcontextprotocol/client");

async function main() {
  const calls = JSON.parse(require("node:fs").readFileSync(0, "utf8"));
  const options = isFirst ? {} : { versionNegotiation: { mode: "auto" } };
  const client = new Client({ name: "lister", version: "1" }, options);
  await client.connect(new StreamableHTTPClientTransport(new URL(url)));
  const tools = [];
  let cursor;
  do {
    const page = await client.listTools(cursor ? { cursor } : undefined, { timeout: 240000 });
    tools.push(...page.tools);
    cursor = page.nextCursor;
  } while (cursor);
  const results = [];
  for (const call of calls) {
    results.push(await client.callTool(call).catch((error) => ({ thrown: String(error) })));
  }
  await client.close();
  console.log(JSON.stringify({ tools, results }));
}

main();
