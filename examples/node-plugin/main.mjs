// A plugin on the `jsonrpc` protocol in plain Node.js 18+: no SDK and no packages.
import { createHmac, timingSafeEqual } from "node:crypto";
import { createServer } from "node:http";

const { CORDIS_HOST = "127.0.0.1", CORDIS_PORT = 8000, CORDIS_JWT_SECRET: SECRET } = process.env;
const MAX_BODY_BYTES = 1 << 20;
const MAX_CHARACTERS = 5000;
const LOCALES = ["en", "zh", "ja", "th"];

const contract = {
  protocol: "jsonrpc",
  name: "text.words",
  version: "1.0.0",
  description: "Splits a text into words, also in languages that are written without spaces.",
  idempotent: true,
  input_schema: {
    type: "object",
    required: ["text"],
    additionalProperties: false,
    properties: {
      text: { type: "string", maxLength: MAX_CHARACTERS },
      locale: { type: "string", enum: LOCALES, default: "en" },
    },
  },
  output_schema: {
    type: "object",
    required: ["words"],
    properties: { words: { type: "array", items: { type: "string" } } },
  },
  examples: [{ input: { text: "今天天气很好", locale: "zh" } }],
};

class RpcError extends Error {
  constructor(code, message, status = 200) {
    super(message);
    Object.assign(this, { code, status });
  }
}

// The gateway adds the first three to the params of every call.
function words({ timeout_ms, retry_count, circuit_breaker_key, text, locale = "en", ...rest }) {
  const require = (holds, reason) => {
    if (!holds) throw new RpcError(-32602, `Invalid params: ${reason}`);
  };
  require(typeof text === "string", "text must be a string");
  require([...text].length <= MAX_CHARACTERS, `text is over ${MAX_CHARACTERS} characters`);
  require(LOCALES.includes(locale), `locale must be one of ${LOCALES}`);
  require(Object.keys(rest).length === 0, "only text and locale are known");
  const segments = new Intl.Segmenter(locale, { granularity: "word" }).segment(text);
  return { words: [...segments].filter((s) => s.isWordLike).map((s) => s.segment) };
}

function verifyToken(token, method) {
  const [header, payload, signature = ""] = (token ?? "").split(".");
  const right = createHmac("sha256", SECRET).update(`${header}.${payload}`).digest();
  const given = Buffer.from(signature, "base64url");
  const isSigned = given.length === right.length && timingSafeEqual(given, right);
  const claims = isSigned ? JSON.parse(Buffer.from(payload, "base64url")) : {};
  if (!(claims.exp > Date.now() / 1000 && claims.capability === method)) {
    throw new RpcError(-32092, "The context token is not valid", 401);
  }
}

async function readJson(request) {
  const chunks = [];
  let size = 0;
  for await (const chunk of request) {
    if ((size += chunk.length) <= MAX_BODY_BYTES) chunks.push(chunk);
  }
  if (size > MAX_BODY_BYTES) throw new RpcError(-32600, "The request is too large", 413);
  try {
    return JSON.parse(Buffer.concat(chunks));
  } catch {
    throw new RpcError(-32700, "Parse error");
  }
}

async function answerCall(request) {
  let id = null;
  try {
    const message = await readJson(request);
    id = message?.id ?? null;
    if (message?.jsonrpc !== "2.0" || typeof message.method !== "string") {
      throw new RpcError(-32600, "Invalid Request");
    }
    verifyToken(request.headers["cordis-context"], message.method);
    if (message.method !== contract.name) throw new RpcError(-32601, "Method not found");
    return [200, { jsonrpc: "2.0", id, result: words(message.params ?? {}) }];
  } catch (thrown) {
    const isOurs = thrown instanceof RpcError;
    if (!isOurs && request.complete) console.error(thrown);
    const { code, message, status } = isOurs ? thrown : new RpcError(-32603, "Internal error");
    return [status, { jsonrpc: "2.0", id, error: { code, message } }];
  }
}

const routes = {
  "POST /": answerCall,
  "HEAD /": () => [200, {}],
  "GET /health": () => [200, { status: "UP", metrics: {} }],
  "GET /describe": () => [200, contract],
};

if (!SECRET) {
  console.error("Set CORDIS_JWT_SECRET to the output of `cordis secret NAME`");
  process.exit(1);
}
const server = createServer(async (request, response) => {
  const route = routes[`${request.method} ${request.url.split("?")[0]}`];
  const [status, body] = route ? await route(request) : [404, { error: "not found" }];
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
}).listen(CORDIS_PORT, CORDIS_HOST);
process.on("SIGTERM", () => server.close());
